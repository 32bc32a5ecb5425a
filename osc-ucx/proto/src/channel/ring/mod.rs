//! A ring of batches in shared memory, from one process to another on the same host.
//!
//! The origin publishes a slot; whoever holds the consumer word applies it and leaves the results in place. That is
//! normally the target. If the target is outside MPI, the origin *takes over*: it applies its own slots by cross-memory
//! attach. Where the kernel refuses that, the origin leaves the rest of the slot to the target. Where it refuses, or
//! would be slow, the origin wakes the target's *ring thread*, which serves in the stead of a rank that computes.

mod choice;
mod cost;
mod producer;
mod shared;
#[allow(unsafe_code)]
mod slots;
mod stores;
mod takeover;

pub(crate) use cost::cross_memory_cost;
pub(crate) use producer::Producer;
pub use shared::RingSender;
pub use slots::Ring;
pub(crate) use takeover::Reach;
pub use takeover::RingTarget;
