//! Progress of a worker with its endpoints: running the callbacks that are due, and ending the work that cannot finish.

use super::operation::Operation;
use super::request;
use super::ucp::{Endpoint, Finished, Mode, State, Worker};
use ffi_headers::ucx::UCS_OK;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

impl Worker {
    /// Does nothing inside a callback, or while another thread has the worker.
    pub fn progress(&self) -> usize {
        let Some((state, events)) = self.try_progress() else { return 0 };
        let callbacks = self.has_chores(&state).then(|| self.do_chores(&state));
        drop(state);
        if events > 0 && self.service.is_none() {
            self.common.wakeup.events_taken();
        }
        let Some(callbacks) = callbacks else { return events };
        let count = callbacks.len();
        callbacks.into_iter().for_each(Finished::deliver);
        events + count
    }

    /// Nearly every turn of a wait has none, and the length of a turn adds to the latency of an operation.
    #[inline]
    fn has_chores(&self, State { tables, .. }: &State) -> bool {
        !tables.postponed.borrow().is_empty()
            || !tables.finished.borrow().is_empty()
            || tables.is_flush_due.get()
            || tables.failures_seen.get() != self.common.failures.load(Acquire)
    }

    /// Does what had to wait until UCX's progress has returned, and gives the callbacks that are due.
    #[inline(never)]
    fn do_chores(&self, state: &State) -> Vec<Finished> {
        state.tables.postponed.take().into_iter().for_each(|send| send());
        if state.tables.is_flush_due.take() {
            self.flush_endpoints(state);
            self.request_ended();
        }
        self.abort_failed_endpoints(state);
        state.tables.finished.take()
    }

    /// A failure may have shown on another of the peer's endpoints, so every worker looks for itself.
    fn abort_failed_endpoints(&self, state: &State) {
        let failures = self.common.failures.load(Acquire);
        if state.tables.failures_seen.replace(failures) != failures {
            let endpoints = self.endpoints.lock().clone();
            endpoints
                .iter()
                .filter(|endpoint| endpoint.failure.get().is_some())
                .for_each(|endpoint| endpoint.abort(state));
        }
    }

    /// For waits: a peer may need us to serve it before it answers.
    pub fn progress_with_service(&self) -> usize {
        self.progress() + self.service.as_deref().map_or(0, Self::progress)
    }

    /// Ends the worker, and fails the operations that UCX has not completed. Never inside a callback.
    pub fn close(&self) {
        let state = self.lock();
        let endpoints = std::mem::take(&mut *self.endpoints.lock());
        endpoints.iter().for_each(|endpoint| endpoint.forget_handle(&state));
        drop(state.tables.postponed.take());
        let keys = state.tables.keys.take();
        // SAFETY: the endpoints have forgotten their handles. With no request in flight, the table held every key.
        // An abandoned worker is never progressed.
        let handlers = unsafe {
            if self.has_requests() {
                std::mem::forget(keys);
                let handlers = state.abandon();
                endpoints.iter().for_each(|endpoint| request::fail_pending(endpoint, &state, |_| true));
                handlers
            } else {
                drop(keys);
                state.destroy()
            }
        };
        let finished = state.tables.finished.take();
        drop(state);
        finished.into_iter().for_each(Finished::deliver);
        drop(handlers);
    }
}

impl Endpoint {
    /// Ends the operations of a failed peer or a closing pool, where that is possible. Never inside a callback.
    pub fn abort(self: &Arc<Self>, state: &State) {
        let writes = self.counters.snapshot().writes;
        self.ensure_flush(state, writes);
        if self.mode == Mode::DetectsFailure {
            self.force_close();
        }
        if self.failure.get().is_some() {
            // Its writes will never land, and must not count against the bounds for ever.
            self.flushed(state, writes, UCS_OK);
            // SAFETY: an atomic operation uses none of the caller's memory. UCX loses track of queued ones.
            unsafe { request::fail_pending(self, state, Operation::is_atomic) };
        }
    }
}
