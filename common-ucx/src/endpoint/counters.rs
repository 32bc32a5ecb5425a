//! What one endpoint has started and finished. Counters only grow, so any thread can wait on a snapshot.

use crate::sync::{AtomicU64, Mutex, lock};
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Only the holder of the worker's lock starts operations and records flushes.
#[derive(Default)]
pub(crate) struct Counters {
    /// Puts, and atomic operations that fetch nothing. Only a flush shows that they have reached the target.
    writes: AtomicU64,
    /// How many of the writes are known to have reached it.
    flushed: AtomicU64,
    /// Each operation that does not finish within its call gets the next number, its ticket.
    tickets: AtomicU64,
    /// Every ticket up to this one is finished.
    finished: AtomicU64,
    unfinished: Mutex<VecDeque<u64>>,
}

/// The counts of writes and of tickets at one moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Snapshot {
    pub writes: u64,
    pub ticket: u64,
}

impl Counters {
    pub fn count_write(&self) {
        self.writes.store(self.writes.load(Relaxed) + 1, Release);
    }

    pub fn take_ticket(&self) -> u64 {
        let mut unfinished = lock(&self.unfinished);
        let ticket = self.tickets.load(Relaxed) + 1;
        unfinished.push_back(ticket);
        self.tickets.store(ticket, Release);
        ticket
    }

    /// Tickets come back in any order, on any thread.
    pub fn finish(&self, ticket: u64) {
        let mut unfinished = lock(&self.unfinished);
        if unfinished.front() == Some(&ticket) {
            unfinished.pop_front();
        } else if let Ok(index) = unfinished.binary_search(&ticket) {
            unfinished.remove(index);
        }
        self.finished.store(unfinished.front().map_or(self.tickets.load(Relaxed), |oldest| oldest - 1), Release);
    }

    /// Records that the first `writes` writes have reached the target. Returns how many of them were not known to have.
    pub fn record_flush(&self, writes: u64) -> u64 {
        writes.saturating_sub(self.flushed.fetch_max(writes, Release))
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot { writes: self.writes.load(Acquire), ticket: self.tickets.load(Acquire) }
    }

    pub fn is_finished(&self, snapshot: Snapshot) -> bool {
        self.finished.load(Acquire) >= snapshot.ticket
    }

    pub fn is_flushed(&self, snapshot: Snapshot) -> bool {
        self.flushed.load(Acquire) >= snapshot.writes
    }
}
