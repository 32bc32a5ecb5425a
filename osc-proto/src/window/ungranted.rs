//! Locks that were asked for by message and may not be held yet.
//!
//! Programs avoid deadlock by taking locks in a fixed order, across windows too. So a thread's next lock first waits
//! for its last one.

use super::Window;
use crate::message::{Destination, Level, Outbox};
use crate::platform::Cause;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, ThreadId};

struct Request {
    thread: ThreadId,
    outbox: Arc<Outbox>,
    to: Destination,
    rank: u32,
    ticket: u64,
}

/// One for each process.
#[derive(Default)]
pub(crate) struct Ungranted {
    requests: Mutex<Vec<Request>>,
    any: AtomicBool,
}

impl Ungranted {
    #[inline(always)]
    pub(super) fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    /// The lock is granted once `ticket` is done.
    pub(super) fn note(&self, outbox: &Arc<Outbox>, to: Destination, rank: u32, ticket: u64) {
        let mut requests = self.requests.lock();
        requests.push(Request { thread: thread::current().id(), outbox: outbox.clone(), to, rank, ticket });
        self.any.store(true, Relaxed);
    }

    pub(super) fn forget(&self, outbox: &Arc<Outbox>) {
        self.take(|request| Arc::ptr_eq(&request.outbox, outbox));
    }

    fn take(&self, is_wanted: impl Fn(&Request) -> bool) -> Option<Request> {
        let mut requests = self.any().then(|| self.requests.lock())?;
        let request = requests.iter().position(is_wanted).map(|index| requests.swap_remove(index));
        self.any.store(!requests.is_empty(), Relaxed);
        request
    }
}

impl Window {
    pub(super) fn await_earlier_lock(&self) {
        let earlier = self.ungranted.take(|request| request.thread == thread::current().id());
        if let Some(Request { outbox, to, rank, ticket, .. }) = earlier.filter(|it| !it.outbox.is_done(it.ticket)) {
            outbox.flush(to, Level::Remote);
            self.wait(Cause::Lock, Some(rank), || outbox.is_done(ticket));
        }
    }
}
