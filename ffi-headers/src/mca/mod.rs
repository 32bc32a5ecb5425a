//! Open MPI's component interface, declared here because distributions ship its headers incomplete or not at all.
//!
//! MCA is Open MPI's plug-in system. A framework is one kind of plug-in, such as osc for one-sided communication; a
//! component is a plug-in; and an osc module is what a component makes for one window.

mod abi;
mod mpool;
#[allow(unsafe_code)]
mod opal;

pub use abi::*;
pub use mpool::*;
pub use opal::*;
