//! Runs the user's handlers and completion callbacks, and knows when a thread is inside one.

use crate::{Error, Result};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Told of an operation's local completion. It may send and start operations, but not wait.
pub type Callback = Box<dyn FnOnce(Result<()>) + Send>;

thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });

pub(crate) fn inside() -> bool {
    INSIDE.get()
}

pub(crate) fn may_wait() -> Result<()> {
    if inside() { Err(Error::WaitInCallback) } else { Ok(()) }
}

/// Returns false if `code` panicked.
pub(crate) fn run(code: impl FnOnce()) -> bool {
    let outer = INSIDE.replace(true);
    // Dropping the payload could panic again.
    let outcome = catch_unwind(AssertUnwindSafe(code)).map_err(std::mem::forget);
    INSIDE.set(outer);
    outcome.is_ok()
}
