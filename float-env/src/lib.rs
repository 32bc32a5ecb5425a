//! A thread's floating-point environment: its rounding mode, its treatment of denormals, its traps and its exception flags.
//!
//! The compiler assumes the default environment, and may move arithmetic on registers across a change. So code under a
//! [`Guard`] loads its operands from memory and stores its results there, or is in a function that is not inlined.
//!
//! The crate is internal to osc-ucx, and its API may change in any release.
#![deny(missing_docs)]

#[allow(unsafe_code)]
mod registers;

use registers::Registers;
use std::marker::PhantomData;

/// How a thread computes, as bits that another thread or process can adopt. Zero is the environment that C starts with.
///
/// | bits | meaning |
/// |---|---|
/// | 0, 1 | Rounding: to nearest, down, up, or towards zero |
/// | 2, 3 | Denormal results, and denormal operands, become zero |
/// | 4 to 9 | Traps: invalid, denormal, division by zero, overflow, underflow, inexact |
/// | 10 to 14 | x86-64, for `long double`: its rounding (2 bits), its precision (2 bits), and whether it has the traps too |
/// | 12, 13 | aarch64: half-precision denormals become zero; every NaN result is the default NaN |
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Environment(u16);

impl Environment {
    /// How many of the low bits are in use.
    pub const BITS: u32 = 15;

    /// That of the calling thread.
    #[inline(always)]
    pub fn current() -> Self {
        Self(Registers::read_controls().environment())
    }

    /// Ignores the bits that are not in use.
    #[inline]
    pub fn from_bits(bits: u16) -> Self {
        Self(bits % (1 << Self::BITS))
    }

    /// Its form in a message.
    #[inline]
    pub fn bits(self) -> u16 {
        self.0
    }

    /// Makes the calling thread compute in this environment.
    #[inline]
    pub fn enter(self) -> Guard {
        Guard::change(|registers| registers.with_environment(self.0))
    }
}

/// Turns the calling thread's traps off. Threads that it starts meanwhile inherit that.
#[inline]
pub fn without_traps() -> Guard {
    Guard::change(Registers::without_traps)
}

/// Dropping it gives the thread back its environment, and its exception flags too.
///
/// Registers are written only where they differ, so a guard that changes nothing costs a few reads.
#[must_use]
pub struct Guard {
    saved: Registers,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Guard {
    #[inline]
    fn change(change: impl FnOnce(Registers) -> Registers) -> Self {
        let saved = Registers::read();
        change(saved).write_over(saved);
        Self { saved, stays_on_its_thread: PhantomData }
    }
}

impl Drop for Guard {
    #[inline]
    fn drop(&mut self) {
        self.saved.write_over(Registers::read());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::hint::black_box;

    const UPWARD: Environment = Environment(2);
    const OVERFLOW_TRAP: Environment = Environment(1 << 7);

    #[inline(never)]
    fn sum(left: f64, right: f64) -> f64 {
        black_box(black_box(left) + black_box(right))
    }

    #[test]
    fn a_guard_sets_the_rounding_and_leaves_no_trace() {
        let before = Registers::read();
        let guard = UPWARD.enter();
        assert_eq!((Environment::current(), sum(1.0, 1e-30)), (UPWARD, 1.0 + f64::EPSILON));
        sum(f64::MAX, f64::MAX);
        drop(guard);
        assert!(Registers::read() == before);
        assert_eq!((Environment::current(), sum(1.0, 1e-30)), (Environment::default(), 1.0));
    }

    #[test]
    fn nothing_traps_while_traps_are_off() {
        let _trapping = OVERFLOW_TRAP.enter();
        let with_traps = Environment::current();
        let quiet = without_traps();
        assert_eq!(sum(f64::MAX, f64::MAX), f64::INFINITY);
        drop(quiet);
        assert_eq!(Environment::current(), with_traps);
    }

    #[cfg(target_arch = "x86_64")]
    #[test]
    fn every_bit_reaches_the_registers_and_comes_back() {
        for bits in (0..14).map(|bit| 1 << bit).chain([1 << 14 | OVERFLOW_TRAP.0]) {
            let _guard = Environment(bits).enter();
            assert_eq!(Environment::current().bits(), bits);
        }
    }
}
