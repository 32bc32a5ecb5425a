//! A ring is a queue of batches in shared memory, from one process to another on the same host.
//!
//! The origin publishes a batch in a *slot*. Whoever wins the ring's *consumer word* applies the batch, and leaves the
//! results in the slot. That is normally the target. If the target is outside MPI, the origin *takes over*: it applies
//! its own batch by cross-memory attach. If the kernel refuses that, the origin leaves the rest of the slot to the
//! target. If the kernel refuses or would be slow, the origin wakes the target's *ring thread*, which serves rings
//! while its rank computes.

mod choice;
mod cost;
mod doorbell;
mod producer;
mod shared;
#[allow(unsafe_code)]
mod slots;
mod stores;
mod takeover;

pub(crate) use cost::cross_memory_cost;
pub use doorbell::Doorbell;
pub(crate) use producer::Producer;
pub use shared::RingSender;
pub use slots::Ring;
pub(crate) use takeover::Reach;
pub use takeover::RingTarget;
