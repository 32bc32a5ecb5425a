//! The words of a window's state region, and the lock protocol on them.

mod lock;
mod state;

pub use lock::{LockKind, LockRequest, Words, try_lock_accumulate, unlock_accumulate};
pub(crate) use state::word;
pub use state::{AccumulateGuard, Arrival, Calls, Signal, State};
