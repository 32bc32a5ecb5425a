//! A window as its own process sees it: the checks that every operation passes, and the way to its epochs.

mod checks;
#[allow(unsafe_code)]
mod fast;
mod inspection;
#[allow(unsafe_code)]
mod plain;

pub use checks::Window;
pub use fast::{Fast, Word};
