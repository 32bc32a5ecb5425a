//! `Targets` holds a window's access epoch and a link to each target that it has used, and flushes those links.

use super::gates::Lease;
use super::link::{Extras, Link};
use super::locked::MaybeLocked;
use super::state::{Access, AtomicState, Mode};
use super::streams::Streams;
use crate::channel::Level;
use crate::memory::LazyTable;
use crate::protocol::Epoch;
use crate::route::Origin;
use crate::step::Step;

use crate::sync::LockGroups;
use crate::{Habit, Operation, Result, error};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::*, fence};

/// An admission says when an operation may be issued.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Admission {
    Now,
    /// The operation must first take the lock that a lazy `MPI_Win_lock_all` has put off.
    AfterLock,
    /// The operation must wait for the target's post.
    AfterPost,
    /// The operation is only recorded, for the stream call that ends its epoch.
    OnStream,
    /// No epoch is open. That is tolerated, and the operation must be complete when its call returns.
    OutsideEpoch,
}

/// Runs `step` on every item, even after an error, and returns the first error.
pub(super) fn all<T>(items: impl IntoIterator<Item = T>, mut step: impl FnMut(T) -> Result<()>) -> Result<()> {
    let mut outcome = Ok(());
    for item in items {
        outcome = outcome.and(step(item));
    }
    outcome
}

pub(crate) struct Targets {
    pub mode: AtomicState<Mode>,
    pub maybe_locked: MaybeLocked,
    pub lease: Lease,
    pub links: LazyTable<Link>,
    /// These targets may have operations pending. `MPI_Win_flush_all` looks at no others.
    touched: Mutex<Vec<u32>>,
    pub is_any_touched: AtomicBool,
    pub(super) lock_groups: LockGroups,
    /// An exclusive lock of this rank has met a guard since its last `MPI_Win_lock_all`.
    pub(super) has_met_guard: AtomicBool,
    /// The first stream call makes this.
    pub(super) streams: OnceLock<Box<Streams>>,
    /// This field is dropped last, because its platform keeps UCX running for the links.
    pub origin: Origin,
}

impl Targets {
    pub fn new(origin: Origin) -> Self {
        Self {
            mode: AtomicState::default(),
            maybe_locked: MaybeLocked::default(),
            lease: Lease::new(&origin),
            links: LazyTable::new(origin.inbox.ranks as usize),
            touched: Mutex::default(),
            is_any_touched: AtomicBool::new(false),
            lock_groups: origin.platform.topology().lock_groups.clone(),
            has_met_guard: AtomicBool::new(false),
            streams: OnceLock::new(),
            origin,
        }
    }

    #[inline]
    pub fn ranks(&self) -> u32 {
        self.links.len() as u32
    }

    pub fn check_rank(&self, rank: u32) -> Result<()> {
        if rank < self.ranks() { Ok(()) } else { Err(error!(Rank, "the window has ranks 0 to {}", self.ranks() - 1)) }
    }

    #[inline]
    pub fn link(&self, rank: u32) -> Result<&Link> {
        self.links.get(rank).map_or_else(|| self.connect(rank), Ok)
    }

    #[cold]
    fn connect(&self, rank: u32) -> Result<&Link> {
        self.check_rank(rank)?;
        self.links.get_or_make(rank, || Link::connect(&self.origin, rank))
    }

    pub(super) fn links_to<'a>(&'a self, ranks: &'a [u32]) -> impl Iterator<Item = &'a Link> {
        ranks.iter().filter_map(|&rank| self.links.get(rank))
    }

    /// Returns whether `MPI_Win_lock` or `MPI_Win_lock_all` covers the target.
    #[inline(always)]
    pub fn is_locked(&self, link: &Link) -> bool {
        link.access.is_locked(&self.mode)
    }

    #[inline(always)]
    pub(super) fn is_in_lock_all(&self) -> bool {
        self.mode.is_passive()
    }

    #[inline(always)]
    pub fn check_epoch(&self, link: &Link) -> Result<Admission> {
        let is_open = link.access.is_open(&self.mode) && !self.mode.is(Mode::LockEach);
        if is_open { Ok(Admission::Now) } else { self.check_unready_epoch(link) }
    }

