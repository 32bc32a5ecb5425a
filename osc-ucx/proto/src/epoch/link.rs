//! A link is what a window keeps for one target: its route, and the epoch towards it.

use super::early::Early;
use super::state::{Access, AtomicState};
use crate::channel::{Level, Outbox};
use crate::memory::Area;
use crate::protocol::{Epoch, Protocol};
use crate::regions::RecentMapping;
use crate::route::{self, LockWords, Mark, Origin, Route, Shortcut};
use crate::step::{Cause, Step};
use crate::sync::{LockKind, State, StatusBits};
use crate::{Operation, Result};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed};

mod quick_flush {
    pub const ALWAYS: u8 = 0;
    pub const BY_OUTBOX: u8 = 1;
    pub const NEVER: u8 = 2;
}

/// These flags share a byte, so that one look finds that a link has none of them.
#[derive(Default)]
pub(super) struct Extras(AtomicU8);

impl Extras {
    /// An operation has been kept in `early` during this epoch.
    pub const EARLY: u8 = 1;
    /// Some operation has gone to a GPU's queue or stream. This flag stays.
    pub const DEVICE: u8 = 2;

    #[inline(always)]
    pub fn has(&self, flags: u8) -> bool {
        self.0.load(Relaxed) & flags != 0
    }

    pub fn insert(&self, flag: u8) {
        self.0.fetch_or(flag, Relaxed);
    }

    pub fn remove(&self, flag: u8) {
        self.0.fetch_and(!flag, Relaxed);
    }
}

/// A link is aligned, so that threads which only read it share no cache line with anything that changes.
#[repr(C, align(64))]
pub(crate) struct Link {
    pub unit: u64,
    pub access: AtomicState<Access>,
    /// The fast path may take the window lock.
    pub has_fast_lock: bool,
    /// This says how the fast path can tell that a flush has nothing to do. The first work for a GPU ends that.
    quick_flush: AtomicU8,
    /// A flush must look beyond the route: at operations that are kept for the post, or at the GPU.
    pub(super) extras: Extras,
    /// The link is on the window's list of targets that may be locked.
    pub may_be_locked: AtomicBool,
    pub rank: u32,
    /// These are the target's memory and state region, if this CPU uses both directly. Otherwise they are empty and
    /// None.
    pub memory: Area,
    pub state: Option<State>,
    /// On a dynamic window, the fast path uses the last mapped region in place of `memory`.
    recent: Option<Arc<RecentMapping>>,
    /// This is the route's outbox, if a settled outbox means that a flush has nothing to do.
    pub outbox: Option<Arc<Outbox<dyn Send>>>,
    /// These bits show this rank's epoch towards the target to other ranks' stall reports.
    pub status: StatusBits,
    /// This counts the shared locks of the target since the rank last thought of a lease.
    pub ordinary_locks: AtomicU64,
    pub size: u64,
    pub route: Box<dyn Route>,
    /// The target has this many notification counters. The number is zero until the route has opened them.
    pub counters: AtomicU32,
    /// The link is on the window's list for `MPI_Win_flush_all`.
    pub(super) is_touched: AtomicBool,
    /// The program has locked the target inside `MPI_Win_lock_all`.
    pub(super) has_inner_lock: AtomicBool,
    /// This is the last ticket that was noted as owed to the next unlock.
    pub(super) last_owed: AtomicU64,
    /// This counts the target's posts that this rank has used, modulo two.
    pub(super) posts: AtomicU64,
    pub(super) early: Mutex<Early>,
}

impl Link {
    pub(super) fn connect(origin: &Origin, rank: u32) -> Result<Self> {
        let part = origin.platform.part(rank);
        let route = route::connect(origin, rank)?;
        let Shortcut { direct, recent, outbox, is_immediate } = route.shortcut();
        let (memory, state) = direct.unzip();

        Ok(Self {
            unit: part.unit,
            access: AtomicState::default(),
            has_fast_lock: state.is_some() && matches!(route.lock_words(), LockWords::Cpu(_)),
            quick_flush: if is_immediate { quick_flush::ALWAYS } else { quick_flush::BY_OUTBOX }.into(),
            extras: Extras::default(),
            may_be_locked: AtomicBool::new(false),
            rank,
            recent,
            memory: memory.unwrap_or_default(),
            state,
            outbox,
            status: StatusBits::new(origin.state(), origin.inbox.ranks, rank, origin.is_threaded),
            ordinary_locks: AtomicU64::new(0),
            size: part.size,
            route,
            counters: AtomicU32::new(0),
            is_touched: AtomicBool::new(false),
            has_inner_lock: AtomicBool::new(false),
            last_owed: AtomicU64::new(0),
            posts: AtomicU64::new(0),
            early: Mutex::default(),
        })
    }

    /// Returns whether every lock and operation is complete when its call returns.
    #[inline(always)]
    pub fn is_immediate(&self) -> bool {
        self.quick_flush.load(Relaxed) == quick_flush::ALWAYS
    }

