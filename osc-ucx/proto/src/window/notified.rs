//! Notified access: operations that add to a counter at their target, and the calls on a rank's own counters.

use super::Window;
use super::directory::Directory;
use crate::epoch::Link;
use crate::memory::{Registration, Stream};
use crate::step::Step;
use crate::sync::NotifyCounters;
use crate::transport::Cause;
use crate::{Error, Result, error};
use std::sync::atomic::Ordering::{Acquire, Release};

impl Window {
    /// `MPIX_Win_set_num_notify`. After an error, which all ranks get, the counters are as they were.
    /// Otherwise `forget_old` runs just before they go.
    pub fn set_counters(&self, count: i64, forget_old: impl FnOnce()) -> Result<()> {
        let (origin, barrier) = (&self.targets.origin, self.barrier());
        let layout = origin.counter_layout();
        let own = self.targets.check_no_access_epoch().and_then(|()| self.targets.finish_streams()).and_then(|()| {
            match u32::try_from(count) {
                Ok(0) => Ok(Registration::default()),
                Ok(count) => origin.platform.allocate_counters(count as usize * layout.stride()),
                Err(_) => Err(error!(Argument, "the number of counters is {count}")),
            }
        });
        // Every rank has ended its epochs by then, so nothing is on its way to the old counters.
        barrier.set_counters(own, |own| {
            forget_old();
            self.on_stream().forget_counters();
            let counters = (count != 0).then(|| NotifyCounters::new(own.area.words(), layout).into());
            *origin.inbox.exposure.counters.write() = counters;
            let directory = Directory::exchange(origin, own);
            let mut current = self.directory.lock();
            *current = Some(directory.into());
            self.targets.links.entries().for_each(|link| link.counters.store(0, Release));
        })
    }

    /// `MPIX_Win_get_num_notify`.
    pub fn counters_of(&self, rank: u32) -> Result<u32> {
        self.targets.check_rank(rank)?;
        let (directory, origin) = (self.directory.lock(), &self.targets.origin);
        let Some(directory) = directory.as_deref() else { return Ok(0) };
        directory.count(origin, rank).map_or_else(|| directory.open(origin, self.targets.link(rank)?), Ok)
    }

    /// Says whether a notification is known to be legal. If not, [`Self::check_counter`] finds out.
    #[inline(always)]
    pub(super) fn may_notify(&self, link: &Link, counter: u32) -> bool {
        counter < link.counters.load(Acquire) && self.targets.is_locked(link)
    }

    /// Adds a notification to an `access` of the fast path, which says whether it did its work. If this returns false,
    /// nothing has changed.
    #[inline(always)]
    pub fn notify_after(&self, rank: u32, counter: u32, access: impl FnOnce() -> bool) -> bool {
        let link = self.targets.links.get(rank).filter(|link| link.is_immediate() && self.may_notify(link, counter));
        let Some(link) = link.filter(|_| access()) else { return false };
        let notified = link.route.notify(&self.targets.origin, counter);
        assert!(matches!(notified, Step::Done(Ok(()))), "an immediate route notifies at once");
        true
    }

    #[cold]
    pub(super) fn check_counter(&self, link: &Link, counter: u32) -> Result<()> {
        if !self.targets.is_locked(link) {
            return Err(error!(Sync, "a notification needs MPI_Win_lock on its target, or MPI_Win_lock_all"));
        }
        let directory = self.directory.lock();
        let count = directory.as_deref().map_or(Ok(0), |directory| directory.open(&self.targets.origin, link))?;
        if counter < count { Ok(()) } else { Err(no_such_counter(counter as i32, "the target", count)) }
    }

    /// The value of a counter of this rank, as it is now. It makes no progress.
    #[inline]
    pub fn counter_value(&self, counter: i32) -> Result<u64> {
        self.with_counter(counter, NotifyCounters::value)
    }

    /// `MPIX_Win_get_notify_value`. A loop of these serves other ranks, and sends this rank's own notifications.
    pub fn poll_counter(&self, counter: i32) -> Result<u64> {
        self.serve_once(counter);
        self.counter_value(counter)
    }

    /// `MPIX_Win_reset_notify_value`, which may be polled too.
    pub fn reset_counter(&self, counter: i32) -> Result<u64> {
        self.targets.finish_streams()?;
        self.serve_once(counter);
        if !self.targets.origin.is_threaded {
            return self.with_counter(counter, NotifyCounters::reset);
        }
        self.counter_waits.reset(counter as u32, || self.with_counter(counter, NotifyCounters::reset))
    }

    /// `MPIX_Win_wait_notify_value`.
    #[inline]
    pub fn await_counter(&self, counter: i32, least: u64) -> Result<()> {
        // The wait has a view of its own, so that its turns take no lock.
        let behind = |counters: &NotifyCounters, counter| (counters.value(counter) < least).then(|| counters.clone());
        let Some(counters) = self.with_counter(counter, behind)? else { return Ok(()) };
        let (origin, counter) = (&self.targets.origin, counter as u32);
        let wait = origin.is_threaded.then(|| self.counter_waits.begin(counter, least));
        origin.wait(Cause::Notification(counter, least), None, || {
            counters.value(counter) >= least || wait.as_ref().is_some_and(|wait| wait.was_reached())
        });
        Ok(())
    }

    /// `MPIX_Win_wait_notify_stream`.
    pub fn await_counter_on_stream(&self, counter: i32, least: u64, stream: Stream) -> Result<()> {
        let counters = self.with_counter(counter, |counters, _| counters.clone())?;
        self.on_stream().await_counter(counters, counter as u32, least, stream)
    }

    fn serve_once(&self, counter: i32) {
        let origin = &self.targets.origin;
        origin.look(Cause::Notification(counter as u32, 0));
        origin.worklist().advance();
        origin.tick();
    }

    #[inline]
    fn with_counter<T>(&self, counter: i32, act: impl FnOnce(&NotifyCounters, u32) -> T) -> Result<T> {
        match self.targets.origin.inbox.exposure.counters.read().as_deref() {
            Some(counters) if counter >= 0 && (counter as u32) < counters.count() => Ok(act(counters, counter as u32)),
            other => Err(no_such_counter(counter, "this rank", other.map_or(0, NotifyCounters::count))),
        }
    }
}

#[cold]
fn no_such_counter(counter: i32, owner: &str, count: u32) -> Error {
    match count {
        0 => error!(Argument, "there is no counter {counter}: MPIX_Win_set_num_notify has given {owner} none"),
        _ => error!(Argument, "there is no counter {counter}: {owner} has counters 0 to {}", count - 1),
    }
}
