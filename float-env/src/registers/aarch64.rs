//! aarch64 has its modes in FPCR, and its exception flags in FPSR.

use std::arch::asm;

/// Each bit of an environment, with the bit of FPCR that it stands for. One bit flushes both results and operands.
const BITS: [(u32, u32); 12] =
    [(0, 23), (1, 22), (2, 24), (3, 24), (4, 8), (5, 15), (6, 9), (7, 10), (8, 11), (9, 12), (12, 19), (13, 25)];
const TRAPS: u64 = 0x9f00;

#[derive(Clone, Copy, PartialEq)]
pub struct Registers {
    control: u64,
    status: u64,
}

impl Registers {
    #[inline(always)]
    pub fn read() -> Self {
        let (control, status);
        // SAFETY: any thread may read the two registers.
        unsafe {
            asm!("mrs {}, fpcr", "mrs {}, fpsr", out(reg) control, out(reg) status, options(nostack, preserves_flags));
        }
        Self { control, status }
    }

    #[inline(always)]
    pub fn read_controls() -> Self {
        Self::read()
    }

    /// `current` is what the registers hold.
    #[inline(always)]
    pub fn write_over(self, current: Self) {
        // SAFETY: any thread may write them, and a processor ignores the bits of features that it lacks.
        unsafe {
            if self.control != current.control {
                asm!("msr fpcr, {}", in(reg) self.control, options(nostack));
            }
            if self.status != current.status {
                asm!("msr fpsr, {}", in(reg) self.status, options(nostack));
            }
        }
    }

    #[inline(always)]
    pub fn without_traps(self) -> Self {
        Self { control: self.control & !TRAPS, ..self }
    }

    #[inline]
    pub fn environment(self) -> u16 {
        if self.control == 0 {
            return 0;
        }
        BITS.iter().fold(0, |bits, &(ours, theirs)| bits | ((self.control >> theirs & 1) as u16) << ours)
    }

    #[inline]
    pub fn with_environment(self, bits: u16) -> Self {
        let others = BITS.iter().fold(self.control, |control, &(_, theirs)| control & !(1 << theirs));
        let control =
            BITS.iter().fold(others, |control, &(ours, theirs)| control | u64::from(bits >> ours & 1) << theirs);
        Self { control, ..self }
    }
}
