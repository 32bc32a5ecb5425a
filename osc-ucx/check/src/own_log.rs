//! Each thread's [`Log`], found in two instructions.
//!
//! Every load and store of the program needs it. A library's `thread_local!` would cost each a call into the loader.
//! This library is loaded when the program starts, so it can have a variable at a fixed distance from the thread
//! pointer.

use std::arch::{asm, global_asm};
use std::ops::Deref;

use crate::log::{Instruction, Log};

global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 8",
    ".globl osc_ucx_check_log",
    ".hidden osc_ucx_check_log",
    ".type osc_ucx_check_log,@tls_object",
    "osc_ucx_check_log: .zero 8",
    ".popsection"
);

#[inline(always)]
fn variable() -> *mut *const Log {
    let address;
    // SAFETY: this adds the variable's offset to the thread pointer, as a compiler does.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov {0}, fs:[0]",
            "add {0}, [rip + osc_ucx_check_log@gottpoff]",
            out(reg) address,
            options(pure, nomem, nostack)
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "adrp {1}, :gottprel:osc_ucx_check_log",
            "ldr {1}, [{1}, :gottprel_lo12:osc_ucx_check_log]",
            "mrs {0}, tpidr_el0",
            "add {0}, {0}, {1}",
            out(reg) address,
            out(reg) _,
            options(pure, nomem, nostack)
        );
    }
    address
}

/// Adds an access to the latest range of its instruction, if this thread has a log and that is possible.
#[inline(always)]
pub fn extend(instruction: Instruction, start: u64, end: u64) -> bool {
    // SAFETY: the variable is null, or points to the log of an `OwnLog` that lives on this thread.
    unsafe { (*variable()).as_ref() }.is_some_and(|log| log.extend(instruction, start, end))
}

/// A log that [`extend`] finds while it lives. It stays on its thread.
pub struct OwnLog(*const Log);

impl OwnLog {
    pub fn new() -> Self {
        let log = Box::into_raw(Log::new());
        // SAFETY: the variable is this thread's.
        unsafe { variable().write(log) };
        Self(log)
    }
}

impl Deref for OwnLog {
    type Target = Log;

    fn deref(&self) -> &Log {
        // SAFETY: the log lives until `self` is dropped.
        unsafe { &*self.0 }
    }
}

impl Drop for OwnLog {
    fn drop(&mut self) {
        // SAFETY: the variable is this thread's, and no longer points to the box that is freed.
        unsafe {
            variable().write(std::ptr::null());
            drop(Box::from_raw(self.0.cast_mut()));
        }
    }
}
