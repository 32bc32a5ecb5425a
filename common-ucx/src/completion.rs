//! Waiting for operations and flushes.

use crate::ledger::Mark;
use crate::link::Link;
use crate::{Error, Result, callback};
use smallvec::SmallVec;
use std::sync::Arc;

/// Work that may still be going on. Dropping it cancels nothing.
#[derive(Default)]
pub struct Completion {
    waits: SmallVec<[(Arc<Link>, Mark); 1]>,
    error: Option<Error>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    /// Buffers are free, results are in, and callbacks have run.
    Local,
    /// Also, writes have landed at the target.
    Remote,
}

impl Completion {
    pub(crate) fn of_ticket(link: Arc<Link>, ticket: u64) -> Self {
        Self { waits: [(link, Mark { writes: 0, ticket })].into(), error: None }
    }

    /// Adds all that has been started on `link`.
    pub(crate) fn include(&mut self, link: &Arc<Link>, scope: Scope) {
        let mut mark = link.ledger.mark();
        if scope == Scope::Local {
            mark.writes = 0;
        }
        if !settled(link, mark, &mut self.error) {
            drive(link, mark);
            self.waits.push((link.clone(), mark));
        }
    }

    /// Progresses the workers concerned and says whether the work is done, without blocking.
    ///
    /// An error comes only once UCX has let go of the buffers.
    pub fn poll(&mut self) -> Result<bool> {
        self.waits.retain(|(link, mark)| {
            if settled(link, *mark, &mut self.error) {
                return false;
            }
            drive(link, *mark);
            link.worker.progress_with_service();
            !settled(link, *mark, &mut self.error)
        });
        if self.waits.is_empty() { self.error.clone().map_or(Ok(true), Err) } else { Ok(false) }
    }

    /// Polls until done, calling `idle` between polls with no lock held.
    pub fn wait(mut self, idle: &mut dyn FnMut()) -> Result<()> {
        while !self.poll()? {
            callback::may_wait()?;
            idle();
        }
        Ok(())
    }

    /// Waits for both.
    pub fn merge(&mut self, other: Self) {
        self.waits.extend(other.waits);
        self.error = self.error.take().or(other.error);
    }
}

fn settled(link: &Link, mark: Mark, error: &mut Option<Error>) -> bool {
    let (finished, flushed) = (link.ledger.is_finished(mark), link.ledger.is_flushed(mark));
    // Read after the counters, which also move when work fails.
    let Some(failure) = link.health.get() else { return finished && flushed };
    error.get_or_insert_with(|| failure.clone());
    finished
}

fn drive(link: &Arc<Link>, mark: Mark) {
    if let Some(state) = link.worker.try_lock() {
        link.cover(&state, mark.writes);
    }
}
