//! The words of a window's state region, and the lock protocol on them.

mod accumulate;
mod lock;
mod state;
pub(crate) mod word;

pub use accumulate::AccumulateGuard;
pub use lock::{LockKind, LockRequest, Words};
pub use state::{Arrival, Calls, Signal, State};
