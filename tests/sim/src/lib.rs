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
mod streams;

pub use program::{FIRST_DEVICE_SEED, FIRST_MIXED_SEED};
use std::panic::catch_unwind;

/// Runs one schedule for each seed, and panics at the first that breaks a rule.
pub fn explore(seeds: impl Iterator<Item = u64>) {
    for seed in seeds {
        let check = || {
            if is_of_streams(seed) { streams::check(seed) } else { _ = model::check(program::Program::generate(seed)) }
        };
        if catch_unwind(check).is_err() {
            panic!("seed {seed} breaks a rule; `osc-sim show {seed}` prints its program");
        }
    }
}

fn is_of_streams(seed: u64) -> bool {
    seed >= FIRST_DEVICE_SEED && seed.is_multiple_of(3)
}

/// The machine and the program of a seed, as text.
pub fn describe(seed: u64) -> String {
    if is_of_streams(seed) {
        return format!("the program of streams.rs on {:?}\n", streams::machine(seed));
    }
    program::Program::generate(seed).to_string()
}