    /// Returns whether a flush has nothing to do. `is_outbox_idle` is asked where that depends on the outbox alone.
    #[inline(always)]
    pub fn needs_no_flush(&self, is_outbox_idle: impl FnOnce() -> bool) -> bool {
        let way = self.quick_flush.load(Relaxed);
        way == quick_flush::ALWAYS || way == quick_flush::BY_OUTBOX && is_outbox_idle()
    }

    #[inline(always)]
    pub fn uses_device(&self) -> bool {
        self.extras.has(Extras::DEVICE)
    }

    /// Turns off the shortcuts that know nothing of a GPU's work.
    #[cold]
    pub(super) fn note_device(&self) {
        if self.quick_flush.load(Relaxed) != quick_flush::NEVER || !self.uses_device() {
            self.quick_flush.store(quick_flush::NEVER, Relaxed);
            self.extras.insert(Extras::DEVICE);
        }
    }

    /// Hands an operation to the route, and counts it. Every operation that leaves the fast paths passes here, once.
    #[inline(always)]
    pub fn issue<'a>(&'a self, origin: &'a Origin, operation: &'a Operation, epoch: Epoch) -> Step<'a> {
        if operation.counter.is_some() && self.uses_device() {
            return self.issue_behind_jobs(origin, operation, epoch);
        }
        self.issue_now(origin, operation, epoch)
    }

    /// A notification also stands for the earlier operations, of which the route may not know.
    #[cold]
    fn issue_behind_jobs<'a>(&'a self, origin: &'a Origin, operation: &'a Operation, epoch: Epoch) -> Step<'a> {
        Step::later(async move {
            origin.finish_jobs().await?;
            self.issue_now(origin, operation, epoch).await
        })
    }

    #[inline(always)]
    fn issue_now<'a>(&'a self, origin: &'a Origin, operation: &'a Operation, epoch: Epoch) -> Step<'a> {
        if operation.range.is_empty() {
            return operation.counter.map_or(Step::done(()), |counter| self.route.notify(origin, counter));
        }
        self.route.issue(origin, operation, epoch).map(|protocol| {
            if protocol == Protocol::DeviceQueue {
                self.note_device();
            }
            origin.count(protocol, operation.range.len());
        })
    }

    /// Opens the epoch of `MPI_Win_lock`, once its lock is held.
    #[inline(always)]
    pub fn show_locked(&self, kind: LockKind, access: Access) {
        self.status.show_lock(kind);
        self.access.set(access);
    }

    /// Ends the epoch of `MPI_Win_lock`, apart from the lock itself.
    #[inline(always)]
    pub fn show_closed(&self) {
        self.status.show_unlock();
        self.access.set(Access::Closed);
    }

    /// Marks the operations so far. It gives None if there is nothing to wait for and nothing to report.
    #[inline]
    pub(super) fn mark(&self, origin: &Origin, level: Level) -> Result<Option<Mark>> {
        origin.run(self.route.mark(origin, level))
    }

    #[inline(always)]
    pub(super) fn has_reached(&self, origin: &Origin, mark: &mut Mark) -> Result<bool> {
        match self.route.poll(origin, mark) {
            Step::Done(Ok(has_reached)) => Ok(has_reached),
            step => origin.run(step),
        }
    }

    /// Marks the operations so far, and waits for them. The usual steps are read in place, here and above, because the
    /// CPU would stall on moving one that has just been written.
    #[inline]
    pub(super) fn flush(&self, origin: &Origin, level: Level) -> Result<()> {
        match self.route.mark(origin, level) {
            Step::Done(Ok(None)) => Ok(()),

            Step::Done(Ok(Some(ref mut mark))) => self.reach(origin, mark),
            step => self.await_mark(origin, origin.run(step)),
        }
    }

    /// Waits for the marked operations, and reports what the target could not do.
    #[inline]
    pub(super) fn await_mark(&self, origin: &Origin, mark: Result<Option<Mark>>) -> Result<()> {
        mark?.map_or(Ok(()), |mut mark| self.reach(origin, &mut mark))
    }

    fn reach(&self, origin: &Origin, mark: &mut Mark) -> Result<()> {
        origin.try_wait(Cause::Completion, Some(self.rank), || self.has_reached(origin, mark))?;
        self.route.take_error()
    }

    /// The offset in the target's part of a direct `address`. A dynamic window has no stripes, and gets the address.
    #[inline(always)]
    pub fn offset_of(&self, address: *mut u8) -> u64 {
        address as u64 - self.memory.address()
    }

    /// Returns the address of `bytes` at `displacement`, if the target is mapped and they lie inside it. `bytes` must
    /// not be zero.
    #[inline(always)]
    pub fn direct_address(&self, displacement: i64, bytes: usize) -> Option<*mut u8> {
        let offset = (displacement as u64).checked_mul(self.unit)?;
        self.memory.block(offset, bytes).or_else(|| self.recent.as_ref()?.block(displacement as u64, bytes))
    }
}
