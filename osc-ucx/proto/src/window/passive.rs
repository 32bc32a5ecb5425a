//! Passive-target epochs: lock, lock_all and their unlocks.

use super::epoch::{Access, Mode};
use super::flush::all;
use super::{Domain, Link, Window};
use crate::counters::Counter;
use crate::message::Level;
use crate::platform::{Cause, Path};
use crate::sync::{LockKind, LockRequest, State, Words};
use crate::{Habit, NativeWords, Result, error};
use std::sync::atomic::{Ordering::*, fence};

impl Window {
    /// `unchecked` is `MPI_MODE_NOCHECK`.
    #[inline]
    pub fn lock(&self, rank: u32, kind: LockKind, unchecked: bool) -> Result<()> {
        self.check_locks_allowed()?;
        if let Err(error) = self.check_no_group_epoch() {
            return self.lock_inside_lock_all(rank, kind, error);
        }
        let link = self.link(rank)?;
        let is_free = if self.shape.is_threaded { link.access.claim() } else { link.access.get() == Access::Closed };
        if !is_free {
            return Err(error!(Sync, "this process has locked the target already"));
        }
        self.tick();
        if unchecked {
            link.access.set(Access::Unchecked);
        } else {
            self.await_earlier_locks();
            self.acquire(link, kind)?;
        }
        self.mode.set(Mode::Closed);
        self.count_passive_epochs(1);
        Ok(())
    }

    #[inline]
    pub fn unlock(&self, rank: u32) -> Result<()> {
        let is_locked = |link: &&Link| link.access.get().lock().is_some() || link.access.get() == Access::Unchecked;
        let Some(link) = self.links.get(rank).filter(is_locked).filter(|_| self.mode.get() == Mode::Closed) else {
            self.check_rank(rank)?;
            return match self.links.get(rank).filter(|link| link.has_inner_lock.swap(false, Relaxed)) {
                Some(link) => self.complete_at(link),
                None => Err(error!(Sync, "MPI_Win_lock has not locked the target")),
            };
        };
        self.await_locks_beside(rank);
        let outcome = if link.is_immediate { self.release(link) } else { self.unlock_each(&[rank]) };
        self.count_passive_epochs(-1);
        self.tick();
        outcome
    }

    pub fn lock_all(&self, unchecked: bool) -> Result<()> {
        self.check_locks_allowed()?;
        self.check_no_access_epoch()?;
        self.tick();
        if !unchecked {
            self.await_earlier_locks();
            let lock = |rank| self.lock_for_lock_all(self.link(rank)?);
            let locked = match self.eager_locks.load(Relaxed) {
                true => (0..self.ranks()).try_for_each(lock),
                false => self.platform.locked_at_once().iter().copied().try_for_each(lock),
            };
            locked.inspect_err(|_| drop(self.unlock_locked()))?;
        }
        self.mode.set(if unchecked { Mode::LockAllUnchecked } else { Mode::LockAll });
        self.count_passive_epochs(1);
        Ok(())
    }

    pub fn unlock_all(&self) -> Result<()> {
        let outcome = match self.mode.get() {
            Mode::LockAll => self.unlock_locked(),
            Mode::LockAllUnchecked => {
                self.await_earlier_locks();
                self.flush_touched(Level::Remote)
            }
            _ => return Err(error!(Sync, "no epoch of MPI_Win_lock_all is open")),
        };
        self.mode.set(Mode::Closed);
        self.count_passive_epochs(-1);
        self.sync();
        outcome
    }

    /// A shared lock asks for nothing that `lock_all` does not give. `error` is for anything else in a group epoch.
    #[cold]
    fn lock_inside_lock_all(&self, rank: u32, kind: LockKind, error: crate::Error) -> Result<()> {
        if kind != LockKind::Shared || !self.is_in_lock_all() {
            return Err(error);
        }
        self.excuse(Habit::LockInsideLockAll, || error)?;
        let link = self.link(rank)?;
        if self.mode.is(Mode::LockAll) {
            self.lock_for_lock_all(link)?;
        }
        link.has_inner_lock.store(true, Relaxed);
        Ok(())
    }

    /// Ends the passive epochs that a program has left open.
    pub(super) fn unlock_everything(&self) -> Result<()> {
        match self.passive_epochs.load(Relaxed) {
            0 => Ok(()),
            _ if self.is_in_lock_all() => self.unlock_all(),
            _ => {
                let links = (0..self.ranks()).filter_map(|rank| self.links.get(rank));
                all(links.filter(|link| self.is_locked(link)), |link| self.unlock(link.rank))
            }
        }
    }

    /// Takes the shared lock that `lock_all` stands for, unless it is held. Another thread may be taking it.
    #[inline]
    pub(super) fn lock_for_lock_all(&self, link: &Link) -> Result<()> {
        let is_ours = self.wait_for(Cause::Lock, Some(link.rank), || match link.access.get() {
            Access::Shared => Some(false),
            _ => link.access.claim().then_some(true),
        });
        if is_ours {
            self.acquire(link, LockKind::Shared)?;
            self.locked.lock().push(link.rank);
        }
        Ok(())
    }

