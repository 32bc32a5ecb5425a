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
            .is_some_and(|link| (link.is_immediate || self.is_idle(link)) && link.access.is_open(&self.0.targets.mode))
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
        !self.0.targets.is_any_touched.load(Acquire) && self.end_flush(is_remote)
    }

    #[inline(always)]
    fn end_flush(self, is_remote: bool) -> bool {
        let is_done = self.0.targets.passive_epochs.load(Relaxed) != 0 && self.tick();
        if is_done && is_remote {
            fence(SeqCst);
        }
        is_done
    }

    /// `MPI_Win_lock` with no assertion.
    #[inline(always)]
    pub fn lock(self, rank: u32, kind: LockKind) -> bool {
        let Some((link, state)) = self.lockable(rank) else { return false };
        let is_allowed = self.0.targets.mode.is(Mode::Closed)
            && link.access.is(Access::Closed)
            && !self.0.locks.are_forbidden.load(Relaxed);
        let is_taken =
            is_allowed && !self.0.locks.pending.any() && self.tick() && kind.try_take(state).is_ok_and(|taken| taken);
        if is_taken {
            link.access.set(Access::of(kind));
            link.status.show_lock(kind, false);
            self.0.targets.passive_epochs.store(self.0.targets.passive_epochs.load(Relaxed) + 1, Relaxed);
        }
        is_taken
    }

    /// `MPI_Win_unlock`.
    #[inline(always)]
    pub fn unlock(self, rank: u32) -> bool {
        let Some((link, state)) = self.lockable(rank) else { return false };
        let Ok(()) = match () {
            () if !self.0.targets.mode.is(Mode::Closed) || self.0.locks.pending.any() => return false,
            () if !link.is_immediate && !self.is_idle(link) => return false,
            () if link.access.is(Access::Exclusive) => LockKind::Exclusive.release(state),
            () if link.access.is(Access::Shared) => LockKind::Shared.release(state),
            () => return false,
        };
        link.access.set(Access::Closed);
        link.status.show_unlock(false);
        self.0.targets.passive_epochs.store(self.0.targets.passive_epochs.load(Relaxed) - 1, Relaxed);
        true
    }
}
