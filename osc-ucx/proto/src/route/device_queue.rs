//! The operations of one window that wait for its GPU. They are only collected here, and one wait completes them all.
//!
//! An accumulate's kernel runs under its target's accumulate lock, like a CPU's reduction. So kernels start only when
//! somebody waits for them at once. Puts and gets need no lock, and start as soon as that pays.

use super::origin::Origin;
use crate::memory::{Area, Batch, Job};
use crate::step::{Cause, until};
use crate::sync::State;
use crate::transport::Wire;
use crate::worklist::Task;
use crate::{Error, Result, Tuning, error};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

#[derive(Default)]
struct Work {
    batch: Option<Batch>,
    /// The targets whose accumulates have not run yet.
    locks: BTreeMap<u32, State>,
    /// The mappings that the batch uses. A dynamic window may drop its own meanwhile.
    areas: BTreeMap<u64, Area>,
    last_added_at: u64,
    /// A GPU that has failed does no more work, so every later flush and request reports this.
    error: Option<Error>,
}

pub(crate) struct DeviceQueue {
    /// Its holder may wait for the GPU, but never for a rank.
    work: Mutex<Work>,
    /// These count jobs, and change only under the mutex.
    added: AtomicU64,
    finished: AtomicU64,
    has_error: AtomicBool,
    listed: AtomicBool,
    wire: Arc<dyn Wire>,
}

impl DeviceQueue {
    fn new(wire: Arc<dyn Wire>) -> Self {
        let (work, added, finished, has_error, listed) = Default::default();
        Self { work, added, finished, has_error, listed, wire }
    }

    /// Gives the job back if the batch has to finish first, and cannot yet.
    fn try_add(&self, job: Job, area: Option<&Area>, lock: Option<(u32, &State)>) -> Result<Option<Job>> {
        let mut work = self.work.lock();
        if work.batch.as_ref().is_some_and(|batch| !batch.has_room_for(&job)) && !self.run(&mut work) {
            return Ok(Some(job));
        }
        let batch = work.batch.get_or_insert_with(|| Batch::new(job.gpu().clone()));
        batch.add(job, lock.map(|(rank, _)| rank))?;
        if batch.is_worth_starting() {
            self.start_copies(&mut work);
        }
        if let Some((rank, state)) = lock {
            work.locks.entry(rank).or_insert_with(|| state.clone());
        }
        if let Some(area) = area {
            work.areas.entry(area.address()).or_insert_with(|| area.clone());
        }
        work.last_added_at = self.wire.now();
        self.added.fetch_add(1, SeqCst);
        Ok(None)
    }

    fn start_copies(&self, work: &mut Work) {
        let started = work.batch.as_mut().map_or(Ok(()), Batch::start_copies);
        self.note(work, started);
    }

    fn note(&self, work: &mut Work, outcome: Result<()>) {
        if let Err(error) = outcome {
            work.error.get_or_insert(error);
            self.has_error.store(true, SeqCst);
        }
    }

    /// Runs all that needs no lock which another rank holds. Returns whether that was everything.
    fn run(&self, work: &mut Work) -> bool {
        let Some(batch) = &mut work.batch else { return true };
        let mut outcome = batch.start_copies();
        // No lock is waited for while others are held, so ranks may take them in any order.
        let held = work.locks.iter().filter_map(|(&rank, state)| Some((rank, state.try_lock_accumulate_briefly()?)));
        let (ranks, guards): (Vec<_>, Vec<_>) = held.unzip();
        for &rank in &ranks {
            outcome = outcome.and(batch.start_accumulates(rank));
        }
        if !guards.is_empty() {
            outcome = outcome.and(batch.synchronize());
        }
        drop(guards);
        ranks.iter().for_each(|rank| drop(work.locks.remove(rank)));
        self.note(work, outcome);
        let Some(batch) = work.batch.take_if(|_| work.locks.is_empty()) else { return false };
        // After an error, the staging holds no results.
        let outcome = Some(batch).filter(|_| work.error.is_none()).map_or(Ok(()), Batch::finish);
        self.note(work, outcome);
        work.areas.clear();
        self.finished.store(self.added.load(SeqCst), SeqCst);
        true
    }

    /// The number of the last job, if that is unfinished or the GPU has failed.
    pub fn unfinished(&self) -> Option<u64> {
        let added = self.added.load(SeqCst);
        (self.finished.load(SeqCst) < added || self.has_error.load(SeqCst)).then_some(added)
    }

    /// Completes the jobs up to this number, unless a lock is in the way, and reports what the GPU could not do.
    pub fn try_finish(&self, number: u64) -> Result<bool> {
        if self.finished.load(SeqCst) >= number && !self.has_error.load(SeqCst) {
            return Ok(true);
        }
        let mut work = self.work.lock();
        if self.finished.load(SeqCst) < number && !self.run(&mut work) {
            return Ok(false);
        }
        work.error.as_ref().map_or(Ok(true), |cause| Err(error!(Other, "the GPU has failed: {cause}")))
    }

    /// Forgets what has not started. The buffers of a window that was never freed may be gone.
    pub fn abandon(&self) {
        *self.work.lock() = Work::default();
        self.finished.store(self.added.load(SeqCst), SeqCst);
    }
}

impl Task for DeviceQueue {
    fn listed(&self) -> &AtomicBool {
        &self.listed
    }

    fn has_work(&self) -> bool {
        self.finished.load(SeqCst) < self.added.load(SeqCst)
    }

    fn advance(&self) {
        let Some(mut work) = self.work.try_lock() else { return };
        match self.wire.now().saturating_sub(work.last_added_at) {
            Tuning::DEVICE_FINISH_NS.. => _ = self.run(&mut work),
            Tuning::DEVICE_START_NS.. => self.start_copies(&mut work),
            _ => {}
        }
    }
}

impl Origin {
    /// Queues a job on `area`. An accumulate-class one comes with its target's rank and state region.
    pub(super) async fn queue_job(&self, job: Job, area: Option<&Area>, lock: Option<(u32, &State)>) -> Result<()> {
        let queue = self.device_queue.get_or_init(|| Arc::new(DeviceQueue::new(self.inbox.wire.clone())));
        let mut left = Some(job);
        let add = || match queue.try_add(left.take()?, area, lock) {
            Ok(Some(job)) => {
                left = Some(job);
                None
            }
            outcome => Some(outcome.map(drop)),
        };
        until(Cause::AccumulateLock, self.rank(), add).await?;
        self.worklist().enlist(queue);
        Ok(())
    }

    /// The number of the window's last job for a GPU, unless that is finished.
    pub fn unfinished_job(&self) -> Option<u64> {
        self.device_queue.get()?.unfinished()
    }

    /// Completes the jobs that are queued now, on all targets.
    pub async fn finish_jobs(&self) -> Result<()> {
        let (Some(queue), Some(last)) = (self.device_queue.get(), self.unfinished_job()) else { return Ok(()) };
        let finish = || queue.try_finish(last).map(|is_finished| is_finished.then_some(())).transpose();
        until(Cause::AccumulateLock, self.rank(), finish).await
    }
}
