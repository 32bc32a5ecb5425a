//! Completion: of one target's operations, of all targets', and of those before an unlock or a signal.

use super::epoch::Mode;
use super::{Link, Window};
use crate::message::Level;
use crate::platform::{Cause, NativeFlush};
use crate::{Habit, Result, error};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::sync::atomic::{AtomicBool, Ordering::*, fence};

/// A flush that has begun.
pub struct Completion {
    rank: u32,
    ticket: u64,
    native: Option<NativeFlush>,
}

/// The targets that may have operations pending, so that `flush_all` costs nothing for the others.
#[derive(Default)]
pub(super) struct Touched {
    ranks: Mutex<Vec<u32>>,
    any: AtomicBool,
}

impl Touched {
    #[inline(always)]
    pub fn any(&self) -> bool {
        self.any.load(Acquire)
    }
}

/// Keeps the first error of steps that must all run.
pub(super) fn all<T>(items: impl IntoIterator<Item = T>, mut step: impl FnMut(T) -> Result<()>) -> Result<()> {
    let mut outcome = Ok(());
    for item in items {
        outcome = outcome.and(step(item));
    }
    outcome
}

impl Window {
    #[inline(always)]
    pub fn flush(&self, rank: u32) -> Result<()> {
        self.flush_one(rank, Level::Remote)
    }

    #[inline(always)]
    pub fn flush_local(&self, rank: u32) -> Result<()> {
        self.flush_one(rank, Level::Sent)
    }

    #[inline(always)]
    pub fn flush_all(&self) -> Result<()> {
        self.flush_every(Level::Remote)
    }

    #[inline(always)]
    pub fn flush_local_all(&self) -> Result<()> {
        self.flush_every(Level::Sent)
    }

    /// `MPI_Win_sync`.
    #[inline]
    pub fn sync(&self) {
        self.tick();
        fence(SeqCst);
    }

    #[inline(always)]
    fn flush_one(&self, rank: u32, level: Level) -> Result<()> {
        if !self.links.get(rank).is_some_and(|link| link.is_immediate && self.is_locked(link)) {
            return self.flush_distant(rank, level);
        }
        self.end_flush(level);
        Ok(())
    }

    #[inline(never)]
    fn flush_distant(&self, rank: u32, level: Level) -> Result<()> {
        self.check_rank(rank)?;
        if !self.is_in_lock_all() && !self.links.get(rank).is_some_and(|link| self.is_locked(link)) {
            self.excuse(Habit::FlushOutsideEpoch, || error!(Sync, "the target is not locked"))?;
        }
        // A program may take a flush to mean that the lock is held, which `lock_all` may have put off.
        let link = match self.links.get(rank) {
            _ if level == Level::Remote && self.mode.get() == Mode::LockAll => {
                let link = self.link(rank)?;
                self.lock_for_lock_all(link)?;
                Some(link)
            }
            link => link,
        };
        let outcome = link.map_or(Ok(()), |link| self.flush_link(link, level));
        self.end_flush(level);
        outcome
    }

    #[inline(always)]
    fn flush_every(&self, level: Level) -> Result<()> {
        if self.passive_epochs.load(Relaxed) == 0 {
            self.excuse(Habit::FlushOutsideEpoch, || error!(Sync, "no target is locked"))?;
        }
        let outcome = self.flush_touched(level);
        self.end_flush(level);
        outcome
    }

    #[inline(always)]
    fn end_flush(&self, level: Level) {
        // Stores to mapped memory are complete only once later loads cannot pass them.
        if level == Level::Remote {
            fence(SeqCst);
        }
        self.tick();
    }

    /// Completes the operations on one target there, whatever the epoch.
    #[cold]
    pub(super) fn complete_at(&self, link: &Link) -> Result<()> {
        let outcome = self.flush_link(link, Level::Remote);
        self.end_flush(Level::Remote);
        outcome
    }

    /// What a request for the operations issued so far must wait for. None if they are complete at the origin.
    #[inline]
    pub fn request(&self, rank: u32) -> Result<Option<Completion>> {
        self.links.get(rank).map_or(Ok(None), |link| self.begin(link, Level::Request))
    }

