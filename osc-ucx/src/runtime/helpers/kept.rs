//! Operations that came before their target's post. The progress thread issues them once the post has come, since
//! their origin may be computing by then.

use crate::runtime::registry;
use parking_lot::Mutex;
use std::cell::Cell;
use std::collections::BTreeMap;

/// The numbers of the windows that may have such operations, and whether each has kept any since the thread last looked.
static WINDOWS: Mutex<BTreeMap<u32, bool>> = Mutex::new(BTreeMap::new());

thread_local!(static IS_ISSUING: Cell<bool> = const { Cell::new(false) });

/// Returns true if the window was not on the list.
pub(super) fn list(window: u32) -> bool {
    WINDOWS.lock().insert(window, true).is_none()
}

/// Runs the code of a window on a helper thread.
pub(super) fn outside_mpi<T>(issue: impl FnOnce() -> T) -> T {
    IS_ISSUING.set(true);
    let outcome = issue();
    IS_ISSUING.set(false);
    outcome
}

/// Whether the caller is a helper thread. Issuing may make it wait, and that wait must not call Open MPI.
pub fn is_issuing() -> bool {
    IS_ISSUING.get()
}

/// Returns whether the thread must look again.
pub(super) fn issue_posted() -> bool {
    let due: Vec<_> = WINDOWS.lock().iter_mut().map(|(&id, is_fresh)| (id, std::mem::take(is_fresh))).collect();
    for &(id, was_fresh) in &due {
        let is_waiting = outside_mpi(|| registry::window(id).is_some_and(|it| it.window().active().issue_posted()));
        // A window stays for one more look, so that a loop of late posts does not ring the alarm each time.
        if !is_waiting && !was_fresh {
            WINDOWS.lock().retain(|&other, is_fresh| other != id || *is_fresh);
        }
    }
    !due.is_empty()
}

pub(super) fn forget() {
    WINDOWS.lock().clear();
}
