//! The UCP endpoint from one worker to one peer, with its flushes and its failure.
//!
//! A worker owns what is pending on its endpoints, and each pending thing keeps its endpoint alive. Since these types
//! point at each other, all of them are declared here.

use super::counters::Counters;
use super::operation::Operation;
use super::spares::Spares;
use crate::context::Lanes;
use crate::error::check;
use crate::ffi::{Started, notifying, printed};
use crate::{Callback, Capabilities, Error, Result, worker};
use ffi_headers::ucx::*;
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr;
use std::rc::Rc;
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering::*};
use std::sync::{Arc, OnceLock};

/// The most bytes that the header of a message may have.
pub const MAX_HEADER_BYTES: usize = 128;

pub(crate) type Worker = worker::Worker<Endpoint, Tables>;
pub(crate) type State = worker::State<Tables>;

/// The first failure seen on any endpoint of a peer.
pub(crate) type FirstFailure = OnceLock<Error>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Plain,
    /// UCX watches the peer, and can cancel requests.
    DetectsFailure,
    /// A second endpoint beside one that detects failure, since on that one UCX 1.15 and later has no atomics.
    AtomicsOnly,
    /// One more, for messages that the peer may leave unread for long.
    Aside,
}

/// Methods that take the worker's `State` need its lock, which also orders the relaxed fields.
#[repr(align(128))]
pub(crate) struct Endpoint {
    pub worker: Arc<Worker>,
    pub counters: Counters,
    pub failure: Arc<FirstFailure>,
    /// Null once closed.
    handle: AtomicPtr<ucp_ep>,
    pub mode: Mode,
    lanes: OnceLock<Lanes>,
    /// Writes for which a flush has started.
    flush_started: AtomicU64,
    outstanding: AtomicU64,
    /// Messages whose data UCX has yet to take.
    pub sends: AtomicUsize,
}

/// What the endpoints of one worker keep under its lock.
#[derive(Default)]
pub(crate) struct Tables {
    /// For each remote memory, the key for put and get and the one for atomic operations. Mostly they are the same.
    pub keys: RefCell<FxHashMap<u64, [Option<Rc<Key>>; 2]>>,
    /// Operations that UCX has yet to complete, and that somebody still waits for.
    pub(super) in_flight: RefCell<Vec<*mut InFlight>>,
    /// Completion callbacks, kept until the lock is released.
    pub finished: RefCell<Vec<Finished>>,
    /// Sends of handlers that must wait until UCX's progress has returned.
    pub postponed: RefCell<Vec<Box<dyn FnOnce() + Send>>>,
    pub spare_envelopes: Spares<Envelope>,
    pub(super) spare_operations: Spares<InFlight>,
    spare_flushes: Spares<Flush>,
    /// Unflushed writes and unfinished reads.
    pub outstanding: Cell<u64>,
    /// Writes for which no flush has started.
    writes_without_flush: Cell<u64>,
    /// The worker's next progress starts a flush. Until then, this counts as one of its requests.
    pub(super) is_flush_due: Cell<bool>,
    pub(super) failures_seen: Cell<u64>,
}

// SAFETY: every `Rc` and raw pointer in the tables is used only under the worker's lock.
unsafe impl Send for Tables {}

/// An operation that UCX has yet to complete.
pub(super) struct InFlight {
    pub(super) operation: Operation,
    pub(super) key: Rc<Key>,
    pub(super) stage: Stage,
    /// Its place in `Tables::in_flight`, while it is awaited.
    pub(super) position: usize,
}

pub(super) enum Stage {
    /// Still within the call that starts it. UCX may leave the outcome here.
    Starting(ucs_status_t),
    Awaited {
        ticket: u64,
        callback: Option<Callback>,
    },
    /// Its waiters have their answer.
    Concluded,
}

/// An operation whose callback is yet to run.
pub(crate) struct Finished {
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) ticket: u64,
    pub(super) callback: Callback,
    pub(super) outcome: Result<()>,
}

/// What UCX reads until a send is complete.
pub(crate) struct Envelope {
    pub header: [u8; MAX_HEADER_BYTES],
    pub data: *const u8,
    pub len: usize,
    pub buffer: Vec<u8>,
    pub endpoint: Arc<Endpoint>,
}

/// A remote key, unpacked for one endpoint. Operations in flight share it, so it outlasts them.
pub(crate) struct Key {
    handle: ucp_rkey_h,
    pub endpoint: Arc<Endpoint>,
}

impl Key {
    pub fn handle(&self) -> ucp_rkey_h {
        self.handle
    }

