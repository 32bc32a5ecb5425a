//! The requests of Rput, Rget and their kin that are not complete yet.

use super::errors::fail;
use super::events::Event;
use super::registry::Registered;
use super::{Session, polling};
use crate::os::now;
use ffi_headers::mpi::MPI_Request;
use ompi_host::Request;
use osc_proto::Tuning;
use osc_proto::epoch::Completion;
use parking_lot::Mutex;
use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};

struct Pending {
    owner: Arc<dyn Registered>,
    completion: Completion,
    request: Request,
}

impl Pending {
    fn has_target_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.owner, &other.owner) && self.completion.rank() == other.completion.rank()
    }
}

/// The requests of one window to one target. They complete in order, so only the first is looked at.
type Lane = VecDeque<Pending>;

static PENDING: Mutex<Vec<Lane>> = Mutex::new(Vec::new());
/// Apart from `PENDING`, whose holder may be taking an offer back.
static ARRIVALS: Mutex<Vec<Pending>> = Mutex::new(Vec::new());
/// These say whether the two hold anything, and change only under their mutexes.
static ANY_PENDING: AtomicBool = AtomicBool::new(false);
static ANY_ARRIVAL: AtomicBool = AtomicBool::new(false);

/// A loop of requests and `MPI_Wait` reads no clock otherwise, and so would never be [looked at](polling).
const REQUESTS_PER_CLOCK: u32 = 64;

thread_local!(static IS_POLLING: Cell<bool> = const { Cell::new(false) });
/// How many requests have started. Threads may lose each other's counts.
static STARTED: AtomicU32 = AtomicU32::new(0);

pub fn start(owner: Arc<dyn Registered>, completion: Completion) -> MPI_Request {
    let started = STARTED.load(Relaxed).wrapping_add(1);
    STARTED.store(started, Relaxed);
    if started.is_multiple_of(REQUESTS_PER_CLOCK) {
        look_for_polling();
    }
    let request = Request::start();
    let handle = request.handle();
    let mut arrivals = ARRIVALS.lock();
    arrivals.push(Pending { owner, completion, request });
    ANY_ARRIVAL.store(true, Release);
    handle
}

#[cold]
fn look_for_polling() {
    if let Some(stall_ns) = Session::current().and_then(|session| session.stall_ns()) {
        polling::look_if_due(now(), stall_ns);
    }
}

#[inline]
pub(super) fn are_pending() -> bool {
    ANY_ARRIVAL.load(Acquire) || ANY_PENDING.load(Acquire)
}

/// Returns how many requests it completed. Only threads that are inside MPI may call it.
#[inline]
pub(super) fn poll() -> usize {
    if !are_pending() {
        return 0;
    }
    PENDING.try_lock().map_or(0, |mut pending| {
        IS_POLLING.set(true);
        let completed = sweep(&mut pending);
        IS_POLLING.set(false);
        completed
    })
}

/// Whether this thread is inside [`poll`], and so inside the host's progress, which must not be entered again.
pub(super) fn is_polling() -> bool {
    IS_POLLING.get()
}

/// Completes every request that can be, as a window that is being freed must.
pub fn finish() {
    if are_pending() {
        sweep(&mut PENDING.lock());
    }
}

pub fn forget() {
    PENDING.lock().clear();
    ARRIVALS.lock().clear();
}

fn take_arrivals(lanes: &mut Vec<Lane>) {
    let mut arrivals = ARRIVALS.lock();
    ANY_PENDING.store(true, Release);
    ANY_ARRIVAL.store(false, Release);
    for arrival in arrivals.drain(..) {
        let own = lanes.iter().rposition(|lane| lane.front().is_some_and(|first| first.has_target_of(&arrival)));
        match own.or_else(|| lanes.iter().position(Lane::is_empty)) {
            Some(index) => lanes[index].push_back(arrival),
            None => lanes.push([arrival].into()),
        }
    }
}

fn sweep(lanes: &mut Vec<Lane>) -> usize {
    if ANY_ARRIVAL.load(Acquire) {
        take_arrivals(lanes);
    }
    let completed = lanes.iter_mut().map(complete_in_order).sum();
    // One small lane is kept, which saves a lone request its allocation.
    let keeps_one = matches!(&lanes[..], [lane] if lane.capacity() * size_of::<Pending>() <= Tuning::IDLE_BUFFER_BYTES);
    lanes.retain(|lane| keeps_one || !lane.is_empty());
    ANY_PENDING.store(lanes.iter().any(|lane| !lane.is_empty()), Release);
    completed
}

fn complete_in_order(lane: &mut Lane) -> usize {
    let before = lane.len();
    while let Some(first) = lane.front_mut() {
        let class = match first.owner.window().flushes().is_complete(&mut first.completion) {
            Ok(true) => 0,
            Err(error) => fail(first.owner.win(), "a request", None, error),
            Ok(false) => break,
        };
        if let Some(listener) = first.owner.listener() {
            listener.hear(Event::RequestDone { rank: first.completion.rank() });
        }
        lane.pop_front().into_iter().for_each(|done| done.request.complete(class));
    }
    before - lane.len()
}
