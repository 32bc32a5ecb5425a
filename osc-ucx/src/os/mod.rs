//! What the component takes from Linux.

#[allow(unsafe_code)]
pub mod pages;
mod run_queue;
pub mod shm;
#[allow(unsafe_code)]
mod sys;
#[allow(unsafe_code)]
pub mod valgrind;

pub use run_queue::RunQueue;
pub use sys::{
    at_exit, can_start_thread, hash, now, online_cores, random_id, shorten_time_slice, thread_cpu_ns,
    thread_local_bytes, without_signals,
};
