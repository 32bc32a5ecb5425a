//! Memory shared with the other processes of this host.
//!
//! Each process has one nameless file, which its neighbours open through `/proc`. So nothing is left behind when it
//! dies, other users cannot reach it, and any number of windows costs one descriptor.

mod arena;
mod capacity;
mod cross_memory;
mod home;
mod map;
mod neighbour;

pub use arena::{Arena, Block, Location};
pub use neighbour::{Calling, Neighbour, View};

pub fn random_id() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()))
}