    #[inline(never)]
    fn check_unready_epoch(&self, link: &Link) -> Result<Admission> {
        match (link.access.get(), self.mode.get()) {
            (access, _) if access.is_open() => Ok(Admission::Now),

            (_, Mode::LockEach) => Ok(Admission::AfterLock),
            (Access::AwaitsPost, _) => Ok(Admission::AfterPost),
            (Access::OnStream, _) => Ok(Admission::OnStream),
            _ => {
                let refusal = || error!(Sync, "no access epoch to this target is open");
                self.origin.tolerate(Habit::AccessOutsideEpoch, refusal).map(|()| Admission::OutsideEpoch)
            }
        }
    }

    #[inline(always)]
    pub fn epoch(&self, link: &Link) -> Epoch {
        let access = &link.access;
        match () {
            () if access.is(Access::Closed) && self.mode.is(Mode::Fence) => Epoch::Fence,
            () if access.is(Access::Started) => Epoch::Start,
            () if access.is(Access::Exclusive) || access.is(Access::ExclusiveInsideGate) => Epoch::Exclusive,
            () => Epoch::Shared,
        }
    }

    /// Returns an error if an access epoch is open. A fence's does not count, since any other epoch may follow it.
    #[inline]
    pub fn check_no_access_epoch(&self) -> Result<()> {
        self.check_no_group_epoch()?;
        if self.maybe_locked.is_empty() {
            return Ok(());
        }
        match self.unlist_unlocked() {
            0 => Ok(()),
            locks => Err(error!(Sync, "{locks} targets are still locked")),
        }
    }

    #[inline]
    pub(super) fn check_no_group_epoch(&self) -> Result<()> {
        match self.mode.get() {
            Mode::Closed | Mode::Fence | Mode::ClosedOnStream => Ok(()),
            Mode::Start | Mode::StartOnStream => Err(error!(Sync, "the epoch of MPI_Win_start is still open")),
            _ => Err(error!(Sync, "the epoch of MPI_Win_lock_all is still open")),
        }
    }

    #[inline]
    pub(super) fn flush_link(&self, link: &Link, level: Level) -> Result<()> {
        self.catch_up(link).and(link.flush(&self.origin, level))
    }

    /// Issues the operations that were kept for the target's post, and completes those that a GPU has. Call it before a
    /// route completes or signals.
    #[inline(always)]
    fn catch_up(&self, link: &Link) -> Result<()> {
        if link.extras.has(Extras::EARLY | Extras::DEVICE) { self.catch_up_on_extras(link) } else { Ok(()) }
    }

    #[cold]
    fn catch_up_on_extras(&self, link: &Link) -> Result<()> {
        self.issue_early(link);
        let on_streams = self.finish_stream_accesses();
        on_streams.and(self.finish_jobs())
    }

    pub fn has_streams(&self) -> bool {
        self.streams.get().is_some()
    }

    /// Waits until the streams have done their puts and their access epochs.
    #[cold]
    pub fn finish_stream_accesses(&self) -> Result<()> {
        self.streams.get().map_or(Ok(()), |streams| streams.await_accesses(&self.origin))
    }

    /// Completes what is queued for the GPU, on all targets.
    #[inline]
    pub(super) fn finish_jobs(&self) -> Result<()> {
        self.origin.unfinished_job().map_or(Ok(()), |_| self.origin.run(Step::later(self.origin.finish_jobs())))
    }

    /// Waits until the streams have passed all stream calls. Call it before an epoch that must follow them.
    #[inline]
    pub fn finish_streams(&self) -> Result<()> {
        self.streams.get().map_or(Ok(()), |streams| streams.await_calls(&self.origin))
    }

    /// Issues the operations that were kept for the target's post.
    #[inline]
    pub(super) fn issue_early(&self, link: &Link) {
        if link.extras.has(Extras::EARLY) && link.access.is(Access::AwaitsPost) {
            link.await_post(&self.origin);
        }
    }

    /// Issues an operation and completes it at the target.
    pub async fn transfer(&self, link: &Link, operation: &Operation) -> Result<()> {
        let issued = link.issue(&self.origin, operation, self.epoch(link)).await;
        self.touch(link);
        issued?;
        let flushed = self.origin.finish_jobs().await.and(link.route.flush(&self.origin).await);
        // Stores to mapped memory are complete only once later loads cannot pass them.
        fence(SeqCst);
        flushed
    }

