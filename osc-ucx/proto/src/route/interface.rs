//! What every route does: it moves data, says when that is complete, and carries locks and signals.

use super::counters::CounterPlace;
use super::lock_messages::LockMessages;
use super::origin::Origin;
use crate::channel::{Level, Outbox, Ticket};
use crate::format::{Flags, Header};
use crate::memory::{Area, Contiguous, Job, NativeFlush, NativeWords};
use crate::protocol::{Epoch, Protocol};
use crate::regions::RecentMapping;
use crate::step::{Cause, Step, Wait};
use crate::sync::{NotifyCounters, Signal, State};
use crate::{Operation, Result};
use std::ops::Range;
use std::sync::Arc;

/// The way to one target.
pub(crate) trait Route: Data + Completion + Synchronisation + Send + Sync {
    fn rank(&self) -> u32;
    /// The window asks for this once, when the route is made.
    fn shortcut(&self) -> Shortcut;
    /// Whether these addresses of a dynamic window lie in one region that the route has mapped.
    fn has_mapped_region(&self, _addresses: Range<u64>) -> bool {
        false
    }
    /// The target's counters, if they are open and mapped.
    fn counters(&self) -> Option<NotifyCounters> {
        None
    }
    /// The target's state region, if it is mapped.
    fn state(&self) -> Option<&State> {
        None
    }
}

/// Moves data. The window has checked the epoch, the counter and, unless it is dynamic, the range.
pub(crate) trait Data {
    /// Starts an operation that is not empty, and then its notification. If the operation fails, the counter stays as it is.
    fn issue<'a>(&'a self, origin: &'a Origin, operation: &'a Operation, epoch: Epoch) -> Step<'a, Protocol>;
    /// As [`Self::issue`], for an operation at `offset` with no notification, if that is quick and needs no wait.
    /// Otherwise it gives None, and has changed nothing.
    fn try_plain(&self, _: &Origin, _: &Contiguous, _offset: u64, _: Epoch) -> Option<Result<Protocol>> {
        None
    }

    /// Adds one to a counter once all earlier puts, accumulates and notified operations are done at the target. Those
    /// leave without a flush. A remote flush completes the notification too.
    fn notify<'a>(&'a self, origin: &'a Origin, counter: u32) -> Step<'a>;
    /// Checks that all of an operation's range on a dynamic window is attached. It moves nothing, and its error is
    /// about this operation alone.
    fn check_attached<'a>(&'a self, origin: &'a Origin, operation: &'a Operation) -> Step<'a>;
    /// The operation as work for this process's GPU, if that can do it and the target stays mapped as long as the route.
    fn job(&self, _: &Origin, _: &Operation) -> Option<Job> {
        None
    }
    /// Prepares notifications to the counters that the target has just set.
    fn open_counters(&self, origin: &Origin, place: &CounterPlace) -> Result<()>;
}

/// Says what is outstanding. The defaults suit a route whose operations are complete once they are issued.
pub(crate) trait Completion {
    /// Marks the operations issued so far, and sends what `level` needs. It gives None if there is nothing to wait for
    /// and nothing to report.
    fn mark<'a>(&'a self, _: &'a Origin, _: Level) -> Step<'a, Option<Mark>> {
        Step::done(None)
    }
    /// Says whether the marked operations are complete. The step itself never needs the target's CPU.
    fn poll<'a>(&'a self, _: &'a Origin, _: &'a mut Mark) -> Step<'a, bool> {
        Step::done(true)
    }
    /// Reports, once, what the target could not do.
    fn take_error(&self) -> Result<()> {
        Ok(())
    }
    /// Says whether any thread may have anything under way.
    fn is_busy(&self) -> bool {
        false
    }
    /// Returns the last batch that is not known to be applied, if its number is above `known`.
    fn unapplied(&self, _known: u64) -> Option<Ticket> {
        None
    }
    /// Handles a reply of the target. It returns false for one that answers nothing.
    fn receive_reply(&self, _: &Origin, _: Header, _body: &[u8]) -> bool {
        false
    }
}

