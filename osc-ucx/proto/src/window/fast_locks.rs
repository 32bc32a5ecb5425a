//! The [fast path](super::fast) of locks on a mapped target, and of flushes that have nothing to wait for.

use super::Fast;
use crate::channel::Level;
use crate::epoch::{Access, Link, Mode};
use crate::sync::{LockKind, State};
use std::sync::atomic::{Ordering::*, fence};

impl<'a> Fast<'a> {
    #[inline(always)]
    fn lockable(self, rank: u32) -> Option<(&'a Link, &'a State)> {
        let link = self.0.targets.links.get(rank)?;
        Some((link, link.state.as_ref().filter(|_| link.has_fast_lock)?))
    }

    /// `MPI_Win_flush`, or `MPI_Win_flush_local` unless `is_remote`.
    #[inline(always)]
    pub fn flush(self, rank: u32, is_remote: bool) -> bool {
        self.0
            .targets
            .links
            .get(rank)
            .is_some_and(|link| (link.is_immediate || self.is_idle(link)) && self.0.targets.is_locked(link))
            && self.end_flush(is_remote)
    }

    /// Whether a ring or stream has nothing to complete, and no lock that `lock_all` has put off.
    #[inline(always)]
    fn is_idle(self, link: &Link) -> bool {
        (!self.0.targets.mode.is(Mode::LockEach) || link.access.is(Access::Shared))
            && link
                .outbox
                .as_ref()
                .is_some_and(|outbox| outbox.is_settled(Level::Remote) && outbox.is_settled(Level::Results))
    }

    /// `MPI_Win_flush_all`, or `MPI_Win_flush_local_all` unless `is_remote`.
    #[inline(always)]
    pub fn flush_all(self, is_remote: bool) -> bool {
        !self.0.targets.is_any_touched.load(Acquire)
            && self.0.targets.is_known_as_passive()
            && self.end_flush(is_remote)
    }

    #[inline(always)]
    fn end_flush(self, is_remote: bool) -> bool {
        let is_done = self.tick();
        if is_done && is_remote {
            fence(SeqCst);
        }
        is_done
    }

    /// `MPI_Win_lock` with no assertion.
    #[inline(always)]
    pub fn lock(self, rank: u32, kind: LockKind) -> bool {
        let Some((link, state)) = self.lockable(rank) else { return false };
        let is_allowed = link.access.is(Access::Closed) && link.may_be_locked.load(Acquire) && self.may_lock();
        let is_taken = is_allowed && self.take(link, state, kind);
        if is_taken {
            link.status.show_lock(kind);
            link.access.set(Access::of(kind));
        }
        is_taken
    }

    #[inline(always)]
    fn may_lock(self) -> bool {
        self.0.targets.mode.is(Mode::Closed)
            && !self.0.locks.are_forbidden.load(Relaxed)
            && !self.0.locks.pending.any()
            && self.tick()
    }

    /// Two threads may wrongly lock one target. Only one of them wins an exclusive lock, but both would get a shared
    /// one, so they have to claim the link for that.
    #[inline(always)]
    fn take(self, link: &Link, state: &State, kind: LockKind) -> bool {
        let needs_claim = kind == LockKind::Shared && self.0.targets.origin.is_threaded;
        if needs_claim && !link.access.claim() {
            return false;
        }
        let Ok(is_taken) = kind.try_take(state);
        if needs_claim && !is_taken {
            link.access.replace(Access::Locking, Access::Closed);
        }
        is_taken
    }

    /// `MPI_Win_unlock`.
    #[inline(always)]
    pub fn unlock(self, rank: u32) -> bool {
        let Some((link, state)) = self.lockable(rank) else { return false };
        let kind = match () {
            () if !self.0.targets.mode.is(Mode::Closed) || self.0.locks.pending.any() => return false,
            () if !link.is_immediate && !self.is_idle(link) => return false,
            () if link.access.is(Access::Exclusive) => LockKind::Exclusive,
            () if link.access.is(Access::Shared) => LockKind::Shared,
            () => return false,
        };
        link.show_closed();
        let Ok(()) = kind.release(state);
        true
    }
}
