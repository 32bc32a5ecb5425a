//! The words in which a rank with a lease notes its shared locks, in its own state region.
//!
//! The rank writes its lock and then reads `LEASE`. A writer clears `LEASE` and then reads the locks. So either the
//! rank sees that its lease is gone, or the writer sees the lock.

use super::State;
use super::word::{GROUP, HOLDS_ALL, LEASE, SLOTS, slot};
use crate::memory::AtomicU64;
use std::sync::atomic::Ordering::*;

const FREE: u64 = 0;
/// The slot's lock has ended, but no other thread may use the slot yet.
const LEAVING: u64 = u64::MAX;

/// A slot holds one shared lock. Only the owner's CPUs write its first word.
#[derive(Clone, Copy)]
pub(crate) struct LeaseSlot<'a> {
    lock: &'a AtomicU64,
    adopted: &'a AtomicU64,
}

impl LeaseSlot<'_> {
    /// Returns the first word of each slot.
    pub fn all_words() -> impl Iterator<Item = usize> {
        SLOTS.step_by(GROUP)
    }

    /// Returns the first word of the slot for a lock on `target`.
    #[inline(always)]
    pub fn word_for(target: u32) -> usize {
        SLOTS.start + target as usize % slot::COUNT * GROUP
    }

    /// Returns the target that a value of either word of a slot names.
    pub fn target_in(value: u64) -> Option<u32> {
        u32::try_from(value).ok()?.checked_sub(1)
    }

    /// Notes a lock on `target`. Returns false if the slot is in use.
    #[inline(always)]
    pub fn occupy(self, target: u32) -> bool {
        self.lock.compare_exchange(FREE, u64::from(target) + 1, SeqCst, Relaxed).is_ok()
    }

    /// Ends the slot's lock, after all earlier loads and stores. Returns whether a writer may have adopted a lock of
    /// this slot, which the caller must then release before it calls [`Self::free`].
    #[inline(always)]
    pub fn leave(self) -> bool {
        self.lock.swap(LEAVING, SeqCst);
        self.adopted.load(SeqCst) != 0
    }

    /// Lets another lock use the slot. Were that possible earlier, the caller might release that lock's adoption.
    #[inline(always)]
    pub fn free(self) {
        self.lock.store(FREE, Release);
    }
}

impl State {
    /// Returns whether the owner's lease of this number has not been revoked.
    #[inline(always)]
    pub(crate) fn has_lease(&self, number: u64) -> bool {
        self.word(LEASE).load(SeqCst) == number
    }

    #[inline(always)]
    pub(crate) fn lease_slot(&self, target: u32) -> LeaseSlot<'_> {
        let first = LeaseSlot::word_for(target);
        LeaseSlot { lock: self.word(first), adopted: self.word(first + slot::ADOPTED) }
    }

    /// Begins or ends `MPI_Win_lock_all` under a lease. No load or store passes this.
    #[inline(always)]
    pub(crate) fn note_lock_all(&self, is_held: bool) {
        self.word(HOLDS_ALL).swap(is_held.into(), SeqCst);
    }
}
