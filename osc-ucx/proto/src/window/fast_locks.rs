//! The [fast path](super::fast) of locks on a mapped target or under a lease, and of flushes that have nothing to wait for.

use super::Fast;
use crate::epoch::{Access, Attempt, Link, Mode};
use crate::sync::{LockKind, State};
use std::sync::atomic::{Ordering::*, fence};

impl Fast<'_> {
    /// `MPI_Win_flush`, or `MPI_Win_flush_local` unless `is_remote`.
    #[inline(always)]
    pub fn flush(self, rank: u32, is_remote: bool) -> bool {
        self.0
            .targets
            .links
            .get(rank)
            .is_some_and(|link| link.needs_no_flush(|| self.is_idle(link)) && self.0.targets.is_locked(link))
            && self.end_flush(is_remote)
    }

    /// Whether a ring or stream has nothing to complete, and no lock that `lock_all` has put off.
    #[inline(always)]
    fn is_idle(self, link: &Link) -> bool {
        (!self.0.targets.mode.is(Mode::LockEach) || link.access.is(Access::Shared))
            && link.outbox.as_ref().is_some_and(|outbox| outbox.is_wholly_settled())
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

    /// `MPI_Win_lock` with no assertion. If this returns false, the ordinary call must follow, since it may have to end
    /// an attempt under a lease that was revoked.
    #[inline(always)]
    pub fn lock(self, rank: u32, kind: LockKind) -> bool {
        let targets = &self.0.targets;
        let is_ready = |link: &&Link| link.access.is(Access::Closed) && link.may_be_locked.load(Acquire);
        let Some(link) = targets.links.get(rank).filter(is_ready).filter(|_| self.may_lock()) else { return false };
        if kind == LockKind::Exclusive {
            return self.take(link, LockKind::Exclusive);
        }
        match targets.lease.try_lock(targets.origin.state(), rank) {
            Attempt::Held => {
                link.show_locked(LockKind::Shared, Access::Leased);
                true
            }
            Attempt::Refused => {
                link.access.set(Access::BackingOut);
                false
            }
            Attempt::NotMade => targets.lease.count(&link.ordinary_locks) && self.take(link, LockKind::Shared),
        }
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
    fn take(self, link: &Link, kind: LockKind) -> bool {
        let Some(state) = lock_words(link) else { return false };
        let needs_claim = kind == LockKind::Shared && self.0.targets.origin.is_threaded;
        if needs_claim && !link.access.claim() {
            return false;
        }
        let Ok(is_taken) = kind.try_take(state);
        if is_taken {
            link.show_locked(kind, Access::of(kind));
        } else if needs_claim {
            link.access.replace(Access::Locking, Access::Closed);
        }
        is_taken
    }

    /// `MPI_Win_unlock`. If this returns false, the ordinary call must follow, since a lock under a lease may have ended
    /// already.
    #[inline(always)]
    pub fn unlock(self, rank: u32) -> bool {
        let Some(link) = self.0.targets.links.get(rank) else { return false };
        let kind = match () {
            () if !self.0.targets.mode.is(Mode::Closed) || self.0.locks.pending.any() => return false,
            () if !link.needs_no_flush(|| self.is_idle(link)) => return false,
            () if link.access.is(Access::Exclusive) => LockKind::Exclusive,
            () if link.access.is(Access::Shared) => LockKind::Shared,
            () => return link.access.is(Access::Leased) && self.unlock_leased(link),
        };
        let Some(state) = lock_words(link) else { return false };
        link.show_closed();
        let Ok(()) = kind.release(state);
        true
    }

    #[inline(always)]
    fn unlock_leased(self, link: &Link) -> bool {
        let slot = self.0.targets.origin.state().lease_slot(link.rank);
        let is_adopted = slot.leave();
        if !is_adopted {
            link.show_closed();
            slot.free();
        }
        !is_adopted
    }

    /// `MPI_Win_lock_all` with no assertion.
    #[inline(always)]
    pub fn lock_all(self) -> bool {
        let targets = &self.0.targets;
        let is_held =
            targets.maybe_locked.is_empty() && self.may_lock() && targets.lease.try_lock_all(targets.origin.state());
        if is_held {
            targets.mode.set(Mode::LockAllLeased);
        }
        is_held
    }

    /// `MPI_Win_unlock_all`.
    #[inline(always)]
    pub fn unlock_all(self) -> bool {
        let targets = &self.0.targets;
        let is_done = targets.mode.is(Mode::LockAllLeased)
            && !targets.is_any_touched.load(Acquire)
            && !self.0.locks.pending.any();
        if is_done {
            targets.mode.set(Mode::Closed);
            targets.origin.state().note_lock_all(false);
        }
        is_done
    }
}

/// Returns the target's state region, if this CPU takes its window lock there.
#[inline(always)]
fn lock_words(link: &Link) -> Option<&State> {
    link.state.as_ref().filter(|_| link.has_fast_lock)
}
