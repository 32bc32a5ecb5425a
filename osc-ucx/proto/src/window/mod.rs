//! A window as its own process sees it: the checks that every operation passes, and the way to its epochs.

mod counter_waits;
mod definition;
mod directory;
#[allow(unsafe_code)]
mod fast;
mod fast_locks;
mod inspection;
mod notified;
mod operations;
#[allow(unsafe_code)]
mod plain;

pub use definition::Window;
pub use fast::{Fast, Word};
pub use plain::Plain;
