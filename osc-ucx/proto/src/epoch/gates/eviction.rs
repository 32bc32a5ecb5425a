//! A switch to the writers' phase ends each [lease](super::lease), without help from the rank that has it.
//!
//! The switch waits for that rank's `MPI_Win_lock_all`. It must not wait for a lock on one target, whose holder may in
//! turn wait for a writer of another. So it *adopts* such a lock: it adds an ordinary reader to the target's lock, and
//! tells the holder to take that reader out at its unlock.

use crate::Result;
use crate::epoch::targets::Targets;
use crate::memory::Atomic;
use crate::route::LockWords;
use crate::statistics::Statistic;
use crate::sync::word::slot::ADOPTED;
use crate::sync::word::{HOLDS_ALL, LEASE, LOCK};
use crate::sync::{LeaseSlot, READER};

fn words_of(targets: &Targets, rank: u32) -> Result<LockWords<'_>> {
    Ok(targets.link(rank)?.route.lock_words())
}

/// Revokes the lease of `holder`, and adopts its locks on single targets. The readers' gates must be shut.
pub(super) fn revoke(targets: &Targets, holder: u32) -> Result<()> {
    words_of(targets, holder)?.publish(&targets.origin, LEASE, 0)?;
    LeaseSlot::all_words().try_for_each(|slot| adopt(targets, holder, slot))
}

fn adopt(targets: &Targets, holder: u32, slot: usize) -> Result<()> {
    let (origin, words) = (&targets.origin, words_of(targets, holder)?);
    let lock = words.peek(origin, slot)?;
    let Some(target) = LeaseSlot::target_in(lock) else { return Ok(()) };
    // An earlier switch may have adopted the lock already.
    if words.load(origin, slot + ADOPTED)? != 0 {
        return Ok(());
    }
    words_of(targets, target)?.change(origin, LOCK, Atomic::Add, READER)?;
    words.publish(origin, slot + ADOPTED, lock)?;
    Statistic::AdoptedLocks.add(1);
    // A holder that has left meanwhile may have missed the adoption.
    if words.peek(origin, slot)? != lock { release_adopted(targets, holder, slot) } else { Ok(()) }
}

/// Takes the reader out that was added for a slot of `holder`. If the holder and a switch both try, only one finds it.
pub(super) fn release_adopted(targets: &Targets, holder: u32, slot: usize) -> Result<()> {
    let adopted = words_of(targets, holder)?.change(&targets.origin, slot + ADOPTED, Atomic::Swap, 0)?;
    let Some(target) = LeaseSlot::target_in(adopted) else { return Ok(()) };
    words_of(targets, target)?.post_add(&targets.origin, LOCK, READER.wrapping_neg())
}

/// Takes a rank whose lease is revoked off its leader's list. Returns false while it is in `MPI_Win_lock_all`.
pub(super) fn try_unlist(targets: &Targets, holder: u32) -> Result<bool> {
    if words_of(targets, holder)?.peek(&targets.origin, HOLDS_ALL)? != 0 {
        return Ok(false);
    }
    let (word, bit) = targets.lock_groups.leased_bit(holder);
    words_of(targets, targets.lock_groups.leader_of(holder))?.change(&targets.origin, word, Atomic::And, !bit)?;
    Statistic::Evictions.add(1);
    Ok(true)
}
