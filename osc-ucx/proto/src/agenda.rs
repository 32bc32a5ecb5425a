//! Work that progress must come back to: unsent batches, unread rings and parked messages.

use crate::window::Ungranted;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};

/// Rounds that an idle task stays listed, so that a steady flow of operations never takes the agenda's lock.
const IDLE_ROUNDS: u32 = 256;

pub(crate) trait Task: Send + Sync {
    /// Set while the task is on the agenda.
    fn listed(&self) -> &AtomicBool;
    /// Must see, with sequential consistency, all work for which [`Agenda::enlist`] was called.
    fn has_work(&self) -> bool;
    /// Does what it can without waiting.
    fn advance(&self);
}

struct Entry {
    task: Arc<dyn Task>,
    idle_rounds: u32,
}

impl Entry {
    fn stays_while_idle(&mut self) -> bool {
        self.idle_rounds += 1;
        if self.idle_rounds < IDLE_ROUNDS && Arc::strong_count(&self.task) > 1 {
            return true;
        }
        self.task.listed().store(false, SeqCst);
        self.task.has_work() && !self.task.listed().swap(true, SeqCst)
    }
}

/// One for each process.
#[derive(Default)]
pub struct Agenda {
    entries: Mutex<Vec<Entry>>,
    /// Apart from `entries`, since a running task may cause a handler to enlist another.
    arrivals: Mutex<Vec<Entry>>,
    listed: AtomicUsize,
    /// Bytes that all message streams together have sent and not seen acknowledged.
    pub(crate) unacknowledged: Arc<AtomicUsize>,
    pub(crate) ungranted: Arc<Ungranted>,
}

impl Agenda {
    #[inline]
    pub(crate) fn enlist<T: Task + 'static>(&self, task: &Arc<T>) {
        if !task.listed().load(SeqCst) && !task.listed().swap(true, SeqCst) {
            self.listed.fetch_add(1, Relaxed);
            self.arrivals.lock().push(Entry { task: task.clone(), idle_rounds: 0 });
        }
    }

    /// Advances every task once. Returns whether any had work, or might have: another thread is at it.
    #[inline]
    pub fn advance(&self) -> bool {
        self.listed.load(Relaxed) != 0 && self.advance_listed()
    }

    /// Drops every task, once no window is left.
    pub fn clear(&self) {
        let mut entries = self.entries.lock();
        entries.append(&mut self.arrivals.lock());
        self.listed.fetch_sub(entries.len(), Relaxed);
        entries.drain(..).for_each(|entry| entry.task.listed().store(false, SeqCst));
    }

    fn advance_listed(&self) -> bool {
        let Some(mut entries) = self.entries.try_lock() else { return true };
        if entries.len() != self.listed.load(Relaxed) {
            entries.append(&mut self.arrivals.lock());
        }
        let (before, mut busy) = (entries.len(), false);
        entries.retain_mut(|entry| {
            if !entry.task.has_work() {
                return entry.stays_while_idle();
            }
            (entry.idle_rounds, busy) = (0, true);
            entry.task.advance();
            true
        });
        if entries.len() != before {
            self.listed.fetch_sub(before - entries.len(), Relaxed);
        }
        busy
    }
}
