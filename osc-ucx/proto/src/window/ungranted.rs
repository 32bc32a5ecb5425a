//! Locks that were asked for by message and may not be held yet.
//!
//! Programs rely on two orders, across windows too. They avoid deadlock by taking locks in a fixed order, so a thread's
//! next lock waits for its earlier ones. And they make several updates one by holding all the locks at the same time,
//! so a thread's unlock waits for the other locks that it has asked for.

use super::{Link, Window};
use crate::message::{Destination, Level, Outbox};
use crate::platform::Cause;
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, ThreadId};

#[derive(Clone)]
struct Request {
    thread: ThreadId,
    /// This process's number for the window.
    window: u32,
    rank: u32,
    outbox: Arc<Outbox>,
    to: Destination,
    /// The lock is granted once this is done.
    ticket: u64,
}

impl Request {
    fn is_granted(&self) -> bool {
        self.outbox.is_done(self.ticket)
    }

    fn is_of_this_thread(&self) -> bool {
        self.thread == thread::current().id()
    }
}

type Requests = SmallVec<[Request; 2]>;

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

    /// Forgets the requests that have been granted, and returns the wanted ones among the rest.
    fn select(&self, is_wanted: impl Fn(&Request) -> bool) -> Requests {
        if !self.any() {
            return Requests::new();
        }
        let mut requests = self.requests.lock();
        requests.retain(|request| !request.is_granted());
        self.any.store(!requests.is_empty(), Relaxed);
        requests.iter().filter(|request| is_wanted(request)).cloned().collect()
    }

    pub(super) fn forget_granted(&self) {
        self.select(|_| false);
    }
}

impl Window {
    pub(super) fn note_ungranted(&self, link: &Link, outbox: &Arc<Outbox>, ticket: u64) {
        let (thread, window, to) = (thread::current().id(), self.own_id(), link.destination(false));
        let mut requests = self.ungranted.requests.lock();
        requests.push(Request { thread, window, rank: link.rank, outbox: outbox.clone(), to, ticket });
        self.ungranted.any.store(true, Relaxed);
    }

    /// Comes before a lock.
    pub(super) fn await_earlier_locks(&self) {
        self.await_grants(&self.ungranted.select(Request::is_of_this_thread));
    }

    /// Comes before the unlock of `rank`, whose own request may still travel with the release.
    pub(super) fn await_locks_beside(&self, rank: u32) {
        let is_released = |request: &Request| request.rank == rank && request.window == self.own_id();
        self.await_grants(&self.ungranted.select(|request| request.is_of_this_thread() && !is_released(request)));
    }

    /// Comes before `unlock_all`. If only one of this window's locks is ungranted, it is not awaited but returned: its
    /// request may travel with its release, provided that no other lock is released before that is done.
    pub(super) fn await_locks_but_one(&self) -> Option<u32> {
        let is_released = |request: &Request| request.window == self.own_id();
        let mut requests = self.ungranted.select(|request| request.is_of_this_thread() || is_released(request));
        let is_single = requests.iter().filter(|request| is_released(request)).count() == 1;
        let last = requests.iter().position(is_released).filter(|_| is_single).map(|index| requests.remove(index).rank);
        self.await_grants(&requests);
        last
    }

    fn await_grants(&self, requests: &[Request]) {
        for request in requests {
            request.outbox.flush(request.to, Level::Remote);
        }
        for request in requests {
            self.wait(Cause::Lock, Some(request.rank), || request.is_granted());
        }
    }

    fn own_id(&self) -> u32 {
        self.platform.window_id(self.rank())
    }
}
