//! Locks that were asked for by message and may not be held yet.
//!
//! Programs rely on two orders, across windows too. They avoid deadlock by taking locks in a fixed order, so a thread's
//! next lock waits for its earlier ones. And they make several updates one by holding all the locks at the same time,
//! so a thread's unlock waits for the other locks that it has asked for.

use crate::route::{LockTicket, Origin};
use crate::transport::Cause;
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, ThreadId};

#[derive(Clone)]
struct Request {
    thread: ThreadId,
    /// This process's number for the window.
    window: u32,
    rank: u32,
    ticket: LockTicket,
}

impl Request {
    fn is_of_this_thread(&self) -> bool {
        self.thread == thread::current().id()
    }
}

type Requests = SmallVec<[Request; 2]>;

/// The locks that the threads of one process have asked for.
#[derive(Default)]
pub struct PendingLocks {
    requests: Mutex<Vec<Request>>,
    any: AtomicBool,
}

impl PendingLocks {
    #[inline(always)]
    pub(crate) fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    /// Forgets the requests that have been granted, and returns the wanted ones among the rest.
    fn select(&self, is_wanted: impl Fn(&Request) -> bool) -> Requests {
        if !self.any() {
            return Requests::new();
        }
        let mut requests = self.requests.lock();
        requests.retain(|request| !request.ticket.is_granted());
        self.any.store(!requests.is_empty(), Relaxed);
        requests.iter().filter(|request| is_wanted(request)).cloned().collect()
    }

    pub(super) fn forget_granted(&self) {
        self.select(|_| false);
    }

    pub(super) fn note(&self, origin: &Origin, rank: u32, ticket: LockTicket) {
        let mut requests = self.requests.lock();
        requests.push(Request { thread: thread::current().id(), window: origin.window(), rank, ticket });
        self.any.store(true, Relaxed);
    }

    /// Comes before a lock.
    pub(super) fn await_earlier(&self, origin: &Origin) {
        await_grants(origin, &self.select(Request::is_of_this_thread));
    }

    /// Comes before the unlock of `rank`, whose own request may still travel with the release.
    pub(super) fn await_others(&self, origin: &Origin, rank: u32) {
        let is_released = |request: &Request| request.rank == rank && request.window == origin.window();
        await_grants(origin, &self.select(|request| request.is_of_this_thread() && !is_released(request)));
    }

    /// Comes before `unlock_all`. If only one of this window's locks is ungranted, it is not awaited but returned: its
    /// request may travel with its release, provided that no other lock is released before that is done.
    pub(super) fn await_all_but_one(&self, origin: &Origin) -> Option<u32> {
        let is_released = |request: &Request| request.window == origin.window();
        let mut requests = self.select(|request| request.is_of_this_thread() || is_released(request));
        let is_single = requests.iter().filter(|request| is_released(request)).count() == 1;
        let last = requests.iter().position(is_released).filter(|_| is_single).map(|index| requests.remove(index).rank);
        await_grants(origin, &requests);
        last
    }
}

fn await_grants(origin: &Origin, requests: &[Request]) {
    requests.iter().for_each(|request| request.ticket.send());
    for request in requests {
        origin.wait(Cause::Lock, Some(request.rank), || request.ticket.is_granted());
    }
}
