//! One UCP worker behind its lock.
//!
//! Only handlers run with a worker locked, and only the service worker has handlers. So the one lock order is
//! service worker, then another.

use super::callback;
use super::common::Common;
use super::handler::Handler;
use crate::context::Context;
use crate::error::check;
use crate::ffi::printed;
use crate::{Error, Result};
use ffi_headers::ucx::*;
use parking_lot::{Mutex, ReentrantMutex, ReentrantMutexGuard};
use std::cell::{Cell, RefCell};
use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::*};

/// `E` is an endpoint, and `T` the tables that the endpoints keep under the worker's lock. The layer above gives both.
#[repr(align(128))]
pub(crate) struct Worker<E, T> {
    state: ReentrantMutex<State<T>>,
    /// UCX requests in flight, which need this worker to be progressed.
    requests: AtomicUsize,
    pub endpoints: Mutex<Vec<Arc<E>>>,
    /// The pool's service worker, unless this is it.
    pub service: Option<Arc<Self>>,
    pub common: Arc<Common>,
}

/// What the worker's lock guards. A function that takes a reference to it runs with that lock held.
#[derive(Default)]
pub(crate) struct State<T> {
    /// First, so that the remote keys in it are dropped before the UCP worker.
    pub tables: T,
    ucp: UcpWorker,
    handlers: RefCell<Vec<Arc<Handler>>>,
    /// Whether the lock's holder is inside UCX's progress.
    pub is_progressing: Cell<bool>,
}

#[derive(Default)]
struct UcpWorker {
    /// Null once closed.
    handle: Cell<ucp_worker_h>,
    context: Cell<Option<Arc<Context>>>,
}

// SAFETY: UCX lets any thread use a worker in the serialized mode, one at a time.
unsafe impl Send for UcpWorker {}

impl Drop for UcpWorker {
    fn drop(&mut self) {
        if !self.handle.get().is_null() {
            // SAFETY: the handle is live, and nobody can reach it any more.
            unsafe { ucp_worker_destroy(self.handle.get()) };
        }
    }
}

/// Does something before and after the call that it is given.
type Surrounding = fn(&mut dyn FnMut());

static SURROUNDING: std::sync::OnceLock<Surrounding> = std::sync::OnceLock::new();

/// From now on, every thread of the process progresses UCX through `surround`, which must make the call that it is
/// given. Up to UCX 1.18, a thread needs a CUDA context for that while UCX holds device memory. Only the first call counts.
pub fn surround_progress(surround: Surrounding) {
    _ = SURROUNDING.set(surround);
}

impl<T> State<T> {
    pub fn handle(&self) -> Result<ucp_worker_h> {
        Some(self.ucp.handle.get()).filter(|handle| !handle.is_null()).ok_or(Error::Closed)
    }

    /// # Safety
    /// This thread is not inside UCX.
    #[inline]
    unsafe fn progress(&self) -> Result<usize> {
        let handle = self.handle()?;
        self.is_progressing.set(true);
        let mut events = 0;
        // SAFETY: the worker is locked, and the caller vouches for the rest.
        let mut progress = || events = unsafe { ucp_worker_progress(handle) };
        match SURROUNDING.get() {
            Some(surround) => surround(&mut progress),
            None => progress(),
        }
        self.is_progressing.set(false);
        Ok(events as usize)
    }

    /// Destroys the UCP worker with the endpoints that are still open. The caller drops the handlers, unlocked.
    ///
    /// # Safety
    /// No remote key of the worker is left, and none of its UCP endpoints is used again.
    pub unsafe fn destroy(&self) -> Vec<Arc<Handler>> {
        drop(UcpWorker { handle: self.ucp.handle.take().into(), context: self.ucp.context.take().into() });
        self.handlers.take()
    }

    /// As [`Self::destroy`], but leaves the UCP worker to the end of the process: UCX cannot cancel its requests.
    ///
    /// # Safety
    /// None of its UCP endpoints is used again.
    pub unsafe fn abandon(&self) -> Vec<Arc<Handler>> {
        self.ucp.handle.take();
        std::mem::forget(self.ucp.context.take());
        self.handlers.take()
    }
}

