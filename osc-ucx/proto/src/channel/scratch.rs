//! One buffer for each thread in which messages are put together, so that no window keeps one.

use std::cell::Cell;

thread_local!(static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

/// Lends the buffer, with whatever it holds. A handler that runs inside `work` gets another.
pub(crate) fn with_scratch<T>(work: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let mut scratch = SCRATCH.try_with(Cell::take).unwrap_or_default();
    let value = work(&mut scratch);
    _ = SCRATCH.try_with(|slot| slot.set(scratch));
    value
}
