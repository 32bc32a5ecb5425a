//! A deterministic simulator for `osc-proto`.
//!
//! Each virtual rank is a coroutine that runs the real protocol code on a simulated cluster, in virtual time. A seed
//! fixes the machine, a legal MPI program and the schedule; a model of MPI's rules judges the run.

mod cluster;
pub mod coverage;
pub mod faults;
pub mod flood;
pub mod full_hosts;
#[allow(unsafe_code)]
mod heap;
#[allow(unsafe_code)]
mod memory;
mod model;
mod program;
pub mod scale;

pub use program::FIRST_MIXED_SEED;
use std::panic::catch_unwind;

/// Runs one schedule for each seed, and panics at the first that breaks a rule.
pub fn explore(seeds: impl Iterator<Item = u64>) {
    for seed in seeds {
        if catch_unwind(|| model::check(program::Program::generate(seed))).is_err() {
            panic!("seed {seed} breaks a rule; `osc-sim show {seed}` prints its program");
        }
    }
}

/// The machine and the program of a seed, as text.
pub fn describe(seed: u64) -> String {
    program::Program::generate(seed).to_string()
}
