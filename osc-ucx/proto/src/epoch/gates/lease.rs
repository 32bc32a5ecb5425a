//! A *lease* lets a rank take shared locks by writing only its own state region.
//!
//! In the readers' phase every lock holds its guard, so no writer gets a lock before the phase has changed. A rank
//! with a lease is listed at its leader, and a switch to the writers' phase [evicts](super::eviction) it first.

use super::eviction::release_adopted;
use super::gate::Side;
use super::{own_readers_gate, switch};
use crate::epoch::targets::Targets;
use crate::memory::Atomic;
use crate::route::Origin;
use crate::statistics::Statistic;
use crate::sync::word::LEASE;
use crate::sync::{LeaseSlot, State};
use crate::{Error, Result, Tuning};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::*};

const NO_LEASE: u64 = 0;

/// A window keeps this rank's lease here, and decides when to seek one.
pub(crate) struct Lease {
    /// This is the number of the lease, until the rank notices that it is revoked.
    number: AtomicU64,
    /// The rank seeks a lease after this many ordinary shared locks of one target, or calls of `MPI_Win_lock_all`.
    interval: AtomicU64,
    /// This counts those calls. Each link counts its own locks, so that threads share no counter.
    pub ordinary_lock_alls: AtomicU64,
    /// The one thread that seeks a lease holds this.
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    last_number: u64,
    granted_at: u64,
    /// When the rank last found its gate shut, the gate had opened or shut this often.
    shut_gate: Option<u64>,
}

/// This is the outcome of a try to take one shared lock under the lease.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Attempt {
    Held,
    /// There is no lease, or the target's slot is in use. Nothing has changed.
    NotMade,
    /// The lease is revoked. A writer may have seen the slot, so the caller must call [`leave_slot`].
    Refused,
}

impl Lease {
    pub fn new(origin: &Origin) -> Self {
        let interval = if origin.plan.allows_leases() { first_interval(origin) } else { u64::MAX };
        Self {
            number: NO_LEASE.into(),
            interval: interval.into(),
            ordinary_lock_alls: 0.into(),
            history: Mutex::default(),
        }
    }

    #[inline(always)]
    fn number(&self) -> Option<u64> {
        Some(self.number.load(Acquire)).filter(|&number| number != NO_LEASE)
    }

    #[inline(always)]
    pub fn try_lock(&self, own: &State, target: u32) -> Attempt {
        match self.number().filter(|_| own.lease_slot(target).occupy(target)) {
            Some(number) if own.has_lease(number) => Attempt::Held,
            Some(_) => Attempt::Refused,
            None => Attempt::NotMade,
        }
    }

    /// Begins `MPI_Win_lock_all` if the rank has a lease, and returns whether it has.
    #[inline(always)]
    pub fn try_lock_all(&self, own: &State) -> bool {
        let Some(number) = self.number() else { return false };
        own.note_lock_all(true);
        let is_held = own.has_lease(number);
        if !is_held {
            own.note_lock_all(false);
        }
        is_held
    }

    /// Counts one more of `ordinary_locks`. Returns false, and does so until [`renew`] is called, once it is time to
    /// seek a lease.
    #[inline(always)]
    pub fn count(&self, ordinary_locks: &AtomicU64) -> bool {
        let count = ordinary_locks.load(Relaxed);
        let is_early = count < self.interval.load(Relaxed);
        if is_early {
            ordinary_locks.store(count + 1, Relaxed);
        }
        is_early
    }
}

/// One rank evicts all others in turn, so in a larger window a lease must promise more before it pays.
fn first_interval(origin: &Origin) -> u64 {
    Tuning::LOCKS_BEFORE_LEASE.max(origin.inbox.ranks.into())
}

/// Forgets a lease that is revoked, or seeks one if that is due. Call it before a shared lock, with the counter of that
/// lock's kind. It waits for no holder of a lock.
#[inline]
pub(in crate::epoch) fn renew(targets: &Targets, ordinary_locks: &AtomicU64) -> Result<()> {
    let lease = &targets.lease;
    match lease.number() {
        Some(number) if targets.origin.state().has_lease(number) => {}
        None if lease.count(ordinary_locks) => return Ok(()),
        _ => review(targets)?,
    }
    ordinary_locks.store(0, Relaxed);
    Ok(())
}

#[cold]
fn review(targets: &Targets) -> Result<()> {
    let (lease, origin) = (&targets.lease, &targets.origin);
    let Some(mut history) = lease.history.try_lock() else { return Ok(()) };
    let has_paid = match lease.number() {
        // Another thread has just got it.
        Some(number) if origin.state().has_lease(number) => return Ok(()),
        Some(_) => {
            lease.number.store(NO_LEASE, Relaxed);
            origin.wire().now() - history.granted_at >= Tuning::LONG_LEASE_NS_PER_RANK * u64::from(targets.ranks())
        }
        None if seek(targets, &mut history)? => return Ok(()),
        None => false,
    };
    // Each failure doubles the interval, so that a window with many writers soon stops trying.
    let interval = if has_paid { first_interval(origin) } else { lease.interval.load(Relaxed).saturating_mul(2) };
    lease.interval.store(interval, Relaxed);
    Ok(())
}

/// Tries once to get a lease, and returns whether it has.
///
/// The rank does not arrive at its gate, since it would have to wait there if the gate were shut. It looks at the gate
/// before and after it lists itself. If the gate has stayed open, every later switch finds the rank in the list.
fn seek(targets: &Targets, history: &mut History) -> Result<bool> {
    let origin = &targets.origin;
    // A writer must be able to evict this rank while it computes.
    if origin.plan.locks_may_need_cpu() {
        if !origin.worklist().has_thread.load(Relaxed) {
            return Ok(false);
        }
        origin.platform.keep_progress_thread();
    }
    let gate = own_readers_gate(targets)?;
    let mut changes = gate.changes()?;
    // A program often fills its window under exclusive locks, and then only reads it. Nobody else would end that phase.
    if !Side::Readers.is_open_after(changes) && history.shut_gate.replace(changes) == Some(changes) {
        switch::try_for_readers(targets, changes).map_err(Error::fatal)?;
        changes = gate.changes()?;
    }
    if !Side::Readers.is_open_after(changes) {
        return Ok(false);
    }
    // Each try has a number of its own, so that no thread takes this one for a lease that was granted earlier.
    history.last_number += 1;
    targets.link(origin.rank())?.route.lock_words().publish(origin, LEASE, history.last_number)?;
    let (word, bit) = targets.lock_groups.leased_bit(origin.rank());
    gate.words.change(origin, word, Atomic::Or, bit)?;
    if gate.changes()? != changes {
        return Ok(false);
    }
    history.granted_at = origin.wire().now();
    targets.has_met_guard.store(false, Relaxed);
    targets.lease.number.store(history.last_number, Release);
    Statistic::Leases.add(1);
    Ok(true)
}

/// Ends a lock on `target` that was held or refused under the lease. Its operations must be complete.
pub(in crate::epoch) fn leave_slot(targets: &Targets, target: u32) -> Result<()> {
    let slot = targets.origin.state().lease_slot(target);
    if slot.leave() {
        release_adopted(targets, targets.origin.rank(), LeaseSlot::word_for(target)).map_err(Error::fatal)?;
    }
    slot.free();
    Ok(())
}
