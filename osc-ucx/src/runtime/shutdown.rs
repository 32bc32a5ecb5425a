//! The end of a window, and of the session.

use super::helpers::{self, WORKLIST};
use super::{Session, registry, requests, summary, thresholds};
use std::sync::Arc;

/// Drops a closed window on this thread: a handler must not be the one to release UCX's resources.
pub fn release_window(id: u32) {
    let Some(window) = registry::remove(id) else { return };
    helpers::stop_serving_streams(id);
    thresholds::end_all(window.win(), id, "MPI_Win_free");
    while Arc::strong_count(&window) > 1 {
        WORKLIST.advance();
        requests::finish();
        std::thread::yield_now();
    }
    drop(window);
    // An inbox that is still listed keeps the window's memory.
    WORKLIST.advance();
}

/// Calls no MPI function and waits for no peer.
pub fn end_session() {
    let Some(session) = Session::take() else { return };
    helpers::stop();
    summary::write(&session);
    requests::forget();
    thresholds::forget();
    registry::clear();
    WORKLIST.clear();
    drop(session);
    ompi_host::memory_hooks::remove();
    ompi_host::datatype::reset();
}
