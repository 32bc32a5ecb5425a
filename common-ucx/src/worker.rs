//! One UCP worker behind its lock.
//!
//! Only handlers run with a worker locked, and only the service worker has handlers. So the one lock order is
//! service worker, then another.

use crate::context::Context;
use crate::error::check;
use crate::flight::{Finished, InFlight};
use crate::handler::Handler;
use crate::link::Link;
use crate::remote::Keys;
use crate::send::Outbox;
use crate::sleep::Alarm;
use crate::{Error, Result, callback};
use ffi_headers::ucx::*;
use parking_lot::{Mutex, ReentrantMutex, ReentrantMutexGuard};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::{Cell, RefCell};
use std::ptr;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::*};

/// What the workers of one pool have in common.
pub(crate) struct Common {
    pub endpoint_bound: u64,
    pub worker_bound: u64,
    pub alarm: Alarm,
    pub failures: AtomicU64,
    pub panics: AtomicU64,
    pub sends: AtomicUsize,
    pub buffers: Mutex<Vec<Vec<u8>>>,
}

impl Common {
    pub fn run_callback(&self, code: impl FnOnce()) {
        if !callback::run(code) {
            self.panics.fetch_add(1, Relaxed);
        }
    }
}

#[repr(align(128))]
pub(crate) struct Worker {
    state: ReentrantMutex<State>,
    /// UCX requests in flight, which need this worker to be progressed.
    requests: AtomicUsize,
    pub links: Mutex<Vec<Arc<Link>>>,
    /// The pool's service worker, unless this is it.
    pub service: Option<Arc<Worker>>,
    pub common: Arc<Common>,
}

#[derive(Default)]
pub(crate) struct State {
    /// Null once closed.
    handle: Cell<ucp_worker_h>,
    context: Cell<Option<Arc<Context>>>,
    pub keys: RefCell<FxHashMap<u64, Keys>>,
    /// Operations that UCX has yet to complete, and that somebody still waits for.
    pub flights: RefCell<FxHashSet<*mut InFlight>>,
    /// Completion callbacks, kept until the lock is released.
    pub finished: RefCell<Vec<Finished>>,
    pub outbox: Outbox,
    pub handlers: RefCell<Vec<Arc<Handler>>>,
    /// Unflushed writes and unfinished reads.
    pub outstanding: Cell<u64>,
    /// Writes for which no flush has started.
    pub uncovered: Cell<u64>,
    failures_seen: Cell<u64>,
}

// SAFETY: UCX lets any thread use a serialized worker, and every `Rc` and flight is used under the lock.
unsafe impl Send for State {}

impl State {
    pub fn handle(&self) -> Result<ucp_worker_h> {
        Some(self.handle.get()).filter(|handle| !handle.is_null()).ok_or(Error::Closed)
    }

    /// Endpoints that are still open go with the worker.
    pub fn destroy(&self) {
        self.keys.take();
        let handle = self.handle.take();
        if !handle.is_null() {
            // SAFETY: the handle is live, and nobody can reach it any more.
            unsafe { ucp_worker_destroy(handle) };
        }
        self.context.take();
    }

    /// Leaves the worker to the end of the process: UCX cannot cancel its requests.
    pub fn abandon(&self) {
        self.handle.take();
        std::mem::forget((self.context.take(), self.keys.take()));
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.destroy();
    }
}

impl Worker {
    pub fn new(context: &Arc<Context>, common: &Arc<Common>, service: Option<Arc<Self>>) -> Result<Arc<Self>> {
        let params = ucp_worker_params_t {
            field_mask: UCP_WORKER_PARAM_FIELD_THREAD_MODE.into(),
            thread_mode: UCS_THREAD_MODE_SERIALIZED,
            ..Default::default()
        };
        let mut handle = ptr::null_mut();
        // SAFETY: a live context, which the worker then holds.
        check("worker_create", unsafe { ucp_worker_create(context.handle, &params, &mut handle) })?;
        let state = State::default();
        state.handle.set(handle);
        state.context.set(Some(context.clone()));
        let state = ReentrantMutex::new(state);
        Ok(Arc::new(Self { state, requests: 0.into(), links: Mutex::default(), service, common: common.clone() }))
    }

    pub fn lock(&self) -> ReentrantMutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn try_lock(&self) -> Option<ReentrantMutexGuard<'_, State>> {
        self.state.try_lock()
    }

    pub fn address(&self) -> Result<Box<[u8]>> {
        let state = self.lock();
        let (handle, mut address, mut len) = (state.handle()?, ptr::null_mut(), 0);
        // SAFETY: the worker is locked, and the address is copied before its release.
        unsafe {
            check("worker_get_address", ucp_worker_get_address(handle, &mut address, &mut len))?;
            let bytes = std::slice::from_raw_parts(address.cast::<u8>(), len).into();
            ucp_worker_release_address(handle, address);
            Ok(bytes)
        }
    }

    pub fn describe(&self) -> Result<String> {
        let state = self.lock();
        let handle = state.handle()?;
        // SAFETY: the worker is locked, and the stream is open.
        crate::capabilities::printed(|out| unsafe { ucp_worker_print_info(handle, out) })
    }

    pub fn has_requests(&self) -> bool {
        self.requests.load(SeqCst) > 0
    }

    pub fn request_started(&self) {
        self.requests.fetch_add(1, SeqCst);
        self.common.alarm.ring_if_asleep();
    }

    pub fn request_ended(&self) {
        self.requests.fetch_sub(1, Release);
    }

    /// Does nothing inside a callback, or while another thread has the worker.
    pub fn progress(&self) -> usize {
        if callback::inside() {
            return 0;
        }
        let Some(state) = self.try_lock() else { return 0 };
        let Ok(handle) = state.handle() else { return 0 };
        // SAFETY: the worker is locked, and this thread is not inside UCX.
        let events = unsafe { ucp_worker_progress(handle) } as usize;
        self.abort_failed_links(&state);
        let finished = state.finished.take();
        drop(state);
        if events > 0 && self.service.is_none() {
            // The events that the sleeper armed for may be used up.
            self.common.alarm.ring_if_asleep();
        }
        let callbacks = finished.len();
        finished.into_iter().for_each(Finished::deliver);
        events + callbacks
    }

    /// A failure may have shown on another of the peer's endpoints, so every worker looks for itself.
    fn abort_failed_links(&self, state: &State) {
        let failures = self.common.failures.load(Acquire);
        if state.failures_seen.replace(failures) != failures {
            let links = self.links.lock().clone();
            links.iter().filter(|link| link.health.get().is_some()).for_each(|link| link.abort(state));
        }
    }

    /// For waits: a peer may need us to serve it before it answers.
    pub fn progress_with_service(&self) -> usize {
        self.progress() + self.service.as_deref().map_or(0, Self::progress)
    }
}