    /// Does the same for a caller that may wait.
    #[cold]
    pub fn transfer_now(&self, link: &Link, operation: &Operation) -> Result<()> {
        let issued = self.origin.run(link.issue(&self.origin, operation, self.epoch(link)));
        self.touch(link);
        issued.and_then(|()| self.complete_at(link))
    }

    /// Completes all operations on one target at that target, whatever the epoch.
    #[cold]
    pub(super) fn complete_at(&self, link: &Link) -> Result<()> {
        let outcome = self.flush_link(link, Level::Remote);
        self.end_flush(Level::Remote);
        outcome
    }

    #[inline(always)]
    pub(super) fn end_flush(&self, level: Level) {
        // Stores to mapped memory are complete only once later loads cannot pass them.
        if level == Level::Remote {
            fence(SeqCst);
        }
        self.origin.tick();
    }

    /// Flushes several links side by side, and calls `then` for each as soon as it is flushed, even after an error.
    /// A link that has no `level` needs no flush.
    pub(super) fn flush_each(
        &self,
        ranks: &[u32],
        level: impl Fn(&Link) -> Option<Level>,
        mut then: impl FnMut(&Link) -> Result<()>,
    ) -> Result<()> {
        let links = self.links_to(ranks);
        if let [_] = ranks {
            return all(links, |link| {
                let caught_up = self.catch_up(link);
                caught_up.and(level(link).map_or(Ok(()), |level| link.flush(&self.origin, level))).and(then(link))
            });
        }
        let mut caught_up = Ok(());
        let mut mark = |link: &Link| {
            if let Err(error) = self.catch_up(link) {
                caught_up = Err(error);
            }
            level(link).map_or(Ok(None), |level| link.mark(&self.origin, level))
        };
        let marks: SmallVec<[_; 8]> = links.map(|link| (link, mark(link))).collect();
        caught_up.and(all(marks, |(link, mark)| link.await_mark(&self.origin, mark).and(then(link))))
    }

    /// Lists a link for the next flush of all targets. Call it after something was started on the link.
    #[inline]
    pub fn touch(&self, link: &Link) {
        if link.is_immediate() && !link.extras.has(Extras::EARLY) {
            return;
        }
        if self.origin.is_threaded {
            fence(SeqCst);
        }
        if !link.is_touched.load(SeqCst) {
            let mut ranks = self.touched.lock();
            if !link.is_touched.load(Relaxed) {
                ranks.push(link.rank);
                self.is_any_touched.store(true, Release);
                // The mark is set last, because a thread that sees it assumes that its flush will find the link in the
                // list.
                link.is_touched.store(true, SeqCst);
            }
        }
    }

    pub(super) fn touched_ranks(&self) -> SmallVec<[u32; 16]> {
        SmallVec::from_slice(&self.touched.lock())
    }

    #[inline(always)]
    pub(super) fn flush_touched(&self, level: Level) -> Result<()> {
        self.flush_touched_then(level, |_| ())
    }

    /// Flushes the listed links, and calls `then` for each.
    #[inline(always)]
    pub(super) fn flush_touched_then(&self, level: Level, then: impl Fn(&Link)) -> Result<()> {
        if self.is_any_touched.load(Acquire) { self.flush_listed(level, &then) } else { Ok(()) }
    }

    #[inline(never)]
    fn flush_listed(&self, level: Level, then: &dyn Fn(&Link)) -> Result<()> {
        let ranks = self.touched_ranks();
        let then = |link: &Link| {
            then(link);
            Ok(())
        };
        let outcome = self.flush_each(&ranks, |_| Some(level), then);
        let mut ranks = self.touched.lock();
        ranks.retain(|&rank| self.links.get(rank).is_some_and(|link| self.stays_touched(link)));
        self.is_any_touched.store(!ranks.is_empty(), Release);
        outcome
    }

    /// Returns whether the link must stay listed, and clears its mark if not. It looks again after clearing, so that
    /// another thread's operation either sees the cleared mark or is seen here.
    fn stays_touched(&self, link: &Link) -> bool {
        let has_device_work = || {
            self.origin.unfinished_job().is_some() || self.streams.get().is_some_and(|streams| streams.has_accesses())
        };
        let is_busy = || link.route.is_busy() || link.uses_device() && has_device_work();
        is_busy() || {
            link.is_touched.store(false, SeqCst);
            fence(SeqCst);
            let stays = is_busy();
            link.is_touched.store(stays, SeqCst);
            stays
        }
    }
}