    /// # Safety
    /// `packed` is a key as UCX packed it, and `state` belongs to the worker of `endpoint`.
    pub unsafe fn unpack(endpoint: &Arc<Endpoint>, state: &State, packed: &[u8]) -> Result<Rc<Self>> {
        let (ep, mut handle) = (endpoint.handle(state)?, ptr::null_mut());
        // SAFETY: the caller's promise.
        check("ep_rkey_unpack", unsafe { ucp_ep_rkey_unpack(ep, packed.as_ptr().cast(), &mut handle) })?;
        Ok(Rc::new(Self { handle, endpoint: endpoint.clone() }))
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        // SAFETY: keys are dropped with their worker locked, before it is destroyed.
        unsafe { ucp_rkey_destroy(self.handle) }
    }
}

struct Flush {
    endpoint: Arc<Endpoint>,
    writes: u64,
}

impl Worker {
    /// Makes sure that a flush of every write so far has started.
    pub(super) fn flush_endpoints(&self, state: &State) {
        let endpoints = self.endpoints.lock().clone();
        endpoints.iter().for_each(|endpoint| endpoint.ensure_flush(state, endpoint.counters.snapshot().writes));
    }
}

impl Endpoint {
    pub fn connect(worker: &Arc<Worker>, address: &[u8], failure: Arc<FirstFailure>, mode: Mode) -> Result<Arc<Self>> {
        let state = worker.lock();
        let endpoint = Arc::new(Self {
            worker: worker.clone(),
            counters: Counters::default(),
            failure,
            handle: AtomicPtr::default(),
            mode,
            lanes: OnceLock::new(),
            flush_started: 0.into(),
            outstanding: 0.into(),
            sends: 0.into(),
        });
        let fields =
            UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
        let params = ucp_ep_params_t {
            field_mask: fields.into(),
            address: address.as_ptr().cast(),
            err_mode: if mode == Mode::DetectsFailure {
                UCP_ERR_HANDLING_MODE_PEER
            } else {
                UCP_ERR_HANDLING_MODE_NONE
            },
            err_handler: ucp_err_handler_t { cb: Some(endpoint_failed), arg: Arc::as_ptr(&endpoint).cast_mut().cast() },
            ..Default::default()
        };
        let mut ep = ptr::null_mut();
        // SAFETY: the worker is locked, and keeps the endpoint for as long as UCX may report on it.
        endpoint.report("ep_create", unsafe { ucp_ep_create(state.handle()?, &params, &mut ep) })?;
        endpoint.handle.store(ep, Relaxed);
        worker.endpoints.lock().push(endpoint.clone());
        worker.common.wakeup.signal_if_asleep();
        Ok(endpoint)
    }

