//! A UCP worker: the engine that makes progress, and that one thread at a time may use.

pub(crate) mod callback;
mod common;
mod free_list;
#[allow(unsafe_code)]
mod handler;
#[allow(unsafe_code)]
mod thread_exit;
#[allow(unsafe_code)]
mod ucp;
mod wakeup;

pub(crate) use common::Common;
pub(crate) use free_list::{FreeList, Lease};
pub(crate) use handler::Handler;
pub(crate) use thread_exit::at_thread_exit;
pub use ucp::surround_progress;
pub(crate) use ucp::{State, Worker};
