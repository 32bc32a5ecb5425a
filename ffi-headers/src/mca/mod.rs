//! Open MPI's component interface, declared here because distributions ship its headers incomplete or not at all.

mod abi;
mod opal;

pub use abi::*;
pub use opal::*;
