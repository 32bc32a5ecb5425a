//! The requests of `MPIX_Win_notify_threshold` whose counters have not reached their values yet.
//!
//! A request is completed only after the lock on the list is released, since the host may then call the program.

use super::errors::fail;
use super::registry::Registered;
use ffi_headers::mpi::MPI_Request;
use ompi_host::{Request, Win};
use osc_proto::error;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::*};

/// What a request waits for. In this order, those that a counter's value completes lie side by side.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Threshold {
    /// This process's number for the window.
    window: u32,
    counter: i32,
    least: u64,
    /// The request's key.
    key: usize,
}

struct Pending {
    requests: BTreeMap<Threshold, (Arc<dyn Registered>, Request)>,
    /// The threshold of each request, by its key, so that a cancel needs no search.
    by_key: BTreeMap<usize, Threshold>,
}

static PENDING: Mutex<Pending> = Mutex::new(Pending { requests: BTreeMap::new(), by_key: BTreeMap::new() });
static ANY: AtomicBool = AtomicBool::new(false);

impl Pending {
    fn take(&mut self, threshold: Threshold) -> Request {
        let (_, request) = self.requests.remove(&threshold).expect("the threshold is listed");
        self.by_key.remove(&threshold.key);
        ANY.store(!self.requests.is_empty(), Release);
        request
    }

    fn take_cancelled(&mut self, key: usize) -> Option<Request> {
        let threshold = *self.by_key.get(&key)?;
        // A later request may have got the key of one that was cancelled too late.
        self.requests[&threshold].1.is_cancel_wanted().then(|| self.take(threshold))
    }

    /// Takes the requests that are complete once the counter has this value.
    fn take_reached(&mut self, window: u32, counter: i32, value: u64) -> Vec<Request> {
        let first = Threshold { window, counter, least: 0, key: 0 };
        let last = Threshold { window, counter, least: value, key: usize::MAX };
        let reached: Vec<_> = self.requests.range(first..=last).map(|(&threshold, _)| threshold).collect();
        reached.into_iter().map(|threshold| self.take(threshold)).collect()
    }

    /// Reads each counter once, however many requests wait for it.
    fn take_due(&mut self) -> Vec<Request> {
        let mut due: Vec<_> = Request::take_cancels().into_iter().filter_map(|key| self.take_cancelled(key)).collect();
        let mut next = Threshold::default();
        while let Some((&Threshold { window, counter, .. }, (owner, _))) = self.requests.range(next..).next() {
            if let Ok(value) = owner.window().counter_value(counter) {
                due.extend(self.take_reached(window, counter, value));
            }
            next = Threshold { window, counter: counter + 1, least: 0, key: 0 };
        }
        due
    }
}

/// The window has a counter of this number, so it is not negative.
pub fn start(owner: Arc<dyn Registered>, counter: i32, least: u64) -> MPI_Request {
    let request = Request::start_cancellable();
    let handle = request.handle();
    let window = owner.roster().window_id(owner.window().rank());
    let threshold = Threshold { window, counter, least, key: request.key() };
    let mut pending = PENDING.lock();
    pending.by_key.insert(threshold.key, threshold);
    pending.requests.insert(threshold, (owner, request));
    ANY.store(true, Release);
    handle
}

/// Returns how many requests it completed. Only threads that are inside MPI may call it.
#[inline]
pub(super) fn poll() -> usize {
    if ANY.load(Acquire) { complete_due() } else { 0 }
}

#[inline(never)]
fn complete_due() -> usize {
    let due = PENDING.lock().take_due();
    let count = due.len();
    for request in due {
        if request.is_cancel_wanted() { request.cancel() } else { request.complete(0) }
    }
    count
}

/// A reset has taken `value` from a counter, which progress may not have seen so high.
pub fn note_reset(window: u32, counter: i32, value: u64) {
    if ANY.load(Acquire) {
        let reached = PENDING.lock().take_reached(window, counter, value);
        reached.into_iter().for_each(|request| request.complete(0));
    }
}

/// The window's counters are about to go, so the requests that cannot complete now must fail.
pub fn end_all(win: Win, window: u32, call: &str) {
    poll();
    let mut pending = PENDING.lock();
    let left: Vec<_> = pending.requests.keys().copied().filter(|threshold| threshold.window == window).collect();
    let requests: Vec<_> = left.iter().map(|&threshold| pending.take(threshold)).collect();
    drop(pending);
    for (request, Threshold { counter, least, .. }) in requests.into_iter().zip(left) {
        let error = error!(Sync, "a request still waits for counter {counter} to reach {least}");
        request.complete(fail(win, call, None, error));
    }
}

pub(super) fn forget() {
    let mut pending = PENDING.lock();
    pending.requests.clear();
    pending.by_key.clear();
    ANY.store(false, Release);
}
