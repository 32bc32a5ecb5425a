//! The requests of `MPIX_Win_notify_threshold` whose counters have not reached their values yet.

use super::errors::fail;
use super::registry::Registered;
use ffi_headers::mpi::MPI_Request;
use ompi_host::{Request, Win};
use osc_proto::error;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::*};

struct Threshold {
    owner: Arc<dyn Registered>,
    counter: i32,
    least: u64,
    request: Request,
}

static PENDING: Mutex<Vec<Threshold>> = Mutex::new(Vec::new());
static ANY: AtomicBool = AtomicBool::new(false);

pub fn start(owner: Arc<dyn Registered>, counter: i32, least: u64) -> MPI_Request {
    let request = Request::start();
    let (handle, mut pending) = (request.handle(), PENDING.lock());
    pending.push(Threshold { owner, counter, least, request });
    ANY.store(true, Release);
    handle
}

fn take(is_due: impl Fn(&Threshold) -> bool) -> Vec<Threshold> {
    if !ANY.load(Acquire) {
        return Vec::new();
    }
    let mut pending = PENDING.lock();
    let due = pending.extract_if(.., |threshold| is_due(threshold)).collect();
    ANY.store(!pending.is_empty(), Release);
    due
}

impl Threshold {
    fn is_reached(&self) -> bool {
        self.owner.window().counter_value(self.counter).is_ok_and(|value| value >= self.least)
    }
}

/// Returns how many requests it completed. Only threads that are inside MPI may call it.
#[inline]
pub(super) fn poll() -> usize {
    if !ANY.load(Acquire) {
        return 0;
    }
    let end = |it: Threshold| if it.request.is_cancel_wanted() { it.request.cancel() } else { it.request.complete(0) };
    take(|threshold| threshold.request.is_cancel_wanted() || threshold.is_reached()).into_iter().map(end).count()
}

/// A reset has taken `value` from a counter, which progress may not have seen so high.
pub fn note_reset(win: Win, counter: i32, value: u64) {
    let reached = take(|it| it.owner.win() == win && it.counter == counter && it.least <= value);
    reached.into_iter().for_each(|threshold| threshold.request.complete(0));
}

/// The window's counters are about to go, so the requests that cannot complete now must fail.
pub fn end_all(win: Win, call: &str) {
    poll();
    for Threshold { counter, least, request, .. } in take(|threshold| threshold.owner.win() == win) {
        request.complete(fail(
            win,
            call,
            None,
            error!(Sync, "a request still waits for counter {counter} to reach {least}"),
        ));
    }
}

pub(super) fn forget() {
    take(|_| true);
}
