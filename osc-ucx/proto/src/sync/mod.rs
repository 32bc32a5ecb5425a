//! The words of a window's state region, and the lock protocol on them.

mod accumulate;
mod exclusion;
mod groups;
mod host;
mod lease;
mod lock;
mod notify;
mod partition;
mod state;
mod status;
mod topology;
pub(crate) mod word;

pub use accumulate::{AccumulateGuard, SpanGuard};
pub use exclusion::Exclusion;
pub(crate) use groups::LockGroups;
pub(crate) use host::HostWords;
pub(crate) use lease::LeaseSlot;
pub(crate) use lock::{GUARD, READER, WRITER, hold_back_ns};
pub use lock::{LockKind, LockRequest, Words};
pub(crate) use notify::{CounterLayout, NotifyCounters};
pub use state::{Arrival, Calls, Signal, State};
pub use status::EpochStatus;
pub(crate) use status::StatusBits;
pub use topology::Topology;