/// Carries locks and signals. A *signal* is a post, a complete, or a round of a barrier.
pub(crate) trait Synchronisation {
    fn lock_words(&self) -> LockWords<'_>;
    /// Says how complete the operations must be before the lock is released, or None if the release travels behind
    /// them.
    fn level_before_unlock(&self) -> Option<Level> {
        Some(Level::Remote)
    }
    /// Sends a post or a round of a barrier, which is ordered after nothing but this CPU's stores.
    fn signal(&self, origin: &Origin, signal: Signal);
    /// Says how complete the operations must be before [`Self::signal_behind_operations`], if they need a flush at all.
    fn level_before_signal(&self) -> Option<Level> {
        None
    }
    /// Sends a complete or a fence of two ranks, which the target sees only once the operations are applied.
    fn signal_behind_operations<'a>(&'a self, origin: &'a Origin, signal: Flags) -> Step<'a>;
    /// The step is done once the target will get such signals without further help from this process.
    fn finish_signals<'a>(&'a self, _: &'a Origin) -> Step<'a> {
        Step::done(())
    }
    /// Ends what no flush waits for, but which must not outlive the window.
    fn close(&self) -> Step<'_> {
        Step::done(())
    }
}

/// A mark names the operations that one flush or request waits for, by their last number in each queue of a route.
#[derive(Default)]
pub(crate) struct Mark {
    pub batch: u64,
    /// This is a job in the window's queue for its GPU, of which the route knows nothing.
    pub job: u64,
    pub(super) offer: u64,
    pub(super) rdma_operation: u64,
    pub(super) notification: u64,
    /// The transport's flush, until it is over.
    pub(super) native: Option<NativeFlush>,
}

/// This says who changes the lock words in a target's state region.
#[derive(Clone, Copy)]
pub(crate) enum LockWords<'a> {
    Cpu(&'a State),
    Adapter(&'a NativeWords),
    /// The target's CPU changes them when a message asks it to.
    ByMessage(&'a LockMessages),
}

/// A shortcut lets a window serve the commonest calls without calling the route. The default allows nothing.
#[derive(Default)]
pub(crate) struct Shortcut {
    /// The target's memory and locks, if this CPU may use both directly.
    pub direct: Option<(Area, State)>,
    /// On a dynamic window that memory is empty, and this is the region that the route has last mapped.
    pub recent: Option<Arc<RecentMapping>>,
    /// This is the route's outbox, if a settled outbox means that a flush has nothing to do.
    pub outbox: Option<Arc<Outbox<dyn Send>>>,
    /// Every lock and every operation on host memory is complete when it returns.
    pub is_immediate: bool,
}

impl dyn Route + '_ {
    /// Pauses until the marked operations are complete. An error of the target stays for a later flush to report.
    pub(super) async fn reach(&self, origin: &Origin, mark: Option<Mark>) -> Result<()> {
        let (Some(mut mark), mut wait) = (mark, Wait::new(Cause::Completion, self.rank())) else { return Ok(()) };
        while !self.poll(origin, &mut mark).await? {
            wait.pause().await;
        }
        wait.end().await;
        Ok(())
    }

    /// Completes the operations issued so far at the target, and reports what the target could not do.
    pub async fn flush(&self, origin: &Origin) -> Result<()> {
        self.complete(origin, Level::Remote).await
    }

    /// Does the same for any level of completion.
    pub async fn complete(&self, origin: &Origin, level: Level) -> Result<()> {
        self.reach(origin, self.mark(origin, level).await?).await?;
        self.take_error()
    }
}

impl<'a> Step<'a, Protocol> {
    /// Notifies after this step, if the operation has a counter. It is for protocols that do not carry the notification
    /// themselves.
    #[inline(always)]
    pub(super) fn then_notify(self, route: &'a impl Data, origin: &'a Origin, operation: &Operation) -> Self {
        let Some(counter) = operation.counter else { return self };
        self.then(move |protocol| route.notify(origin, counter).map(move |()| protocol))
    }
}
