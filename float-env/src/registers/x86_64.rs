//! x86-64 has two units: SSE for `float` and `double`, and x87 for `long double`. Both mask a trap with a set bit.

use std::arch::asm;

/// One bit for each of the six exceptions, in the same order in every register.
const EXCEPTIONS: u16 = 0x3f;

mod sse {
    pub const DEFAULT: u32 = 0x1f80;
    pub const ZERO_OPERANDS_SHIFT: u32 = 6;
    pub const MASKS_SHIFT: u32 = 7;
    pub const ROUNDING_SHIFT: u32 = 13;
    pub const ZERO_RESULTS_SHIFT: u32 = 15;
}

mod x87 {
    pub const DEFAULT: u16 = 0x037f;
    pub const PRECISION_SHIFT: u32 = 8;
    pub const ROUNDING_SHIFT: u32 = 10;
    /// The bits of the status word that say that a trap is due. Loading an environment works them out again.
    pub const TRAP_IS_DUE: u16 = 0x8080;
}

#[derive(Clone, Copy, PartialEq)]
pub struct Registers {
    mxcsr: u32,
    x87_control: u16,
    x87_flags: u16,
}

impl Registers {
    #[inline(always)]
    pub fn read() -> Self {
        let status: u16;
        // SAFETY: the instruction stores to `ax`, and raises no pending trap.
        unsafe { asm!("fnstsw ax", out("ax") status, options(nostack, preserves_flags)) };
        Self { x87_flags: status & EXCEPTIONS, ..Self::read_controls() }
    }

    /// Reads only what [`Self::environment`] needs.
    #[inline(always)]
    pub fn read_controls() -> Self {
        let (mut mxcsr, mut x87_control) = (0u32, 0u16);
        // SAFETY: the instructions store to the two variables, and neither raises a pending trap.
        unsafe {
            asm!(
                "stmxcsr [{}]",
                "fnstcw [{}]",
                in(reg) &raw mut mxcsr,
                in(reg) &raw mut x87_control,
                options(nostack, preserves_flags),
            );
        }
        Self { mxcsr, x87_control, x87_flags: 0 }
    }

    /// `current` is what the registers hold.
    #[inline(always)]
    pub fn write_over(self, current: Self) {
        if self.mxcsr != current.mxcsr {
            // SAFETY: no reserved bit is set, since the value was read from the register or built from its fields.
            unsafe { asm!("ldmxcsr [{}]", in(reg) &self.mxcsr, options(nostack)) };
        }
        if self.x87_control != current.x87_control || self.x87_flags != current.x87_flags {
            write_x87(self.x87_control, self.x87_flags);
        }
    }

    #[inline(always)]
    pub fn without_traps(self) -> Self {
        let mxcsr = self.mxcsr | u32::from(EXCEPTIONS) << sse::MASKS_SHIFT;
        Self { mxcsr, x87_control: self.x87_control | EXCEPTIONS, ..self }
    }

    #[inline]
    pub fn environment(self) -> u16 {
        let sse = (self.mxcsr ^ sse::DEFAULT) as u16 & !EXCEPTIONS;
        let x87 = self.x87_control ^ x87::DEFAULT;
        if sse | x87 == 0 {
            return 0;
        }
        sse >> sse::ROUNDING_SHIFT & 3
            | (sse >> sse::ZERO_RESULTS_SHIFT & 1) << 2
            | (sse >> sse::ZERO_OPERANDS_SHIFT & 1) << 3
            | (sse >> sse::MASKS_SHIFT & EXCEPTIONS) << 4
            | (x87 >> x87::ROUNDING_SHIFT & 3) << 10
            | (x87 >> x87::PRECISION_SHIFT & 3) << 12
            | u16::from(x87 & EXCEPTIONS != 0) << 14
    }

    #[inline]
    pub fn with_environment(self, bits: u16) -> Self {
        let sse_flags = self.mxcsr & u32::from(EXCEPTIONS);
        if bits == 0 {
            return Self { mxcsr: sse::DEFAULT | sse_flags, x87_control: x87::DEFAULT, ..self };
        }
        let traps = bits >> 4 & EXCEPTIONS;
        let x87_traps = if bits >> 14 & 1 != 0 { traps } else { 0 };
        let sse = (bits & 3) << sse::ROUNDING_SHIFT
            | (bits >> 2 & 1) << sse::ZERO_RESULTS_SHIFT
            | (bits >> 3 & 1) << sse::ZERO_OPERANDS_SHIFT
            | traps << sse::MASKS_SHIFT;
        let x87 = (bits >> 10 & 3) << x87::ROUNDING_SHIFT | (bits >> 12 & 3) << x87::PRECISION_SHIFT | x87_traps;
        Self {
            mxcsr: (sse::DEFAULT ^ u32::from(sse)) | sse_flags,
            x87_control: x87::DEFAULT ^ x87,
            // The x87 would trap for a flag that was raised earlier.
            x87_flags: self.x87_flags & !x87_traps,
        }
    }
}

/// Only a whole environment can set the flags. Unlike `fldcw`, this way raises no trap that is pending.
#[cold]
fn write_x87(control: u16, flags: u16) {
    const CONTROL: usize = 0;
    const STATUS: usize = 2;
    let mut environment = [0u16; 14];
    // SAFETY: the array holds the 28 bytes of an environment, of which only the control word and the flags change.
    unsafe {
        asm!("fnstenv [{}]", in(reg) &raw mut environment, options(nostack));
        environment[CONTROL] = control;
        environment[STATUS] = environment[STATUS] & !(EXCEPTIONS | x87::TRAP_IS_DUE) | flags;
        asm!("fldenv [{}]", in(reg) &environment, options(nostack));
    }
}
