//! Other architectures go through the C library. An environment holds only their rounding mode, by their own numbers.

use std::ffi::c_int;

/// Room for any architecture's `fenv_t`.
type Saved = [u64; 8];

#[link(name = "m")]
unsafe extern "C" {
    fn fegetenv(into: *mut Saved) -> c_int;
    fn fesetenv(from: *const Saved) -> c_int;
    fn feholdexcept(into: *mut Saved) -> c_int;
    safe fn fegetround() -> c_int;
    safe fn fesetround(mode: c_int) -> c_int;
}

#[derive(Clone, Copy, PartialEq)]
pub struct Registers {
    saved: Saved,
    rounding: c_int,
    masks_traps: bool,
}

impl Registers {
    pub fn read() -> Self {
        let mut saved = Saved::default();
        // SAFETY: the array has room for the environment.
        unsafe { fegetenv(&mut saved) };
        Self { saved, rounding: fegetround(), masks_traps: false }
    }

    #[inline(always)]
    pub fn read_controls() -> Self {
        Self::read()
    }

    /// `current` is what the registers hold.
    pub fn write_over(self, current: Self) {
        // SAFETY: `read` has filled the environment, and the other array has room for one.
        unsafe {
            if self.saved != current.saved {
                fesetenv(&self.saved);
            }
            if self.masks_traps {
                feholdexcept(&mut Saved::default());
            }
        }
        if self.rounding != current.rounding {
            fesetround(self.rounding);
        }
    }

    pub fn without_traps(self) -> Self {
        Self { masks_traps: true, ..self }
    }

    pub fn environment(self) -> u16 {
        self.rounding as u16 & 3
    }

    pub fn with_environment(self, bits: u16) -> Self {
        Self { rounding: (bits & 3).into(), ..self.without_traps() }
    }
}
