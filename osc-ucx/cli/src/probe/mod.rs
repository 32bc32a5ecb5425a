//! MPI jobs that use windows, check the values, and report what served them. Their ranks run this same program.

pub mod cluster;
pub mod gpu;
mod job;
#[allow(unsafe_code)]
mod mpi;
#[allow(unsafe_code)]
pub mod rank;
pub mod report;
#[allow(unsafe_code)]
mod transports;

pub use job::{Job, TIME_LIMIT, excerpt};
