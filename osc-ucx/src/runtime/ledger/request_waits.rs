//! How long a thread waits for one-sided requests in calls that are Open MPI's, such as `MPI_Wait`.
//!
//! The component sees only the turns of Open MPI's progress there. Turns that follow each other closely, while a
//! request is incomplete, are a wait for it.

use crate::os::now;
use crate::runtime::requests;
use std::cell::Cell;

/// After a longer pause between two turns, the program has probably been outside MPI.
const LONGEST_PAUSE_NS: u64 = 200_000;

thread_local! {
    /// A one-sided call times itself.
    static IS_IN_CALL: Cell<bool> = const { Cell::new(false) };
    static LAST_TURN: Cell<Option<u64>> = const { Cell::new(None) };
    /// The time that no request has been charged with yet.
    static WAITED_NS: Cell<u64> = const { Cell::new(0) };
}

#[inline]
pub fn set_in_call(is_in_call: bool) {
    IS_IN_CALL.set(is_in_call);
    LAST_TURN.set(None);
}

/// A turn of progress begins.
pub fn turn(now: u64) {
    let is_waiting = requests::are_pending() && !IS_IN_CALL.get();
    let pause = LAST_TURN.replace(is_waiting.then_some(now)).map(|last| now - last);
    if let Some(pause) = pause.filter(|&pause| is_waiting && pause <= LONGEST_PAUSE_NS) {
        WAITED_NS.set(WAITED_NS.get() + pause);
    }
}

/// A request is complete. Returns the wait for it, unless the thread is in a one-sided call.
pub fn take() -> Option<u64> {
    let turn_began = LAST_TURN.get()?;
    let now = now();
    LAST_TURN.set(Some(now));
    Some(WAITED_NS.take() + now - turn_began)
}
