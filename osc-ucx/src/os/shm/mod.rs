//! Memory shared with the other processes of this host.
//!
//! Each process has one nameless file, which its neighbours open through `/proc` or are handed over a socket. So nothing
//! is left behind when it dies, other users cannot reach it, and any number of windows costs one descriptor.

#[allow(unsafe_code)]
mod arena;
mod attention;
#[allow(unsafe_code)]
mod bell;
mod capacity;
#[allow(unsafe_code)]
mod cross_memory;
#[allow(unsafe_code)]
mod file;
mod gaps;
#[allow(unsafe_code)]
pub mod handover;
mod home;
mod host;
#[allow(unsafe_code)]
pub mod huge_pages;
#[allow(unsafe_code)]
mod map;
#[allow(unsafe_code)]
mod neighbour;
pub mod pool;
#[allow(unsafe_code)]
mod ranges;

pub use arena::{Allocation, Arena, ArenaAddress};
pub use cross_memory::CrossMemory;
pub use file::{FileId, SharedFile};
pub use home::NOTICE_WORDS;
pub use host::Host;
pub use map::locate;
pub use neighbour::Neighbour;
