//! After `MPI_Win_start`, an operation must not reach its target before the target's post. This module keeps such
//! operations, and issues them once the post has come.

use super::early::Early;
use super::link::{Extras, Link};
use super::state::Access;
use super::targets::Targets;
use crate::protocol::Epoch;
use crate::route::Origin;
use crate::sync::Signal;
use crate::transport::Cause;
use crate::{Operation, Result, Tuning};
use parking_lot::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;

impl Targets {
    /// Returns false, and keeps nothing, if the post has come, too much is kept, no thread would issue it, or a
    /// buffer lies in device memory.
    #[inline(never)]
    pub(crate) fn keep_until_post(&self, link: &Link, operation: &Operation) -> bool {
        let is_first = !link.extras.has(Extras::EARLY);
        let is_kept = !operation.has_device_buffer() && link.keep_until_post(&self.origin, operation);
        if is_kept {
            self.touch(link);
        }
        if is_kept && is_first {
            self.origin.platform.note_kept_operation();
        }
        is_kept
    }
}

impl Link {
    #[inline]
    pub(super) fn is_posted(&self, origin: &Origin) -> bool {
        origin.state().count(Signal::Post, self.rank) != self.posts.load(Relaxed)
    }

    /// Ends the epoch of a post that has come, so that the next one can be told from it.
    #[inline]
    pub(super) fn use_post(&self) {
        self.posts.store(self.posts.load(Relaxed) ^ 1, Relaxed);
        self.status.show_post_used();
    }

    /// Locks the kept operations. The mutex's holder may wait for the network, so this makes progress between tries
    /// instead of blocking.
    fn early(&self, origin: &Origin) -> MutexGuard<'_, Early> {
        origin.wait_for(Cause::Post, Some(self.rank), || self.early.try_lock())
    }

    /// The post is usually about to come, and an operation that leaves at once overlaps with what the program does
    /// next. So the first operation of an epoch waits a moment before it is kept.
    fn keep_until_post(&self, origin: &Origin, operation: &Operation) -> bool {
        let patience = if self.extras.has(Extras::EARLY) { 0 } else { Tuning::POST_PATIENCE_NS };
        // A look at the clock takes as long as a neighbour's post, so some looks go without.
        if patience != 0 && (0..Tuning::QUICK_LOOKS_FOR_POST).any(|_| self.is_posted(origin)) {
            return false;
        }
        let mut deadline = None;
        origin.wait(Cause::Post, Some(self.rank), || {
            self.is_posted(origin) || {
                let now = origin.wire().now();
                now >= *deadline.get_or_insert(now + patience)
            }
        });
        if self.is_posted(origin) || patience != 0 && !origin.platform.can_issue_later() {
            return false;
        }
        origin.tick();
        let mut early = self.early(origin);
        // Another thread may have seen the post meanwhile, and issued what was kept.
        let is_early = !self.is_posted(origin) && !early.is_full();
        if !is_early {
            return false;
        }
        early.keep(operation, self.is_immediate());
        self.extras.insert(Extras::EARLY);

        true
    }

    /// Waits for the post, and issues the operations that were kept for it.
    #[inline(never)]
    pub(crate) fn await_post(&self, origin: &Origin) {
        origin.wait(Cause::Post, Some(self.rank), || self.is_posted(origin));
        if origin.is_threaded || self.extras.has(Extras::EARLY) {
            self.issue_kept(origin, &mut self.early(origin));
        }
        self.access.set(Access::Started);
    }

    /// Issues the kept operations if the post has come, on behalf of a rank that computes. Returns whether any may be
    /// left.
    ///
    /// The program's own calls on this target all take the same mutex first, so the route has one user at a time.
    pub(super) fn issue_if_posted(&self, origin: &Origin) -> bool {
        let Some(mut early) = self.early.try_lock() else { return true };
        if !early.operations.is_empty() && self.is_posted(origin) {
            self.issue_kept(origin, &mut early);
        }
        !early.operations.is_empty()
    }

    fn issue_kept(&self, origin: &Origin, early: &mut Early) {
        for operation in std::mem::take(&mut early.operations) {
            let refusal = origin.run(self.issue(origin, &operation, Epoch::Start)).err();
            early.error = early.error.take().or(refusal);
        }
    }

    /// Frees the copied sources, and returns the first error of a kept operation. Call it once the epoch's operations
    /// are complete at the origin.
    #[inline]
    pub(super) fn forget_early(&self, origin: &Origin) -> Result<()> {
        if !self.extras.has(Extras::EARLY) {
            return Ok(());
        }
        self.extras.remove(Extras::EARLY);
        std::mem::take(&mut *self.early(origin)).error.map_or(Ok(()), Err)
    }
}
