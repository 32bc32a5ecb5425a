//! Ends a pool in bounded time and without a word from UCX, whatever its peers are doing.

use super::Pool;
use crate::endpoint::{Endpoint, State, Worker};
use crate::memory::own;
use crate::worker::callback;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Cancelling needs no peer, only a few rounds of progress.
const CANCEL_TIMEOUT: Duration = Duration::from_millis(200);

impl Pool {
    /// Gives unfinished work `Config::shutdown_timeout` to leave, then releases workers and handlers. Every later use
    /// of the pool or its peers fails. The context goes with the last [`Memory`](crate::Memory).
    ///
    /// Dropping the pool does the same, but a handler that holds the pool keeps it from being dropped.
    /// Inside a handler or callback this does nothing.
    pub fn shutdown(&self) {
        if callback::inside() || self.workers.context.write().take().is_none() {
            return;
        }
        self.wake();
        let mut workers = self.workers.free_list.close();
        workers.extend(self.loopback.lock().take().map(|endpoint| endpoint.worker.clone()));
        workers.extend(self.workers.service.get().cloned());

        // UCX may hold the tail of a message that it has called complete, so every endpoint is flushed.
        for_each_endpoint(&workers, |endpoint, state| endpoint.start_flush(state));
        drain(&workers, self.shutdown_timeout);
        // A put to this process's own memory may still land, and nobody could learn when it has.
        if workers.iter().any(|worker| worker.has_requests()) {
            own::keep_used();
            std::mem::forget(std::mem::take(&mut *self.workers.kept.lock()));
        }
        workers.iter().for_each(|worker| drop(worker.lock().tables.keys.take()));
        for_each_endpoint(&workers, |endpoint, state| endpoint.abort(state));
        drain(&workers, CANCEL_TIMEOUT);
        workers.iter().for_each(|worker| worker.close());
        let handlers = std::mem::take(&mut *self.handlers.lock());
        drop((handlers, std::mem::take(&mut *self.peers.lock())));
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shutdown();
    }
}

fn for_each_endpoint(workers: &[Arc<Worker>], action: impl Fn(&Arc<Endpoint>, &State)) {
    for worker in workers {
        let state = worker.lock();
        let endpoints = worker.endpoints.lock().clone();
        endpoints.iter().for_each(|endpoint| action(endpoint, &state));
    }
}

fn drain(workers: &[Arc<Worker>], timeout: Duration) {
    let start = Instant::now();
    while workers.iter().any(|worker| worker.has_requests()) && start.elapsed() < timeout {
        if workers.iter().map(|worker| worker.progress()).sum::<usize>() == 0 {
            std::thread::yield_now();
        }
    }
}
