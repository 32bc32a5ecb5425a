#![doc = include_str!("../README.md")]
#![deny(missing_docs)]

// The layers, lowest first. A module uses only those of the groups above it in this list.
mod checksum;
mod config;
#[allow(unsafe_code)]
mod error;
#[allow(unsafe_code)]
mod ffi;
#[allow(unsafe_code)]
pub mod host_pages;
#[allow(unsafe_code)]
pub mod memory_hooks;
mod sync;

mod context;

mod memory;
mod worker;

mod endpoint;

mod peer;

#[allow(unsafe_code)]
mod am;
#[allow(unsafe_code)]
mod rma;

mod pool;

#[cfg(all(test, loom))]
#[allow(unsafe_code)]
mod model;

pub use config::{Config, Workers};
pub use context::Capabilities;
pub use endpoint::{AtomicOp, Completion, MAX_HEADER_BYTES, Word};
pub use error::{Error, Result};
pub use ffi::version;
pub use memory::{Advice, MapOptions, Memory, MemoryType};
pub use peer::{Address, Lookup, Peer};
pub use pool::Pool;
pub use rma::RemoteMemory;
pub use worker::callback::Callback;
pub use worker::surround_progress;
