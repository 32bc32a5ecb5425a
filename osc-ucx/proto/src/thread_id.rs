//! Tells threads apart, also in their destructors, where `std::thread::current` panics.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// No two threads of a process ever have the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ThreadId(u64);

impl ThreadId {
    pub fn current() -> Self {
        static LAST: AtomicU64 = AtomicU64::new(0);
        // A value with no destructor lasts as long as its thread.
        thread_local!(static OWN: Cell<u64> = const { Cell::new(0) });
        if OWN.get() == 0 {
            OWN.set(LAST.fetch_add(1, Relaxed) + 1);
        }
        Self(OWN.get())
    }
}

/// An address that no other live thread has. A later thread may get it again.
#[inline(always)]
pub(crate) fn thread_pointer() -> usize {
    let pointer: usize;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the ABI keeps the address of a thread's control block in that block's first word.
    unsafe {
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(pure, nomem, nostack, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: any thread may read this register.
    unsafe {
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(pure, nomem, nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    {
        thread_local!(static ANCHOR: u8 = const { 0 });
        pointer = ANCHOR.with(|anchor| std::ptr::from_ref(anchor).addr());
    }
    pointer
}