    /// Never waits. A fault that the target has reported stays for the next flush.
    #[inline]
    pub fn is_complete(&self, completion: &mut Completion) -> Result<bool> {
        if let Some(flush) = &mut completion.native {
            if !flush()? {
                return Ok(false);
            }
            completion.native = None;
        }
        let outbox = self.links.get(completion.rank).and_then(|link| link.outbox.as_ref());
        Ok(outbox.is_none_or(|outbox| outbox.is_done(completion.ticket)))
    }

    #[inline]
    pub(super) fn begin(&self, link: &Link, level: Level) -> Result<Option<Completion>> {
        let Some(outbox) = &link.outbox else { return Ok(None) };
        let ticket = (!outbox.is_settled(level)).then(|| outbox.flush(link.destination(true), level));
        let native = link.native.as_ref().map_or(Ok(None), |native| native.peer.flush())?;
        Ok((ticket.is_some() || native.is_some()).then(|| Completion {
            rank: link.rank,
            ticket: ticket.unwrap_or(0),
            native,
        }))
    }

    /// Waits for a flush, and reports what the target could not do.
    #[inline]
    pub(super) fn finish(&self, link: &Link, begun: Result<Option<Completion>>) -> Result<()> {
        let Some(mut completion) = begun? else { return Ok(()) };
        self.try_wait(Cause::Completion, Some(link.rank), || self.is_complete(&mut completion))?;
        let fault = link.outbox.as_ref().and_then(|outbox| outbox.take_fault(link.window));
        fault.map_or(Ok(()), |fault| Err(fault.into_error(link.rank)))
    }

    #[inline]
    pub(crate) fn flush_link(&self, link: &Link, level: Level) -> Result<()> {
        self.finish(link, self.begin(link, level))
    }

    /// Flushes several links side by side, and calls `then` for each as soon as it is flushed, even after an error.
    pub(super) fn flush_each(
        &self,
        ranks: &[u32],
        level: impl Fn(&Link) -> Level,
        mut then: impl FnMut(&Link) -> Result<()>,
    ) -> Result<()> {
        let links = ranks.iter().filter_map(|&rank| self.links.get(rank));
        if let [_] = ranks {
            return all(links, |link| self.flush_link(link, level(link)).and(then(link)));
        }
        let begun: SmallVec<[_; 8]> = links.map(|link| (link, self.begin(link, level(link)))).collect();
        all(begun, |(link, begun)| self.finish(link, begun).and(then(link)))
    }

    /// Notes, after an operation, that a flush of all targets must look at this one.
    #[inline]
    pub(crate) fn touch(&self, link: &Link) {
        if self.shape.is_threaded {
            fence(SeqCst);
        }
        if !link.is_touched.load(SeqCst) {
            let mut ranks = self.touched.ranks.lock();
            if !link.is_touched.load(Relaxed) {
                ranks.push(link.rank);
                self.touched.any.store(true, Release);
                // Last: a thread that sees this mark takes it that its flush will find the link.
                link.is_touched.store(true, SeqCst);
            }
        }
    }

    #[inline(always)]
    pub(super) fn flush_touched(&self, level: Level) -> Result<()> {
        if self.touched.any() { self.flush_listed(level) } else { Ok(()) }
    }

    #[inline(never)]
    fn flush_listed(&self, level: Level) -> Result<()> {
        let ranks = SmallVec::<[u32; 16]>::from_slice(&self.touched.ranks.lock());
        let outcome = self.flush_each(&ranks, |_| level, |_| Ok(()));
        let mut ranks = self.touched.ranks.lock();
        ranks.retain(|&rank| self.links.get(rank).is_some_and(Link::stays_touched));
        self.touched.any.store(!ranks.is_empty(), Release);
        outcome
    }
}

impl Link {
    /// Looks again after it has cleared the mark: an operation either sees the mark cleared, or is seen here.
    fn stays_touched(&self) -> bool {
        let is_queued = || self.outbox.as_ref().is_some_and(|outbox| !outbox.is_settled(Level::Drained));
        is_queued() || {
            self.is_touched.store(false, SeqCst);
            fence(SeqCst);
            let stays = is_queued() || self.native.as_ref().is_some_and(|native| native.peer.is_busy());
            self.is_touched.store(stays, SeqCst);
            stays
        }
    }
}
