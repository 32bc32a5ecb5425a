//! This module finds out whether any passive-target epoch is open.
//!
//! A count of the open epochs would be a word that all threads write. So the window lists each target at its first
//! `MPI_Win_lock`, and looks through that list when it needs to know.

use super::link::Link;
use super::state::Access;
use super::targets::Targets;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};

/// These are the targets that `MPI_Win_lock` may have locked.
#[derive(Default)]
pub(crate) struct MaybeLocked {
    ranks: Mutex<Vec<u32>>,
    is_any_listed: AtomicBool,
    /// The last search found this target locked, so the next one looks there first.
    last_found: AtomicU32,
}

impl MaybeLocked {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        !self.is_any_listed.load(Relaxed)
    }

    /// Lists a target. Call it before the target is locked.
    #[inline]
    pub(super) fn list(&self, link: &Link) {
        if !link.may_be_locked.load(Acquire) {
            let mut ranks = self.ranks.lock();
            self.is_any_listed.store(true, Relaxed);
            if !link.may_be_locked.swap(true, Release) {
                ranks.push(link.rank);
            }
        }
    }
}

impl Targets {
    /// Returns true if a passive epoch is open and no search is needed to see that.
    #[inline(always)]
    pub fn is_known_as_passive(&self) -> bool {
        self.is_in_lock_all()
            || self.links.get(self.maybe_locked.last_found.load(Relaxed)).is_some_and(|link| self.is_locked(link))
    }

    /// Returns whether a passive epoch is open. Other threads may lock and unlock meanwhile.
    pub(super) fn is_passive(&self) -> bool {
        if self.is_known_as_passive() {
            return true;
        }
        if !self.origin.is_threaded {
            self.unlist_unlocked();
        }
        let ranks = self.maybe_locked.ranks.lock();
        let found = self.links_to(&ranks).find(|link| self.is_locked(link));
        found.inspect(|link| self.maybe_locked.last_found.store(link.rank, Relaxed)).is_some()
    }

    /// Drops the targets that are not locked from the list, and returns how many are left. A lock that another thread
    /// begins meanwhile may be missed, so this is for calls that MPI does not allow beside a lock.
    #[inline(never)]
    pub(super) fn unlist_unlocked(&self) -> usize {
        let mut ranks = self.maybe_locked.ranks.lock();
        ranks.retain(|&rank| {
            self.links.get(rank).is_some_and(|link| {
                let stays = !link.access.is(Access::Closed);
                link.may_be_locked.store(stays, Relaxed);
                stays
            })
        });
        self.maybe_locked.is_any_listed.store(!ranks.is_empty(), Relaxed);
        ranks.len()
    }

    /// Returns the targets that `MPI_Win_lock` has locked. The same limit holds as for [`Self::unlist_unlocked`].
    pub(super) fn locked_ranks(&self) -> Vec<u32> {
        self.unlist_unlocked();
        self.maybe_locked.ranks.lock().clone()
    }
}
