//! Decides which accesses of an MPI program race. It makes no MPI call: `osc-check` feeds it, and carries its messages.
//!
//! | term | meaning |
//! |---|---|
//! | lane | One thread of one rank, which counts its own time. Each rank has one more lane, for its notifications. |
//! | stamp | A time on one lane. |
//! | clock | The latest time that is known of every lane: a vector clock. Synchronisation hands clocks on. |
//! | access | Bytes that one call, load or store uses. It starts at a clock, and ends at the stamp of its completion. |
//! | owner | The rank whose memory holds those bytes. It keeps their history, and compares each access with it. |
//! | slot | A clock that any rank can raise or read. It stands for one flag or lock of the program. |
//!
//! Two accesses race if their bytes overlap, their kinds conflict, and neither's start knows the other's end.
//!
//! The crate is internal to osc-ucx, and its API may change in any release.
#![deny(missing_docs)]

mod access;
mod batch;
mod clock;
mod finding;
mod history;
mod intervals;
pub mod launch;
mod rules;
mod slot;
mod suppression;
mod threads;
mod tracker;

pub use access::{Blocks, Kind, hash_of};
pub use batch::Batch;
pub use clock::{Clock, Moment};
pub use finding::{Finding, Limit};
pub use slot::Slot;
pub use suppression::Suppressions;
pub use threads::{Thread, Threads};
pub use tracker::{
    Buffer, Completed, Issued, Level, Lock, Member, Operation, OperationId, Reservation, Targets, Touch, Tracker,
};
