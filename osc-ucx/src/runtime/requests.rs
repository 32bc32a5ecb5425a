//! The requests of Rput, Rget and their kin that are not complete yet.

use super::errors::fail;
use super::registry::Registered;
use ffi_headers::mpi::MPI_Request;
use ompi_host::Request;
use osc_proto::Tuning;
use osc_proto::epoch::Completion;
use parking_lot::Mutex;
use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::*};

struct Pending {
    owner: Arc<dyn Registered>,
    completion: Completion,
    request: Request,
}

static PENDING: Mutex<VecDeque<Pending>> = Mutex::new(VecDeque::new());
/// Apart from `PENDING`, whose holder may be taking an offer back.
static ARRIVALS: Mutex<Vec<Pending>> = Mutex::new(Vec::new());
static ANY: AtomicBool = AtomicBool::new(false);

thread_local!(static IS_POLLING: Cell<bool> = const { Cell::new(false) });

pub fn start(owner: Arc<dyn Registered>, completion: Completion) -> MPI_Request {
    let request = Request::start();
    let handle = request.handle();
    let mut arrivals = ARRIVALS.lock();
    arrivals.push(Pending { owner, completion, request });
    ANY.store(true, Release);
    handle
}

/// Returns how many requests it completed. Only threads that are inside MPI may call it.
#[inline]
pub(super) fn poll() -> usize {
    if !ANY.load(Acquire) {
        return 0;
    }
    PENDING.try_lock().map_or(0, |mut pending| {
        IS_POLLING.set(true);
        let completed = sweep(&mut pending, Tuning::MISSES_PER_POLL);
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
    if ANY.load(Acquire) {
        sweep(&mut PENDING.lock(), usize::MAX);
    }
}

pub fn forget() {
    PENDING.lock().clear();
    ARRIVALS.lock().clear();
}

fn sweep(pending: &mut VecDeque<Pending>, mut misses_left: usize) -> usize {
    pending.extend(ARRIVALS.lock().drain(..));
    let before = pending.len();
    for _ in 0..before {
        let Some(mut next) = pending.pop_front() else { break };
        match next.owner.window().flushes().is_complete(&mut next.completion) {
            Ok(true) => next.request.complete(0),
            Err(error) => next.request.complete(fail(next.owner.win(), "a request", None, error)),
            Ok(false) => {
                pending.push_back(next);
                misses_left -= 1;
                if misses_left == 0 {
                    break;
                }
            }
        }
    }
    let arrivals = ARRIVALS.lock();
    ANY.store(!pending.is_empty() || !arrivals.is_empty(), Release);
    before - pending.len()
}
