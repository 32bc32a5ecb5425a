//! The window: its parts, and the memory that is attached to it.

use super::counter_waits::CounterWaits;
use super::directory::Directory;
use crate::channel::Inbox;
use crate::epoch::{Active, Barrier, Barriers, Flushes, Groups, Locks, OnStream, Passive, PendingLocks, Targets};
use crate::format::Header;
use crate::memory::{Area, Backing};
use crate::platform::Platform;
use crate::policy::Plan;
use crate::regions::Publisher;
use crate::route::{Origin, tell_watchers};
use crate::step::{Cause, Step};
use crate::{Error, Habit, Result, Tuning, error};
use parking_lot::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

/// One process's side of a window. Ranks are the window's.
pub struct Window {
    pub(super) locks: Locks,
    groups: Groups,
    barriers: Barriers,
    announcing: Mutex<()>,
    /// Some once the window has counters.
    pub(super) directory: Mutex<Option<Box<Directory>>>,
    pub(super) counter_waits: CounterWaits,
    pub(super) targets: Targets,
}

impl Window {
    /// `is_threaded` says that calls may come from several threads at once. All windows of a process share `pending`.
    pub fn new(
        inbox: Arc<Inbox>,
        platform: Box<dyn Platform>,
        plan: Plan,
        is_threaded: bool,
        pending: Arc<PendingLocks>,
    ) -> Self {
        let targets = Targets::new(Origin {
            is_threaded,
            plan,
            inbox,
            platform,
            granularity: 0.into(),
            device_queue: OnceLock::new(),
        });
        Self {
            locks: Locks::new(pending),
            groups: Groups::default(),
            barriers: Barriers::default(),
            announcing: Mutex::default(),
            directory: Mutex::default(),
            counter_waits: CounterWaits::default(),
            targets,
        }
    }

    /// The caller's rank.
    pub fn rank(&self) -> u32 {
        self.targets.origin.rank()
    }

    /// How many ranks there are.
    pub fn ranks(&self) -> u32 {
        self.targets.ranks()
    }

    /// What all ranks have decided about it.
    pub fn plan(&self) -> &Plan {
        &self.targets.origin.plan
    }

    /// Makes accumulates on mapped targets hold the lock for whole multiples of `bytes`. 0 leaves the choice open.
    pub fn set_accumulate_granularity(&self, bytes: usize) {
        self.targets.origin.granularity.store(bytes.min(Tuning::LARGEST_GRANULARITY), Relaxed);
    }

    /// Lock and unlock.
    #[inline(always)]
    pub fn passive(&self) -> Passive<'_> {
        Passive { targets: &self.targets, locks: &self.locks }
    }

    /// Flushes and requests.
    #[inline(always)]
    pub fn flushes(&self) -> Flushes<'_> {
        Flushes(self.passive())
    }

    /// Post, start, complete and wait.
    #[inline(always)]
    pub fn active(&self) -> Active<'_> {
        Active { targets: &self.targets, groups: &self.groups }
    }

    /// The calls that a stream of a GPU carries out.
    pub fn on_stream(&self) -> OnStream<'_> {
        self.active().on_stream()
    }

    /// Fence and free.
    #[inline(always)]
    pub fn barrier(&self) -> Barrier<'_> {
        Barrier { active: self.active(), passive: self.passive(), counts: &self.barriers }
    }

    /// Lets a call go on that MPI forbids, or returns its error.
    pub fn tolerate(&self, habit: Habit, error: impl FnOnce() -> Error) -> Result<()> {
        self.targets.origin.tolerate(habit, error)
    }

    /// For calls with nothing to wait for: a rank that only polls must still serve its peers.
    #[inline(always)]
    pub fn tick(&self) {
        self.targets.origin.tick();
    }

    /// The handler for replies. Returns false for one that answers nothing.
    pub fn receive_reply(&self, header: Header, body: &[u8]) -> bool {
        let link = self.targets.links.get(header.source);
        link.is_some_and(|link| link.route.receive_reply(&self.targets.origin, header, body))
    }

    /// `MPI_Win_attach`, of the program's memory.
    pub fn attach(&self, area: Area) -> Result<()> {
        let (origin, base, bytes) = (&self.targets.origin, area.address(), area.bytes());
        let attached = &origin.inbox.exposure.attached;
        self.publishing(|publisher| {
            let end = base.checked_add(bytes).filter(|&end| end <= i64::MAX as u64);
            let end = end.ok_or_else(|| error!(Size, "{} bytes at {base:#x} are no valid region", bytes as i64))?;
            let overlap = attached.read().check_free(base, end).err();
            let may_overlap = overlap.is_some();
            overlap.map_or(Ok(()), |error| self.tolerate(Habit::OverlappingAttach, || error))?;
            origin.inbox.exposure.has_device_memory.fetch_or(area.backing() == Backing::Device, Relaxed);
            // Sharing a registration keeps a region whole, however often parts of it are attached again.
            let around = attached.read().registration_around(base..end);
            let current = around.filter(|old| old.area.backing() == area.backing() && origin.platform.is_current(old));
            // Registrations that no region keeps are dropped only here, with no lock held.
            let registration = current.map_or_else(|| origin.platform.register(area).map(Arc::new), Ok)?;
            let _replaced = attached.write().attach(base..end, &registration, may_overlap, publisher)?;
            if may_overlap { self.announce_loss() } else { Ok(()) }
        })
    }

    /// `MPI_Win_detach`.
    pub fn detach(&self, base: u64) -> Result<()> {
        let attached = &self.targets.origin.inbox.exposure.attached;
        let freed = self.publishing(|publisher| attached.write().detach(base, publisher))?;
        let (origin, announced) = (&self.targets.origin, self.announce_loss());
        // The program may free device memory only when no neighbour has it open.
        for registration in freed.into_iter().filter_map(Arc::into_inner) {
            origin.wait(Cause::Closes, None, || origin.platform.withdraw(&registration));
        }
        announced
    }

    /// A second thread waits, since the first may have taken its watchers and not told them yet.
    fn announce_loss(&self) -> Result<()> {
        let _alone = self.targets.origin.wait_for(Cause::RegionLog, None, || self.announcing.try_lock());
        self.targets.origin.run(Step::later(tell_watchers(&self.targets.origin)))
    }

    fn publishing<T>(&self, change: impl FnOnce(Publisher<'_>) -> Result<T>) -> Result<T> {
        let origin = &self.targets.origin;
        if !origin.plan.is_dynamic() {
            return Err(error!(Flavor, "the window is not dynamic"));
        }
        change(Publisher { state: origin.state(), allocate_log: &|words| origin.platform.allocate_log(words) })
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.targets.origin.device_queue.get().inspect(|queue| queue.abandon());
        // The worklist may keep the inbox a little longer, but registrations must not outlive the user's memory.
        drop(std::mem::take(&mut *self.targets.origin.inbox.exposure.attached.write()));
    }
}
