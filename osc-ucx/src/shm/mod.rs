//! Memory shared with the other processes of this host.
//!
//! Each process has one nameless file, which its neighbours open through `/proc` or are handed over a socket. So nothing
//! is left behind when it dies, other users cannot reach it, and any number of windows costs one descriptor.

mod arena;
mod capacity;
mod cross_memory;
mod file;
pub mod handover;
mod home;
mod host;
mod map;
mod neighbour;
mod ranges;

pub use arena::{Arena, Block};
pub use file::{FileId, SharedFile, View};
pub use host::Host;
pub use neighbour::{Calling, Neighbour};

pub fn random_id() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()))
}
