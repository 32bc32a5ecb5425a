//! This module has the passive-target epochs: lock, lock_all and their unlocks.

use super::gates::{self, Attempt, Writer};
use super::link::Link;
use super::lock_words::Claim;
use super::pending::PendingLocks;
use super::state::{Access, Mode};
use super::targets::{Targets, all};
use crate::channel::Level;
use crate::policy::LockedAtOnce;
use crate::statistics::Statistic;
use crate::sync::LockKind;
use crate::transport::Cause;
use crate::{Error, Habit, Result, error};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::*, fence};

/// A window keeps this state for its passive-target epochs.
pub(crate) struct Locks {
    pub are_forbidden: AtomicBool,
    are_eager: AtomicBool,
    pub pending: Arc<PendingLocks>,
    /// In a window without gates, the open `MPI_Win_lock_all` has locked these ranks.
    locked: Mutex<Vec<u32>>,
}

impl Locks {
    pub fn new(pending: Arc<PendingLocks>) -> Self {
        Self { are_forbidden: false.into(), are_eager: true.into(), pending, locked: Mutex::default() }
    }
}

/// `Passive` gives access to the lock calls of a window.
#[derive(Clone, Copy)]
pub struct Passive<'a> {
    pub(crate) targets: &'a Targets,
    pub(crate) locks: &'a Locks,
}

