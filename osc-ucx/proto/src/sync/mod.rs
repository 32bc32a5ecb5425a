//! The words of a window's state region, and the lock protocol on them.

mod lock;
mod state;
pub(crate) mod word;

pub use lock::{LockKind, LockRequest, Words, try_lock_accumulate, unlock_accumulate};
pub use state::{AccumulateGuard, Arrival, Calls, Signal, State};