    fn unlock_locked(&self) -> Result<()> {
        let first = self.await_locks_but_one();
        let mut locked = self.locked.lock();
        locked.retain(|&rank| Some(rank) != first);
        let outcome = first.map_or(Ok(()), |rank| self.unlock_each(&[rank])).and(self.unlock_each(&locked));
        locked.clear();
        outcome
    }

    #[inline]
    fn check_locks_allowed(&self) -> Result<()> {
        if self.no_locks.load(Relaxed) {
            self.excuse(Habit::LockDespiteNoLocks, || error!(Sync, "the window has the info key no_locks=true"))
        } else {
            Ok(())
        }
    }

    #[inline(always)]
    fn count_passive_epochs(&self, change: i32) {
        if self.shape.is_threaded {
            self.passive_epochs.fetch_add(change as u32, Relaxed);
        } else {
            self.passive_epochs.store(self.passive_epochs.load(Relaxed).wrapping_add_signed(change), Relaxed);
        }
    }

    /// The lock words, if this CPU changes them.
    #[inline(always)]
    fn own_words<'a>(&self, link: &'a Link) -> Option<&'a State> {
        link.state.as_ref().filter(|_| self.shape.domain == Domain::Cpu)
    }

    /// Whether the target's CPU takes and releases the lock.
    fn locks_by_message(&self, link: &Link) -> bool {
        self.shape.domain == Domain::Cpu && link.state.is_none()
    }

    #[inline]
    fn acquire(&self, link: &Link, kind: LockKind) -> Result<()> {
        match self.own_words(link) {
            Some(state) => self.take(link, kind, state).map_err(|never| match never {}),
            None => self.acquire_remotely(link, kind).inspect_err(|_| link.access.set(Access::Closed)),
        }?;
        link.access.set(Access::of(kind));
        Ok(())
    }

    #[inline(never)]
    fn acquire_remotely(&self, link: &Link, kind: LockKind) -> Result<()> {
        let Some(outbox) = link.outbox.as_ref().filter(|_| self.locks_by_message(link)) else {
            return self.take(link, kind, &NativeWords::of_state(link));
        };
        let ticket = outbox.request_lock(kind);
        self.touch(link);
        // Native operations do not queue behind the request.
        if matches!(link.path, Path::Rdma) || self.eager_locks.load(Relaxed) {
            return self.flush_link(link, Level::Remote);
        }
        self.note_ungranted(link, outbox, ticket);
        Ok(())
    }

    #[inline(always)]
    fn take<W: Words>(&self, link: &Link, kind: LockKind, words: &W) -> Result<(), W::Error> {
        let mut request = LockRequest::new(kind);
        if request.poll(words, || self.inbox.wire.now())? { Ok(()) } else { self.contend(link, request, words) }
    }

    #[cold]
    fn contend<W: Words>(&self, link: &Link, mut request: LockRequest, words: &W) -> Result<(), W::Error> {
        Counter::LockWaits.add(1);
        self.wait_for(Cause::Lock, Some(link.rank), || {
            request.poll(words, || self.inbox.wire.now()).map(|is_held| is_held.then_some(())).transpose()
        })
    }

    /// Completes the operations on each target and releases its lock.
    #[inline(never)]
    fn unlock_each(&self, ranks: &[u32]) -> Result<()> {
        // On the Message route the release travels behind the operations, so it need not wait for them.
        let rides = |link: &Link| matches!(link.path, Path::Message) && link.access.get().lock().is_some();
        let level = |link: &Link| if rides(link) { Level::Returned } else { Level::Remote };
        let outcome = self.flush_each(ranks, level, |link| self.release(link));
        let links = ranks.iter().filter_map(|&rank| self.links.get(rank)).filter(|link| self.locks_by_message(link));
        let outcome = outcome.and(all(links, |link| self.flush_link(link, Level::Remote)));
        self.ungranted.forget_granted();
        outcome
    }

    #[inline]
    fn release(&self, link: &Link) -> Result<()> {
        let held = link.access.get().lock();
        let outcome = match (held, self.own_words(link)) {
            (Some(kind), Some(state)) => kind.release(state).map_err(|never| match never {}),
            (Some(kind), None) => self.release_remotely(link, kind),
            (None, _) => {
                fence(SeqCst);
                Ok(())
            }
        };
        link.access.set(Access::Closed);
        outcome
    }

    #[inline(never)]
    fn release_remotely(&self, link: &Link, kind: LockKind) -> Result<()> {
        fence(SeqCst);
        let Some(outbox) = link.outbox.as_ref().filter(|_| self.locks_by_message(link)) else {
            return kind.release(&NativeWords::of_state(link));
        };
        outbox.unlock(link.destination(false), self.agenda());
        Ok(())
    }
}