impl Passive<'_> {
    /// Applies the info keys `no_locks` and `osc_ucx_eager_locks`.
    pub fn configure(self, no_locks: bool, eager_locks: bool) {
        self.locks.are_forbidden.store(no_locks, Relaxed);
        self.locks.are_eager.store(eager_locks, Relaxed);
    }

    #[inline]
    pub(super) fn sync(self) {
        self.targets.origin.tick();
        fence(SeqCst);
    }

    /// Implements `MPI_Win_lock`. `unchecked` stands for `MPI_MODE_NOCHECK`.
    #[inline]
    pub fn lock(self, rank: u32, kind: LockKind, unchecked: bool) -> Result<()> {
        if let Some(link) = self.targets.links.get(rank).filter(|link| link.access.is(Access::BackingOut)) {
            self.back_out(link)?;
        }
        self.prepare_to_lock()?;
        if let Err(error) = self.targets.check_no_group_epoch() {
            return self.lock_inside_lock_all(rank, kind, error);
        }
        let link = self.targets.link(rank)?;
        if kind == LockKind::Shared && !unchecked {
            gates::renew(self.targets, &link.ordinary_locks)?;
        }
        let is_free =
            if self.targets.origin.is_threaded { link.access.claim() } else { link.access.get() == Access::Closed };
        if !is_free {
            return Err(error!(Sync, "this process has locked the target already"));
        }
        self.targets.maybe_locked.list(link);
        self.targets.origin.tick();
        if unchecked {
            link.access.set(Access::Unchecked);
        } else {
            self.locks.pending.await_earlier(&self.targets.origin);
            if kind == LockKind::Exclusive || !self.lock_under_lease(link)? {
                self.acquire(link, kind)?;
            }
        }
        // All threads read the mode, so it is written only when it changes.
        if !self.targets.mode.is(Mode::Closed) {
            self.targets.mode.set(Mode::Closed);
        }
        Ok(())
    }

    /// Takes a shared lock if the rank has a lease and the target's slot is free, and returns whether it has.
    fn lock_under_lease(self, link: &Link) -> Result<bool> {
        let attempt = self.targets.lease.try_lock(self.targets.origin.state(), link.rank);
        match attempt {
            Attempt::Held => link.show_locked(LockKind::Shared, Access::Leased),
            Attempt::Refused => gates::leave_slot(self.targets, link.rank)?,
            Attempt::NotMade => {}
        }
        Ok(attempt == Attempt::Held)
    }

    /// Ends an attempt of the fast path that was refused.
    #[cold]
    fn back_out(self, link: &Link) -> Result<()> {
        let is_ours = link.access.replace(Access::BackingOut, Access::Closed);
        if is_ours { gates::leave_slot(self.targets, link.rank) } else { Ok(()) }
    }

    /// Implements `MPI_Win_unlock`.
    #[inline]
    pub fn unlock(self, rank: u32) -> Result<()> {
        let is_locked = |link: &&Link| link.access.is_passive();
        let Some(link) =
            self.targets.links.get(rank).filter(is_locked).filter(|_| self.targets.mode.get() == Mode::Closed)
        else {
            self.targets.check_rank(rank)?;
            return match self.targets.links.get(rank).filter(|link| link.has_inner_lock.swap(false, Relaxed)) {
                Some(link) => self.targets.complete_at(link),
                None => Err(error!(Sync, "MPI_Win_lock has not locked the target")),
            };
        };
        self.locks.pending.await_others(&self.targets.origin, rank);
        self.locks.pending.await_owed(&self.targets.origin, rank..=rank);
        let is_inside_gate = link.access.is(Access::ExclusiveInsideGate);
        let mut outcome = if link.is_immediate() { self.release(link).map(drop) } else { self.unlock_each(&[rank]) };
        if is_inside_gate {
            outcome = outcome.and(gates::leave_as_writer(self.targets));
        }
        self.targets.origin.tick();
        outcome
    }

    /// Implements `MPI_Win_lock_all`.
    pub fn lock_all(self, unchecked: bool) -> Result<()> {
        self.prepare_to_lock()?;
        self.targets.check_no_access_epoch()?;
        self.targets.origin.tick();
        let mode = if unchecked { Mode::LockAllUnchecked } else { self.exclude_writers()? };
        self.targets.mode.set(mode);
        Ok(())
    }

    fn exclude_writers(self) -> Result<Mode> {
        let origin = &self.targets.origin;
        self.locks.pending.await_earlier(origin);
        if origin.plan.has_gates() {
            gates::renew(self.targets, &self.targets.lease.ordinary_lock_alls)?;
            if self.targets.lease.try_lock_all(origin.state()) {
                return Ok(Mode::LockAllLeased);
            }
            gates::enter_as_reader(self.targets)?;
            self.targets.has_met_guard.store(false, Relaxed);
            origin.state().show_lock_all(true);
            return Ok(Mode::LockAll);
        }
        let lock = |rank| self.lock_for_lock_all(self.targets.link(rank)?);
        let locked = match origin.plan.locked_at_once() {
            _ if self.locks.are_eager.load(Relaxed) => (0..self.targets.ranks()).try_for_each(lock),
            LockedAtOnce::All => (0..self.targets.ranks()).try_for_each(lock),
            LockedAtOnce::Neighbours => origin.platform.neighbours().iter().copied().try_for_each(lock),
            LockedAtOnce::Own => lock(origin.rank()),
        };
        locked.map(|()| Mode::LockEach).inspect_err(|_| drop(self.unlock_locked()))
    }

    /// Implements `MPI_Win_unlock_all`.
    pub fn unlock_all(self) -> Result<()> {
        let outcome = match self.targets.mode.get() {
            Mode::LockAll => {
                let outcome = self.complete_everything();
                self.targets.origin.state().show_lock_all(false);
                outcome.and(gates::leave_as_reader(self.targets))
            }
            Mode::LockAllLeased => {
                let outcome = self.complete_everything();
                self.targets.origin.state().note_lock_all(false);
                outcome
            }
            Mode::LockEach => self.unlock_locked(),
            Mode::LockAllUnchecked => self.complete_everything(),
            _ => return Err(error!(Sync, "no epoch of MPI_Win_lock_all is open")),
        };
        self.targets.mode.set(Mode::Closed);
        self.sync();
        outcome
    }

    fn complete_everything(self) -> Result<()> {
        self.locks.pending.await_earlier(&self.targets.origin);
        self.locks.pending.await_owed(&self.targets.origin, 0..=u32::MAX);
        self.targets.flush_touched(Level::Remote)
    }

    /// Tolerates a shared lock inside `MPI_Win_lock_all`, which gives all that the lock asks for. Any other lock inside
    /// an epoch of start or lock_all gets `error`.
    #[cold]
    fn lock_inside_lock_all(self, rank: u32, kind: LockKind, error: Error) -> Result<()> {
        if kind != LockKind::Shared || !self.targets.is_in_lock_all() {
            return Err(error);
        }
        self.targets.origin.tolerate(Habit::LockInsideLockAll, || error)?;
        let link = self.targets.link(rank)?;
        if self.targets.mode.is(Mode::LockEach) {
            self.lock_for_lock_all(link)?;
        }
        link.has_inner_lock.store(true, Relaxed);
        Ok(())
    }

    /// Ends the passive epochs that a program has left open.
    pub(super) fn unlock_everything(self) -> Result<()> {
        if self.targets.is_in_lock_all() {
            return self.unlock_all();
        }
        all(self.targets.locked_ranks(), |rank| self.unlock(rank))
    }

    /// Takes a target's shared lock for `MPI_Win_lock_all`, in a window without gates. It does nothing if the lock is
    /// held, and waits if another thread is taking it.
    #[inline]
    pub(crate) fn lock_for_lock_all(self, link: &Link) -> Result<()> {
        let is_ours = self.targets.origin.wait_for(Cause::Lock, Some(link.rank), || match link.access.get() {
            Access::Shared => Some(false),
            _ => link.access.claim().then_some(true),
        });
        if is_ours {
            self.acquire(link, LockKind::Shared)?;
            self.locks.locked.lock().push(link.rank);
        }
        Ok(())
    }

    fn unlock_locked(self) -> Result<()> {
        let first = self.locks.pending.await_all_but_one(&self.targets.origin);
        self.locks.pending.await_owed(&self.targets.origin, 0..=u32::MAX);
        let mut locked = self.locks.locked.lock();
        locked.retain(|&rank| Some(rank) != first);
        let outcome = first.map_or(Ok(()), |rank| self.unlock_each(&[rank])).and(self.unlock_each(&locked));
        locked.clear();
        outcome
    }

    /// Waits for an epoch that a stream has yet to end, and checks that locks are allowed.
    #[inline]
    fn prepare_to_lock(self) -> Result<()> {
        if self.targets.mode.is(Mode::ClosedOnStream) {
            self.targets.finish_stream_accesses()?;
        }
        if self.locks.are_forbidden.load(Relaxed) {
            self.targets
                .origin
                .tolerate(Habit::LockDespiteNoLocks, || error!(Sync, "the window has the info key no_locks=true"))
        } else {
            Ok(())
        }
    }

    #[inline]
    fn acquire(self, link: &Link, kind: LockKind) -> Result<()> {
        let origin = &self.targets.origin;
        let mut claim = link.route.lock_words().claim(kind);
        if let Some(ticket) = &claim.ticket {
            if self.may_put_off(kind) {
                self.targets.touch(link);
                self.locks.pending.note(origin, link.rank, ticket.clone());
                link.access.set(Access::of(kind));
                return Ok(());
            }
            ticket.pursue();
        }
        let granted = claim
            .poll(origin)
            .and_then(|is_held| if is_held { Ok(Access::of(kind)) } else { self.await_grant(link, kind, claim) });
        link.access.set(*granted.as_ref().unwrap_or(&Access::Closed));
        granted.map(|_| link.status.show_lock(kind))
    }

    /// Returns whether the lock is lazy: its request goes with the first operation's message. That rules out native
    /// operations, which would not wait behind the request.
    fn may_put_off(self, kind: LockKind) -> bool {
        let plan = &self.targets.origin.plan;
        !self.locks.are_eager.load(Relaxed) && !plan.is_native && (kind == LockKind::Shared || !plan.has_gates())
    }

    #[inline(never)]
    fn await_grant(self, link: &Link, kind: LockKind, mut claim: Claim<'_>) -> Result<Access> {
        let origin = &self.targets.origin;
        // Only the target knows whether a request by message has found the lock taken. So that wait is counted as one
        // for the target, and not for a lock.
        let cause = if claim.ticket.is_some() { Cause::Completion } else { Cause::Lock };
        let count_wait = |has_waited: bool| Statistic::LockWaits.add((has_waited && cause == Cause::Lock).into());
        if kind == LockKind::Shared || !origin.plan.has_gates() {
            count_wait(true);
            return origin.wait_for(cause, Some(link.rank), || {
                claim.poll(origin).map(|is| is.then(|| Access::of(kind))).transpose()
            });
        }
        let mut writer = Writer::new(self.targets, link, claim);
        let granted = origin.wait_for(cause, Some(link.rank), || writer.poll().transpose());
        count_wait(writer.has_waited);
        // An error here ends the job, because gates that this rank has shut or passed would keep all other ranks
        // waiting.
        granted.map_err(Error::fatal)
    }

    /// Completes the operations on each target and releases its lock.
    #[inline(never)]
    fn unlock_each(self, ranks: &[u32]) -> Result<()> {
        let targets = self.targets;
        let level = |link: &Link| {
            if link.access.get().lock().is_some() { link.route.level_before_unlock() } else { Some(Level::Remote) }
        };
        let mut on_their_way = SmallVec::<[u32; 8]>::new();
        let release = |link: &Link| self.release(link).map(|is_sent| on_their_way.extend(is_sent.then_some(link.rank)));
        let outcome = targets.flush_each(ranks, level, release);
        let outcome = outcome.and(all(targets.links_to(&on_their_way), |link| targets.flush_link(link, Level::Remote)));
        self.locks.pending.forget_granted();
        outcome
    }

    /// Releases the target's lock. Returns true if the release is still on its way, so that the caller must flush.
    #[inline]
    fn release(self, link: &Link) -> Result<bool> {
        if link.access.is(Access::Leased) {
            link.show_closed();
            return gates::leave_slot(self.targets, link.rank).map(|()| false);
        }
        let (words, kind) = (link.route.lock_words(), link.access.get().lock());
        let release = || match kind {
            Some(kind) => words.release(&self.targets.origin, kind),
            None => {
                fence(SeqCst);
                Ok(false)
            }
        };
        // The fast path claims no link for an exclusive lock, so such a link is closed while the lock is still held.
        // Any other is closed last, so that another thread's request stays behind this release.
        if link.has_fast_lock {
            link.show_closed();
            return release();
        }
        let outcome = release();
        link.show_closed();
        outcome
    }
}