    #[inline]
    pub fn check_failure(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    #[inline]
    pub fn handle(&self, _locked: &State) -> Result<ucp_ep_h> {
        self.check_failure()?;
        Some(self.handle.load(Relaxed)).filter(|ep| !ep.is_null()).ok_or(Error::Closed)
    }

    pub fn capabilities(&self) -> Result<&Capabilities> {
        self.lanes().map(|lanes| &lanes.capabilities)
    }

    pub fn lanes(&self) -> Result<&Lanes> {
        if let Some(known) = self.lanes.get() {
            return Ok(known);
        }
        let state = self.worker.lock();
        let ep = self.handle(&state)?;
        // SAFETY: a live endpoint of a locked worker, and an open stream.
        let text = printed(|out| unsafe { ucp_ep_print_info(ep, out) })?;
        Ok(self.lanes.get_or_init(|| Lanes::of_endpoint(&text, crate::version())))
    }

    /// Marks the peer as failed unless `status` is success.
    #[inline]
    pub fn report(&self, call: &'static str, status: ucs_status_t) -> Result<()> {
        check(call, status).inspect_err(|error| {
            if self.failure.set(error.clone()).is_ok() {
                self.worker.common.failures.fetch_add(1, Release);
            }
        })
    }

    /// The error of a call that started nothing. Only a broken connection marks the peer.
    pub fn start_error(&self, call: &'static str, status: ucs_status_t) -> Error {
        if ![UCS_ERR_INVALID_PARAM, UCS_ERR_UNSUPPORTED, UCS_ERR_NO_MEMORY].contains(&status) {
            let _ = self.report(call, status);
        }
        Error::Ucx { call, status }
    }

    pub fn add_outstanding(&self, state: &State, change: i64) {
        self.outstanding.store(self.outstanding.load(Relaxed).wrapping_add_signed(change), Relaxed);
        state.tables.outstanding.set(state.tables.outstanding.get().wrapping_add_signed(change));
    }

    pub fn is_full(&self, state: &State) -> bool {
        let common = &self.worker.common;
        self.outstanding.load(Relaxed) >= common.endpoint_bound || state.tables.outstanding.get() >= common.worker_bound
    }

    /// Flushes begin at half a bound, so that a steady stream seldom reaches it.
    #[inline]
    pub fn count_write(self: &Arc<Self>, state: &State) {
        self.counters.count_write();
        self.add_outstanding(state, 1);
        state.tables.writes_without_flush.update(|count| count + 1);
        let (common, writes) = (&self.worker.common, self.counters.snapshot().writes);
        if 2 * state.tables.writes_without_flush.get() >= common.worker_bound {
            self.worker.flush_endpoints(state);
        } else if 2 * (writes - self.flush_started.load(Relaxed)) >= common.endpoint_bound {
            self.ensure_flush(state, writes);
        } else if self.may_strand_writes() && !state.tables.is_flush_due.replace(true) {
            self.worker.request_started();
        }
    }

    /// UCX calls a write over TCP complete while it still holds the end of it. Nobody progresses a thread's worker that
    /// has no request, so without a flush that end would stay.
    fn may_strand_writes(&self) -> bool {
        self.worker.service.is_some() && self.lanes().is_ok_and(|lanes| lanes.puts_by_tcp)
    }

    /// Whether no flush of the first `writes` writes has started. Without the worker's lock, a yes may be out of date.
    #[inline]
    pub fn lacks_flush(&self, writes: u64) -> bool {
        self.flush_started.load(Relaxed) < writes
    }

    /// Makes sure that a flush of the first `writes` writes has started.
    pub fn ensure_flush(self: &Arc<Self>, state: &State, writes: u64) {
        if self.lacks_flush(writes) {
            self.start_flush(state);
        }
    }

    pub fn start_flush(self: &Arc<Self>, state: &State) {
        let writes = self.counters.snapshot().writes;
        let newly_flushed = writes - self.flush_started.load(Relaxed);
        self.flush_started.store(writes, Relaxed);
        state.tables.writes_without_flush.update(|count| count - newly_flushed);
        let Ok(ep) = self.handle(state) else { return self.flushed(state, writes, UCS_ERR_CANCELED) };
        let flush = state.tables.spare_flushes.place(Flush { endpoint: self.clone(), writes });
        // SAFETY: a live endpoint of a locked worker; the callback takes the flush back.
        let status = match unsafe { ucp_ep_flush_nbx(ep, &notifying(Some(flush_ended), flush)) }.into() {
            Started::Request(_) => return self.worker.request_started(),
            Started::Done => UCS_OK,
            Started::Failed(status) => status,
        };
        // SAFETY: without a request the callback does not run.
        drop(unsafe { state.tables.spare_flushes.take(flush) });
        self.flushed(state, writes, status);
    }

    /// A failure is reported first, so that whoever sees the counter move also sees it.
    pub(super) fn flushed(&self, state: &State, writes: u64, status: ucs_status_t) {
        let _ = self.report("flush", status);
        self.add_outstanding(state, -(self.counters.record_flush(writes) as i64));
    }

    pub(super) fn force_close(&self) {
        let ep = self.handle.swap(ptr::null_mut(), Relaxed);
        if ep.is_null() {
            return;
        }
        let mut params = notifying(Some(close_ended), Arc::as_ptr(&self.worker).cast_mut());
        params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        params.flags = UCP_EP_CLOSE_FLAG_FORCE;
        // SAFETY: a live endpoint of a locked worker, closed once.
        if let Started::Request(_) = unsafe { ucp_ep_close_nbx(ep, &params) }.into() {
            self.worker.request_started();
        }
    }

    /// For when the worker goes, and takes the endpoint with it.
    pub fn forget_handle(&self, _locked: &State) {
        self.handle.store(ptr::null_mut(), Relaxed);
    }
}

unsafe extern "C" fn endpoint_failed(endpoint: *mut c_void, _ep: ucp_ep_h, status: ucs_status_t) {
    // SAFETY: the worker that is being progressed holds the endpoint.
    let _ = unsafe { &*endpoint.cast::<Endpoint>() }.report("connection", status);
}

unsafe extern "C" fn flush_ended(request: *mut c_void, status: ucs_status_t, flush: *mut c_void) {
    // SAFETY: the flush of `start_flush` and its request come back once, from the worker that is being progressed.
    unsafe {
        ucp_request_free(request);
        let Flush { endpoint, .. } = &*flush.cast();
        let worker = &*Arc::as_ptr(&endpoint.worker);
        let state = worker.lock();
        let Flush { endpoint, writes } = state.tables.spare_flushes.take(flush.cast());
        endpoint.flushed(&state, writes, status);
        worker.request_ended();
    }
}

unsafe extern "C" fn close_ended(request: *mut c_void, _status: ucs_status_t, worker: *mut c_void) {
    // SAFETY: the request comes back once, from the worker that is being progressed.
    unsafe {
        ucp_request_free(request);
        (*worker.cast::<Worker>()).request_ended();
    }
}