impl<E, T: Default> Worker<E, T> {
    pub fn new(context: &Arc<Context>, common: &Arc<Common>, service: Option<Arc<Self>>) -> Result<Arc<Self>> {
        let params = ucp_worker_params_t {
            field_mask: UCP_WORKER_PARAM_FIELD_THREAD_MODE.into(),
            thread_mode: UCS_THREAD_MODE_SERIALIZED,
            ..Default::default()
        };
        let mut handle = ptr::null_mut();
        // SAFETY: a live context, which the worker then holds.
        check("worker_create", unsafe { ucp_worker_create(context.handle(), &params, &mut handle) })?;
        let ucp = UcpWorker { handle: handle.into(), context: Some(context.clone()).into() };
        let state = ReentrantMutex::new(State { ucp, ..State::default() });
        Ok(Arc::new(Self { state, requests: 0.into(), endpoints: Mutex::default(), service, common: common.clone() }))
    }

    pub fn lock(&self) -> ReentrantMutexGuard<'_, State<T>> {
        self.state.lock()
    }

    pub fn try_lock(&self) -> Option<ReentrantMutexGuard<'_, State<T>>> {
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
        printed(|out| unsafe { ucp_worker_print_info(handle, out) })
    }

    /// Newer versions of UCX wait and progress in here.
    pub fn fence(&self) -> Result<()> {
        callback::may_wait()?;
        let state = self.lock();
        // SAFETY: the worker is locked, and this thread is not inside UCX.
        check("worker_fence", unsafe { ucp_worker_fence(state.handle()?) })
    }

    pub fn has_requests(&self) -> bool {
        self.requests.load(SeqCst) > 0
    }

    pub fn request_started(&self) {
        self.requests.fetch_add(1, SeqCst);
        self.common.wakeup.signal_if_asleep();
    }

    pub fn request_ended(&self) {
        self.requests.fetch_sub(1, Release);
    }

    /// Lets UCX progress, and returns the lock with the number of events. `None` inside a callback, while another
    /// thread has the worker, and once it is closed.
    #[inline]
    pub fn try_progress(&self) -> Option<(ReentrantMutexGuard<'_, State<T>>, usize)> {
        if callback::inside() {
            return None;
        }
        let state = self.try_lock()?;
        // SAFETY: this thread is not inside UCX.
        let events = unsafe { state.progress() }.ok()?;
        Some((state, events))
    }

    /// Prepares to sleep, and returns the descriptor to poll. `None` if UCX, or the tables, have work to do.
    pub fn arm(&self, has_work: impl FnOnce(&T) -> bool) -> Result<Option<BorrowedFd<'_>>> {
        // After a message on a transport that no endpoint of ours uses, UCX takes one empty round to read the signal
        // and another to listen again. `ucp_worker_arm` does not look at such a transport.
        const EMPTY_ROUNDS: usize = 2;
        callback::may_wait()?;
        let state = self.lock();
        let (handle, mut descriptor) = (state.handle()?, -1);
        // SAFETY: the worker is locked, and this thread is not inside UCX. UCX closes the descriptor only at shutdown,
        // which first ends the poll that is its one use.
        unsafe {
            if (0..EMPTY_ROUNDS).any(|_| state.progress().is_ok_and(|events| events > 0)) || has_work(&state.tables) {
                return Ok(None);
            }
            check("worker_get_efd", ucp_worker_get_efd(handle, &mut descriptor))?;
            match ucp_worker_arm(handle) {
                UCS_ERR_BUSY => return Ok(None),
                status => check("worker_arm", status)?,
            }
            // Set under the lock, so that the next thread to use the worker sees it.
            self.common.wakeup.asleep.store(true, SeqCst);
            Ok(Some(BorrowedFd::borrow_raw(descriptor)))
        }
    }

    pub fn set_handler(&self, handler: Arc<Handler>) -> Result<()> {
        let (state, params) = (self.lock(), handler.params());
        state.handlers.borrow_mut().push(handler);
        // SAFETY: the worker is locked, and keeps the handler.
        check("worker_set_am_recv_handler", unsafe { ucp_worker_set_am_recv_handler(state.handle()?, &params) })
    }
}
