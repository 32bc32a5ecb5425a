//! The endpoint from one worker to one peer, with its flushes and its failure.

use crate::capabilities::{Capabilities, printed};
use crate::error::{Started, check};
use crate::ledger::Ledger;
use crate::operation::Operation;
use crate::worker::{State, Worker};
use crate::{Error, Result, flight};
use ffi_headers::ucx::*;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering::*};
use std::sync::{Arc, OnceLock};

/// The first failure seen on any endpoint of a peer.
pub(crate) type Health = OnceLock<Error>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Plain,
    /// UCX watches the peer, and can cancel requests.
    Watched,
    /// Beside a watched endpoint, on which UCX's newer protocols have no atomic operations.
    AtomicsOnly,
}

/// Methods that take the worker's `State` need its lock, which also orders the relaxed fields.
#[repr(align(128))]
pub(crate) struct Link {
    pub worker: Arc<Worker>,
    pub ledger: Ledger,
    pub health: Arc<Health>,
    /// Null once closed.
    endpoint: AtomicPtr<ucp_ep>,
    pub mode: Mode,
    capabilities: OnceLock<Capabilities>,
    /// Writes for which a flush has started.
    covered: AtomicU64,
    outstanding: AtomicU64,
    /// Messages whose data UCX has yet to take.
    pub sends: AtomicUsize,
}

struct Flush {
    link: Arc<Link>,
    writes: u64,
}

/// Request parameters that make UCX call `callback` with `data`.
pub(crate) fn notifying<T>(callback: ucp_send_nbx_callback_t, data: *mut T) -> ucp_request_param_t {
    let mut params = ucp_request_param_t {
        op_attr_mask: UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        user_data: data.cast(),
        ..Default::default()
    };
    params.cb.send = callback;
    params
}

impl Link {
    pub fn connect(worker: &Arc<Worker>, address: &[u8], health: Arc<Health>, mode: Mode) -> Result<Arc<Self>> {
        let state = worker.lock();
        let link = Arc::new(Self {
            worker: worker.clone(),
            ledger: Ledger::new(),
            health,
            endpoint: AtomicPtr::default(),
            mode,
            capabilities: OnceLock::new(),
            covered: 0.into(),
            outstanding: 0.into(),
            sends: 0.into(),
        });
        let fields =
            UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
        let params = ucp_ep_params_t {
            field_mask: fields.into(),
            address: address.as_ptr().cast(),
            err_mode: if mode == Mode::Watched { UCP_ERR_HANDLING_MODE_PEER } else { UCP_ERR_HANDLING_MODE_NONE },
            err_handler: ucp_err_handler_t { cb: Some(endpoint_failed), arg: Arc::as_ptr(&link).cast_mut().cast() },
            ..Default::default()
        };
        let mut endpoint = ptr::null_mut();
        // SAFETY: the worker is locked, and keeps the link for as long as UCX may report on it.
        link.report("ep_create", unsafe { ucp_ep_create(state.handle()?, &params, &mut endpoint) })?;
        link.endpoint.store(endpoint, Relaxed);
        worker.links.lock().push(link.clone());
        worker.common.alarm.ring_if_asleep();
        Ok(link)
    }

