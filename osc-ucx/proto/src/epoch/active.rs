//! This module has post, start, complete and wait, and sends the signals of all active-target epochs.

use super::link::{Extras, Link};
use super::state::{Access, Mode};
use super::targets::{Targets, all};
use crate::channel::Level;
use crate::format::Flags;
use crate::route::send_signal;
use crate::sync::Signal;
use crate::transport::Cause;
use crate::{Error, Result, error};
use spin::{Yield, mutex::SpinMutex};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// This is the access epoch that `MPI_Win_start` has opened.
#[derive(Default)]
pub(super) struct StartEpoch {
    pub targets: Vec<u32>,
    /// The targets send posts, unless the program has given `MPI_MODE_NOCHECK`.
    uses_posts: bool,
}

/// This is the exposure epoch that `MPI_Win_post` has opened.
#[derive(Default)]
pub(super) struct PostEpoch {
    pub origins: Vec<u32>,
    pub is_on_stream: bool,

    /// The epoch ends when this many completes have arrived, counted over all epochs of the window.
    pub expected: u64,
}

/// A window keeps the groups of its two epochs here.
#[derive(Default)]
pub(crate) struct Groups {
    /// Only a wrong program has two threads in the calls of one epoch, so these mutexes are the cheapest kind.
    pub(super) access: SpinMutex<StartEpoch, Yield>,
    pub(super) exposure: SpinMutex<PostEpoch, Yield>,
    /// An exposure epoch is open.
    pub(super) is_exposed: AtomicBool,
}

/// `Active` gives access to the calls of a window that synchronise with a group.
#[derive(Clone, Copy)]
pub struct Active<'a> {
    pub(crate) targets: &'a Targets,
    pub(crate) groups: &'a Groups,
}

