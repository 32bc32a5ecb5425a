//! This module tracks which targets may be accessed now, and has the calls that open, flush and close those epochs.

mod active;
mod barrier;
#[allow(unsafe_code)]
mod early;
mod flush;
mod gates;
mod host_barrier;
mod link;
mod lock_words;
mod locked;
mod owed;
mod passive;
mod pending;
mod post;
mod state;
mod streams;
mod targets;
mod waits;

pub use active::Active;
pub(crate) use active::Groups;
pub use barrier::Barrier;
pub(crate) use barrier::Barriers;
pub use flush::{Completion, Flushes};
pub(crate) use gates::Attempt;
pub(crate) use link::Link;
pub(crate) use passive::Locks;
pub use passive::Passive;
pub use pending::PendingLocks;
pub(crate) use state::{Access, Mode};
pub use streams::{Helper, OnStream};
pub(crate) use targets::{Admission, Targets};
