//! The one-sided protocols: windows, epochs, locks, routes and the message stream.
//!
//! Nothing here knows UCX or Open MPI. The surroundings come in through [`platform`], so the same code runs in the
//! component and in a simulator.
#![allow(unsafe_code)]

pub mod agenda;
pub mod counters;
pub mod dynamic;
mod error;
pub mod exposure;
mod habit;
pub mod memory;
pub mod message;
mod operation;
pub mod platform;
mod route;
pub mod sync;
pub mod window;

pub use error::{Error, ErrorClass, Result};
pub use habit::Habit;
pub use operation::{Action, Operation};
pub use route::NativeWords;