impl Active<'_> {
    /// Implements `MPI_Win_post`, which waits for no rank. `unchecked` stands for `MPI_MODE_NOCHECK`.
    pub fn post(self, origins: &[u32], unchecked: bool) -> Result<()> {
        self.check_may_post(origins)?;
        self.targets.finish_streams()?;
        self.expose(origins, origins.len(), false);
        if unchecked { Ok(()) } else { all(origins, |&rank| self.signal(rank, Signal::Post)) }
    }

    #[inline]
    pub(super) fn check_may_post(self, origins: &[u32]) -> Result<()> {
        if self.groups.is_exposed.load(Relaxed) {
            return Err(error!(Sync, "the epoch of an earlier MPI_Win_post is still open"));
        }
        origins.iter().try_for_each(|&rank| self.targets.check_rank(rank))
    }

    /// Opens an exposure epoch, in which so many `completes` will be counted in the state region.
    #[inline]
    pub(super) fn expose(self, origins: &[u32], completes: usize, is_on_stream: bool) {
        let mut exposure = self.groups.exposure.lock();
        self.groups.is_exposed.store(true, Relaxed);
        exposure.expected += completes as u64;
        exposure.is_on_stream = is_on_stream;
        origins.clone_into(&mut exposure.origins);
    }

    /// Implements `MPI_Win_start`. An operation can be kept until its target's post, but a plain store cannot. So the
    /// call waits for the posts only where the program can store into other ranks' memory.
    pub fn start(self, targets: &[u32], unchecked: bool) -> Result<()> {
        self.targets.check_no_access_epoch()?;
        self.targets.finish_streams()?;
        targets.iter().try_for_each(|&rank| self.targets.link(rank).map(drop))?;
        let mut access = self.groups.access.lock();
        targets.clone_into(&mut access.targets);
        access.uses_posts = !unchecked;
        let state = if unchecked { Access::Started } else { Access::AwaitsPost };
        for link in self.targets.links_to(targets) {
            link.access.set(state);
        }
        self.targets.mode.set(Mode::Start);
        if self.targets.origin.platform.has_direct_access() {
            self.await_posts(&access);
        }
        Ok(())
    }

    /// Waits for the posts of an open `MPI_Win_start`. Call it before the program learns the address of another rank's
    /// memory, since it can store there from then on.
    pub fn prepare_direct_access(self) {
        if self.targets.mode.is(Mode::Start) {
            self.await_posts(&self.targets.origin.wait_for(Cause::Post, None, || self.groups.access.try_lock()));
        }
    }

    fn await_posts(self, access: &StartEpoch) {
        for link in self.targets.links_to(&access.targets).filter(|link| link.access.is(Access::AwaitsPost)) {
            link.await_post(&self.targets.origin);
        }
    }

    /// Issues the operations that were kept for posts which have come since, on behalf of a rank that computes. Returns
    /// whether any may still be kept.
    pub fn issue_posted(self) -> bool {
        let touched = self.targets.touched_ranks();
        let links = self.targets.links_to(&touched).filter(|link| link.extras.has(Extras::EARLY));
        links.fold(false, |is_any_left, link| link.issue_if_posted(&self.targets.origin) | is_any_left)
    }

    /// Implements `MPI_Win_complete`.
    pub fn complete(self) -> Result<()> {
        if self.targets.mode.get() != Mode::Start {
            return Err(error!(Sync, "no epoch of MPI_Win_start is open, or it is one on a stream"));
        }
        let access = self.groups.access.lock();
        let conclude = |link: &Link| {
            // A complete that came before its post would be counted in the target's earlier epoch.
            if link.access.get() == Access::AwaitsPost {
                link.await_post(&self.targets.origin);
            }
            if access.uses_posts {
                link.use_post();
            }
            link.access.set(Access::Closed);
            self.signal_behind_operations(link, Flags::COMPLETE)
        };
        let outcome = self.targets.flush_each(&access.targets, |link| link.route.level_before_signal(), conclude);
        let finish = |link: &Link| self.finish_sending(link).and(link.forget_early(&self.targets.origin));
        let outcome = outcome.and(all(self.targets.links_to(&access.targets), finish));
        self.targets.mode.set(Mode::Closed);

        self.targets.origin.tick();
        outcome
    }

    /// Implements `MPI_Win_wait`.
    pub fn wait(self) -> Result<()> {
        let (expected, only) = self.awaited_completes()?;
        self.targets
            .origin
            .wait(Cause::Complete, only, || self.targets.origin.state().count(Signal::Complete, 0) >= expected);
        let exposure = self.groups.exposure.lock();
        // Replies to gets must leave now. Otherwise their origins would wait until this rank's next MPI call.
        for &rank in &exposure.origins {
            self.targets.origin.await_sends(rank);
        }
        self.groups.is_exposed.store(false, Relaxed);
        Ok(())
    }

    /// Implements `MPI_Win_test`.
    pub fn test(self) -> Result<bool> {
        let (expected, _) = self.awaited_completes()?;
        let is_drained =
            || self.groups.exposure.lock().origins.iter().all(|&rank| self.targets.origin.wire().is_drained(rank));
        let is_over = || self.targets.origin.state().count(Signal::Complete, 0) >= expected && is_drained();
        if !is_over() {
            self.targets.origin.look(Cause::Complete);
            self.targets.origin.tick();
        }
        let has_ended = is_over();
        if has_ended {
            self.groups.is_exposed.store(false, Relaxed);
        }
        Ok(has_ended)
    }

    /// Returns, for a stall report, the ranks whose missing posts hold up a call that now waits for `target`. An
    /// operation needs only that post, but start and complete need all.
    pub fn awaited_posts(self, target: u32) -> Vec<u32> {
        let needs_all = self.groups.access.is_locked();
        let is_missing = |link: &&Link| link.access.is(Access::AwaitsPost) && !link.is_posted(&self.targets.origin);
        self.targets
            .links
            .entries()
            .filter(is_missing)
            .map(|link| link.rank)
            .filter(|&rank| needs_all || rank == target)
            .collect()
    }

    /// Returns the origins of the last `MPI_Win_post`, for a stall report. It never waits, so it returns none while
    /// another thread is in such a call.
    pub fn exposed_to(self) -> Vec<u32> {
        self.groups.exposure.try_lock().map_or(Vec::new(), |exposure| exposure.origins.clone())
    }

    /// Returns the count of completes that ends the epoch, and its origin if there is only one.
    fn awaited_completes(self) -> Result<(u64, Option<u32>)> {
        let exposure = self.groups.exposure.lock();
        let only = if let [origin] = exposure.origins[..] { Some(origin) } else { None };
        (self.groups.is_exposed.load(Relaxed) && !exposure.is_on_stream)
            .then_some((exposure.expected, only))
            .ok_or_else(|| error!(Sync, "no epoch of MPI_Win_post is open, or it is one on a stream"))
    }

    /// Returns an error, and changes nothing, if any epoch but a fence's is open.
    pub(super) fn check_no_epoch(self) -> Result<()> {
        self.targets.check_no_access_epoch()?;
        if self.groups.is_exposed.load(Relaxed) {
            Err(error!(Sync, "the epoch of MPI_Win_post is still open"))
        } else {
            Ok(())
        }
    }

    /// Sends a post, or one round's signal of a barrier. A neighbour gets it through its link. Any other rank gets a
    /// message, so that no link has to be opened.
    pub(super) fn signal(self, rank: u32, signal: Signal) -> Result<()> {
        let origin = &self.targets.origin;
        if rank == origin.rank() || origin.plan.shares_memory && origin.platform.is_neighbour(rank) {
            self.targets.link(rank).map_err(Error::fatal)?.route.signal(origin, signal);
        } else {
            send_signal(origin, rank, signal);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn signal_behind_operations(self, link: &Link, signal: Flags) -> Result<()> {
        let origin = &self.targets.origin;
        let sent = origin.run(link.route.signal_behind_operations(origin, signal));
        self.targets.touch(link);
        sent
    }

    /// Waits until the caller's buffers are free, and the target can end its epoch without this rank.
    #[inline]
    pub(super) fn finish_sending(self, link: &Link) -> Result<()> {
        if link.is_immediate() {
            return Ok(());
        }
        let outcome = self.targets.flush_link(link, Level::Results);
        outcome.and(self.targets.origin.run(link.route.finish_signals(&self.targets.origin)))
    }
}
