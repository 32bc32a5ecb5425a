//! The one-sided protocols: windows, epochs, locks, routes, rings and message streams.
//!
//! Nothing here knows UCX or Open MPI. They come in through [`platform`] and [`transport`], so the same code runs in
//! the component and in the simulator. docs/architecture.md explains the terms, and docs/protocol.md the formats.
//!
//! Each layer uses only those before it:
//!
//! ```text
//! step < memory < sync < format < policy < protocol < transport < regions < channel < platform < route < epoch < window
//! ```
//!
//! The crate is internal to osc-ucx, and its API may change in any release.
#![deny(missing_docs)]

mod action;
pub mod channel;
mod contact;
pub mod epoch;
mod error;
#[cfg(test)]
mod fingerprint;
pub mod format;
mod habit;
#[allow(unsafe_code)]
pub mod memory;
pub mod platform;
pub mod policy;
pub mod protocol;
pub mod regions;
mod route;
pub mod statistics;
pub mod step;
pub mod sync;
#[allow(unsafe_code)]
mod thread_id;
pub mod transport;
mod tuning;
pub mod window;
pub mod worklist;

pub use action::Action;
pub use contact::Contact;
pub use error::{Error, ErrorClass, Result};
pub use habit::Habit;
pub use memory::Operation;
pub use tuning::Tuning;