    pub fn healthy(&self) -> Result<()> {
        self.health.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    pub fn endpoint(&self, _locked: &State) -> Result<ucp_ep_h> {
        self.healthy()?;
        Some(self.endpoint.load(Relaxed)).filter(|endpoint| !endpoint.is_null()).ok_or(Error::Closed)
    }

    pub fn capabilities(&self) -> Result<&Capabilities> {
        if let Some(known) = self.capabilities.get() {
            return Ok(known);
        }
        let state = self.worker.lock();
        let endpoint = self.endpoint(&state)?;
        // SAFETY: a live endpoint of a locked worker, and an open stream.
        let text = printed(|out| unsafe { ucp_ep_print_info(endpoint, out) })?;
        Ok(self.capabilities.get_or_init(|| Capabilities::of_endpoint(&text)))
    }

    /// Marks the peer as failed unless `status` is success.
    pub fn report(&self, call: &'static str, status: ucs_status_t) -> Result<()> {
        check(call, status).inspect_err(|error| {
            if self.health.set(error.clone()).is_ok() {
                self.worker.common.failures.fetch_add(1, Release);
            }
        })
    }

    /// The error of a call that started nothing. Only a broken connection marks the peer.
    pub fn refusal(&self, call: &'static str, status: ucs_status_t) -> Error {
        if ![UCS_ERR_INVALID_PARAM, UCS_ERR_UNSUPPORTED, UCS_ERR_NO_MEMORY].contains(&status) {
            let _ = self.report(call, status);
        }
        Error::Ucx { call, status }
    }

    pub fn add_outstanding(&self, state: &State, change: i64) {
        self.outstanding.store(self.outstanding.load(Relaxed).wrapping_add_signed(change), Relaxed);
        state.outstanding.set(state.outstanding.get().wrapping_add_signed(change));
    }

    pub fn is_full(&self, state: &State) -> bool {
        let common = &self.worker.common;
        self.outstanding.load(Relaxed) >= common.endpoint_bound || state.outstanding.get() >= common.worker_bound
    }

    /// Flushes begin at half a bound, so that a steady stream seldom reaches it.
    pub fn count_write(self: &Arc<Self>, state: &State) {
        self.ledger.count_write();
        self.add_outstanding(state, 1);
        state.uncovered.set(state.uncovered.get() + 1);
        let (common, writes) = (&self.worker.common, self.ledger.mark().writes);
        if 2 * state.uncovered.get() >= common.worker_bound {
            self.cover_worker(state);
        } else if 2 * (writes - self.covered.load(Relaxed)) >= common.endpoint_bound {
            self.cover(state, writes);
        }
    }

    fn cover_worker(&self, state: &State) {
        let links = self.worker.links.lock().clone();
        links.iter().for_each(|link| link.cover(state, link.ledger.mark().writes));
    }

    /// Makes sure that a flush of the first `writes` writes has started.
    pub fn cover(self: &Arc<Self>, state: &State, writes: u64) {
        if self.covered.load(Relaxed) < writes {
            self.start_flush(state);
        }
    }

    pub fn start_flush(self: &Arc<Self>, state: &State) {
        let writes = self.ledger.mark().writes;
        state.uncovered.set(state.uncovered.get() - (writes - self.covered.swap(writes, Relaxed)));
        let Ok(endpoint) = self.endpoint(state) else { return self.flushed(state, writes, UCS_ERR_CANCELED) };
        let flush = Box::into_raw(Box::new(Flush { link: self.clone(), writes }));
        // SAFETY: a live endpoint of a locked worker; the callback takes the box back.
        let status = match unsafe { ucp_ep_flush_nbx(endpoint, &notifying(Some(flush_ended), flush)) }.into() {
            Started::Request(_) => return self.worker.request_started(),
            Started::Done => UCS_OK,
            Started::Failed(status) => status,
        };
        // SAFETY: without a request the callback does not run.
        drop(unsafe { Box::from_raw(flush) });
        self.flushed(state, writes, status);
    }

    /// A failure is reported first, so that whoever sees the counter move also sees it.
    fn flushed(&self, state: &State, writes: u64, status: ucs_status_t) {
        let _ = self.report("flush", status);
        self.add_outstanding(state, -(self.ledger.record_flush(writes) as i64));
    }

    /// Ends the operations of a failed peer or a closing pool, where that is possible. Never inside a callback.
    pub fn abort(self: &Arc<Self>, state: &State) {
        let writes = self.ledger.mark().writes;
        self.cover(state, writes);
        if self.mode == Mode::Watched {
            self.force_close();
        }
        if self.health.get().is_some() {
            // Its writes will never land, and must not count against the bounds for ever.
            self.flushed(state, writes, UCS_OK);
            // SAFETY: an atomic operation uses none of the caller's memory. UCX loses track of queued ones.
            unsafe { flight::give_up(self, state, Operation::is_atomic) };
        }
    }

    fn force_close(&self) {
        let endpoint = self.endpoint.swap(ptr::null_mut(), Relaxed);
        if endpoint.is_null() {
            return;
        }
        let mut params = notifying(Some(close_ended), Arc::as_ptr(&self.worker).cast_mut());
        params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        params.flags = UCP_EP_CLOSE_FLAG_FORCE;
        // SAFETY: a live endpoint of a locked worker, closed once.
        if let Started::Request(_) = unsafe { ucp_ep_close_nbx(endpoint, &params) }.into() {
            self.worker.request_started();
        }
    }

    /// For when the worker goes, and takes the endpoint with it.
    pub fn disown(&self, _locked: &State) {
        self.endpoint.store(ptr::null_mut(), Relaxed);
    }
}

unsafe extern "C" fn endpoint_failed(link: *mut c_void, _endpoint: ucp_ep_h, status: ucs_status_t) {
    // SAFETY: the worker that is being progressed holds the link.
    let _ = unsafe { &*link.cast::<Link>() }.report("connection", status);
}

unsafe extern "C" fn flush_ended(request: *mut c_void, status: ucs_status_t, flush: *mut c_void) {
    // SAFETY: the box of `start_flush` and its request come back once, with the worker locked.
    let flush = unsafe {
        ucp_request_free(request);
        Box::from_raw(flush.cast::<Flush>())
    };
    flush.link.flushed(&flush.link.worker.lock(), flush.writes, status);
    flush.link.worker.request_ended();
}

unsafe extern "C" fn close_ended(request: *mut c_void, _status: ucs_status_t, worker: *mut c_void) {
    // SAFETY: the request comes back once, from the worker that is being progressed.
    unsafe {
        ucp_request_free(request);
        (*worker.cast::<Worker>()).request_ended();
    }
}
