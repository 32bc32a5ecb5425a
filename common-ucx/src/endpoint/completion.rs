//! Waiting for operations and flushes.

use super::counters::Snapshot;
use super::ucp::Endpoint;
use crate::worker::callback;
use crate::{Error, Result};
use smallvec::SmallVec;
use std::sync::Arc;

/// Work that may still be going on. Dropping it cancels nothing.
#[derive(Default)]
pub struct Completion {
    waits: SmallVec<[(Arc<Endpoint>, Snapshot); 1]>,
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
    pub(crate) fn of_ticket(endpoint: Arc<Endpoint>, ticket: u64) -> Self {
        Self { waits: [(endpoint, Snapshot { writes: 0, ticket })].into(), error: None }
    }

    /// Adds all that has been started on `endpoint`.
    pub(crate) fn include(&mut self, endpoint: &Arc<Endpoint>, scope: Scope) {
        let mut snapshot = endpoint.counters.snapshot();
        if scope == Scope::Local {
            snapshot.writes = 0;
        }
        if !is_over(endpoint, snapshot, &mut self.error) {
            try_to_flush(endpoint, snapshot);
            self.waits.push((endpoint.clone(), snapshot));
        }
    }

    /// Progresses the workers concerned and says whether the work is done, without blocking.
    ///
    /// An error comes only once UCX has stopped using the buffers.
    pub fn poll(&mut self) -> Result<bool> {
        self.waits.retain(|(endpoint, snapshot)| {
            if is_over(endpoint, *snapshot, &mut self.error) {
                return false;
            }
            try_to_flush(endpoint, *snapshot);
            endpoint.worker.progress_with_service();
            !is_over(endpoint, *snapshot, &mut self.error)
        });
        if self.waits.is_empty() { self.error.clone().map_or(Ok(true), Err) } else { Ok(false) }
    }

    /// Whether the work is done, with no progress made for it.
    pub(crate) fn has_ended(&self) -> bool {
        self.waits.iter().all(|(endpoint, snapshot)| is_over(endpoint, *snapshot, &mut None))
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

#[inline]
fn is_over(endpoint: &Endpoint, snapshot: Snapshot, error: &mut Option<Error>) -> bool {
    let (finished, flushed) = (endpoint.counters.is_finished(snapshot), endpoint.counters.is_flushed(snapshot));
    // Read after the counters, which also move when work fails.
    let Some(failure) = endpoint.failure.get() else { return finished && flushed };
    error.get_or_insert_with(|| failure.clone());
    finished
}

#[inline]
fn try_to_flush(endpoint: &Arc<Endpoint>, snapshot: Snapshot) {
    if endpoint.lacks_flush(snapshot.writes)
        && let Some(state) = endpoint.worker.try_lock()
    {
        endpoint.ensure_flush(&state, snapshot.writes);
    }
}
