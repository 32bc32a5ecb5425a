//! What all windows of a process share: the session, the list of windows, progress, and reporting.

pub mod errors;
pub mod events;
pub mod habits;
mod health;
pub mod helpers;
mod ledger;
mod once;
pub mod progress;
pub mod registry;
pub mod report;
pub mod requests;
pub mod roster;
mod session;
mod shutdown;
mod snapshots;
pub mod spelling;
mod stall;
pub mod summary;
pub mod thresholds;
mod waiter;

pub use session::Session;
pub use shutdown::{end_session, release_window};
pub use stall::polling;
pub use waiter::WindowWaiter;
