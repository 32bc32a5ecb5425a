//! This module has the calls that complete operations inside an epoch: flushes and requests.

use super::link::Link;
use super::passive::Passive;
use super::state::{Access, Mode};
use crate::channel::Level;
use crate::route::Mark;
use crate::{Habit, Result, error};

/// A completion is what an MPI request waits for.
pub struct Completion {
    rank: u32,
    mark: Mark,
}

impl Completion {
    /// Returns the target. The requests of one window to one target complete in order.
    pub fn rank(&self) -> u32 {
        self.rank
    }
}

/// `Flushes` gives access to the flushes and requests of a window.
#[derive(Clone, Copy)]
pub struct Flushes<'a>(pub(crate) Passive<'a>);

impl Flushes<'_> {
    /// Implements `MPI_Win_flush` if `is_remote`, and otherwise `MPI_Win_flush_local`.
    #[inline(always)]
    pub fn one(self, rank: u32, is_remote: bool) -> Result<()> {
        let targets = self.0.targets;
        let level = level(is_remote);
        if !targets.links.get(rank).is_some_and(|link| link.is_immediate() && targets.is_locked(link)) {
            return self.distant(rank, level);
        }
        targets.end_flush(level);
        Ok(())
    }

    #[inline(never)]
    fn distant(self, rank: u32, level: Level) -> Result<()> {
        let targets = self.0.targets;
        targets.check_rank(rank)?;
        if !targets.is_in_lock_all() && !targets.links.get(rank).is_some_and(|link| targets.is_locked(link)) {
            targets.origin.tolerate(Habit::FlushOutsideEpoch, || error!(Sync, "the target is not locked"))?;
        }
        // A program may take a flush to mean that the lock is held. A lazy `MPI_Win_lock_all` may not have taken it
        // yet, so it is taken now.
        let link = match targets.links.get(rank) {
            _ if level == Level::Remote && targets.mode.get() == Mode::LockEach => {
                let link = targets.link(rank)?;
                self.0.lock_for_lock_all(link)?;
                Some(link)
            }
            link => link,
        };
        let outcome = link.map_or(Ok(()), |link| targets.flush_link(link, level));
        if let Some(link) = link {
            self.note_completion(link, level, 0);
        }
        targets.end_flush(level);
        outcome
    }

    /// Implements `MPI_Win_flush_all` if `is_remote`, and otherwise `MPI_Win_flush_local_all`.
    #[inline(always)]
    pub fn all(self, is_remote: bool) -> Result<()> {
        let targets = self.0.targets;
        if !targets.is_passive() {
            targets.origin.tolerate(Habit::FlushOutsideEpoch, || error!(Sync, "no target is locked"))?;
        }
        let outcome =
            targets.flush_touched_then(level(is_remote), |link| self.note_completion(link, level(is_remote), 0));
        targets.end_flush(level(is_remote));
        outcome
    }

    /// Completes the operations so far on `rank` at that target, in any kind of epoch. Those of an epoch on a stream are
    /// left to the stream.
    pub fn in_any_epoch(self, rank: u32) -> Result<()> {
        let link = self.0.targets.links.get(rank).filter(|link| !link.access.is(Access::OnStream));
        link.map_or(Ok(()), |link| self.0.targets.complete_at(link))
    }

    /// Implements `MPI_Win_sync`.
    #[inline]
    pub fn sync(self) {
        self.0.sync();
    }

    /// Refuses a request on `rank` that nothing could complete. Call it before the operation is issued.
    #[inline(always)]
    pub fn check_may_request(self, rank: u32) -> Result<()> {
        let targets = self.0.targets;
        let is_recorded = || targets.links.get(rank).is_some_and(|link| link.access.is(Access::OnStream));
        if targets.mode.is(Mode::StartOnStream) && is_recorded() {
            return Err(error!(Sync, "an operation of an epoch on a stream cannot have a request"));
        }
        Ok(())
    }

    /// Returns what a request for the operations issued so far must wait for, or None if they have left and are
    /// complete locally.
    #[inline]
    pub fn request(self, rank: u32) -> Result<Option<Completion>> {
        let Some(link) = self.0.targets.links.get(rank) else { return Ok(None) };
        self.0.targets.issue_early(link);
        if link.is_immediate() {
            return Ok(None);
        }
        let mut mark = link.mark(&self.0.targets.origin, Level::Request)?;
        if link.uses_device() {
            self.mark_job(&mut mark);
        }
        self.note_completion(link, Level::Request, mark.as_ref().map_or(0, |mark| mark.batch));
        Ok(mark.map(|mark| Completion { rank, mark }))
    }

    #[cold]
    fn mark_job(self, mark: &mut Option<Mark>) {
        if let Some(job) = self.0.targets.origin.unfinished_job() {
            mark.get_or_insert_default().job = job;
        }
    }

    #[inline]
    fn note_completion(self, link: &Link, level: Level, awaited: u64) {
        if level != Level::Remote && self.0.targets.is_locked(link) {
            self.0.locks.pending.note_owed(&self.0.targets.origin, link, awaited);
        }
    }

    /// Returns whether a request is complete, without waiting for the target's CPU. A fault that the target has
    /// reported stays for the next flush.
    #[inline]
    pub fn is_complete(self, completion: &mut Completion) -> Result<bool> {
        let (Completion { rank, mark }, origin) = (completion, &self.0.targets.origin);
        if mark.job != 0 && !origin.device_queue.get().map_or(Ok(true), |queue| queue.try_finish(mark.job))? {
            return Ok(false);
        }
        self.0.targets.links.get(*rank).map_or(Ok(true), |link| link.has_reached(origin, mark))
    }
}

#[inline(always)]
fn level(is_remote: bool) -> Level {
    if is_remote { Level::Remote } else { Level::Local }
}
