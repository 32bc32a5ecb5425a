//! The x86-64 processors on which the C library's copy can be beaten.

use std::arch::x86_64::__cpuid;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cpu {
    /// A plain vector loop is quicker than the C library.
    AmdWithAvx2,
    /// `rep movsb` is quickest, but the C library gives it up at the size of the second-level cache.
    AmdWithAvx512,
    Other,
}

impl Cpu {
    #[inline]
    pub fn get() -> Self {
        const KINDS: [Cpu; 3] = [Cpu::AmdWithAvx2, Cpu::AmdWithAvx512, Cpu::Other];
        static KNOWN: AtomicU8 = AtomicU8::new(u8::MAX);
        KINDS.get(usize::from(KNOWN.load(Relaxed))).copied().unwrap_or_else(|| {
            let cpu = Self::detect();
            KNOWN.store(cpu as u8, Relaxed);
            cpu
        })
    }

    #[cold]
    #[allow(unused_unsafe, reason = "newer compilers know it to be safe")]
    fn detect() -> Self {
        // SAFETY: every x86-64 processor has `cpuid`.
        let is_amd = unsafe { __cpuid(0) }.ebx.to_le_bytes() == *b"Auth";
        match (is_amd && is_x86_feature_detected!("avx2"), is_x86_feature_detected!("avx512f")) {
            (true, false) => Self::AmdWithAvx2,
            (true, true) => Self::AmdWithAvx512,
            (false, _) => Self::Other,
        }
    }
}
