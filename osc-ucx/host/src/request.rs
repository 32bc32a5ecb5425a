//! The requests that `MPI_Rput` and the other request-based calls return.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use ffi_headers::mca;
use ffi_headers::mpi::{self, MPI_Request, MPI_Status};

use crate::is_finalized;
use crate::library::pmpi;

/// The host's shared request that is always complete. Waiting for it drives no progress.
#[inline]
pub fn empty_request() -> MPI_Request {
    &raw mut mca::ompi_request_empty
}

/// A generalized request that is not complete yet. The user may free their handle at any time.
#[derive(Debug)]
#[must_use = "the user waits forever for a request that is never completed"]
pub struct Request {
    handle: MPI_Request,
    class: Arc<AtomicI32>,
}

// SAFETY: MPI handles may be used from any thread.
unsafe impl Send for Request {}
// SAFETY: a shared reference only copies the handle.
unsafe impl Sync for Request {}

impl Request {
    /// Makes a request.
    pub fn start() -> Self {
        let class = Arc::new(AtomicI32::new(0));
        let state = Arc::into_raw(class.clone()).cast_mut().cast();
        let mut handle = ptr::null_mut();
        // SAFETY: the callbacks take `state` for what it is, and `release` runs last.
        unsafe { pmpi!(PMPI_Grequest_start(Some(query), Some(release), Some(ignore_cancel), state, &mut handle)) };
        Self { handle, class }
    }

    /// What the user waits on.
    pub fn handle(&self) -> MPI_Request {
        self.handle
    }

    /// Completes the request with an MPI error class, or 0. Does nothing once the host is finalized.
    ///
    /// Unless [`crate::uses_threads`], call it only on a thread that is inside MPI.
    pub fn complete(self, class: c_int) {
        self.class.store(class, Ordering::Release);
        if !is_finalized() {
            // SAFETY: the host keeps the request until this call, which `self` allows once.
            unsafe { pmpi!(PMPI_Grequest_complete(self.handle)) };
        }
    }
}

unsafe extern "C" fn query(state: *mut c_void, status: *mut MPI_Status) -> c_int {
    // SAFETY: `state` is the counted pointer from `start`, and the host passes a valid status.
    unsafe {
        let class = (*state.cast::<AtomicI32>()).load(Ordering::Acquire);
        let (source, tag) = (mpi::MPI_PROC_NULL, mpi::MPI_ANY_TAG);
        status.write(MPI_Status { MPI_SOURCE: source, MPI_TAG: tag, MPI_ERROR: class, ..Default::default() });
        class
    }
}

unsafe extern "C" fn release(state: *mut c_void) -> c_int {
    // SAFETY: `state` is the counted pointer from `start`, and the host calls this once.
    drop(unsafe { Arc::from_raw(state.cast::<AtomicI32>()) });
    0
}

extern "C" fn ignore_cancel(_: *mut c_void, _: c_int) -> c_int {
    0
}
