#![doc = include_str!("../README.md")]

mod callback;
mod capabilities;
mod chain;
mod completion;
mod config;
mod context;
mod device;
mod error;
mod flight;
mod handler;
mod ledger;
mod link;
mod memory;
pub mod memory_hooks;
#[cfg(all(test, loom))]
mod model;
mod operation;
mod packed;
mod peer;
mod pool;
mod remote;
mod roster;
mod send;
mod settings;
mod shutdown;
mod sleep;
mod sync;
mod worker;
mod workers;

pub use callback::Callback;
pub use capabilities::Capabilities;
pub use completion::Completion;
pub use config::{Config, Workers};
pub use context::version;
pub use error::{Error, Result};
pub use memory::{Advice, MapOptions, Memory, MemoryType};
pub use operation::{AtomicOp, Word};
pub use peer::{Address, Lookup, Peer};
pub use pool::Pool;
pub use remote::RemoteMemory;
pub use send::MAX_HEADER_BYTES;
