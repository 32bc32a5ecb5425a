//! What the component takes from Linux.

pub mod shm;
#[allow(unsafe_code)]
mod sys;

pub use sys::{at_exit, leave_signals_to_the_program, now, online_cores, random_id, shorten_time_slice};
