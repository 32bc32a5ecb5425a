//! The regions of dynamic windows.
//!
//! A rank keeps its own regions in a map, and publishes every change in a log. Origins that bypass the target's CPU
//! replay that log into a map of their own, and compare one version word before each operation.

mod attached;
mod log;
mod map;
mod replica;

pub(crate) use attached::{Attached, Publisher};
pub use map::KnownRegion;
pub(crate) use replica::{RecentRegion, Replica};
