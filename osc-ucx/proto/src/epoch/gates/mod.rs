//! Gates let `MPI_Win_lock_all` exclude all writers without locking each rank. A *writer* wants an exclusive lock, and
//! a *reader* here is a rank in `MPI_Win_lock_all`.
//!
//! A window is in one of two phases. In the *readers' phase*, every rank's lock holds a *guard*: one permanent shared
//! lock, which keeps writers out on behalf of all readers. In the *writers' phase* there are no readers, and a writer
//! may take the guard out of the lock that it wants. Shared locks on single ranks pass no gate.
//!
//! The ranks form groups of about the square root of their number, within a host where they can. A reader
//! passes the readers' gate at its group's *leader*. A writer that meets a guard passes the writers' gate at rank 0.
//!
//! Only one side's gates are open at a time. A rank that finds its gate shut tries to [`switch`] the phase.
//!
//! A rank that takes many shared locks in the readers' phase gets a [`lease`], with which they need no other rank.

mod eviction;
mod gate;
mod lease;
mod pace;
mod switch;
mod writer;

use super::targets::Targets;
use crate::statistics::Statistic;
use crate::transport::Cause;
use crate::{Error, Result};
use gate::{Gate, Side};
use switch::Entry;

pub(crate) use lease::{Attempt, Lease};
pub(super) use lease::{leave_slot, renew};
pub(super) use writer::{Writer, leave_as_writer};

/// Returns once no rank holds an exclusive lock. No rank gets one until the caller has called [`leave_as_reader`].
#[inline]
pub(super) fn enter_as_reader(targets: &Targets) -> Result<()> {
    match Entry::arrive(own_readers_gate(targets)?)? {
        None => Ok(()),
        Some(entry) => await_readers_phase(targets, entry).map_err(Error::fatal),
    }
}

#[inline]
pub(super) fn leave_as_reader(targets: &Targets) -> Result<()> {
    own_readers_gate(targets)?.leave()
}

#[inline]
fn own_readers_gate(targets: &Targets) -> Result<Gate<'_>> {
    Gate::at(targets, Side::Readers, targets.lock_groups.leader_of(targets.origin.rank()))
}

#[cold]
fn await_readers_phase(targets: &Targets, mut entry: Entry<'_>) -> Result<()> {
    Statistic::LockWaits.add(1);
    targets.origin.try_wait(Cause::Lock, None, || entry.has_passed())
}
