//! Calls that only enqueue their work on a GPU's stream. Both sides of an epoch use them, or neither does.

use std::ffi::c_void;

use mpi::datatype::Buffer;
use mpi::raw::AsRaw;
use mpi::topology::Group;

use crate::error::check;
use crate::transfers::transfer;
use crate::{Counter, Result, Target, Window, ffi};

/// A borrowed CUDA stream.
#[derive(Debug)]
pub struct Stream(*mut c_void);

impl Stream {
    /// # Safety
    /// `handle` is a `cudaStream_t` or a `CUstream` that outlives the result.
    pub unsafe fn from_raw(handle: *mut c_void) -> Self {
        Self(handle)
    }
}

impl Window {
    /// Exposes the window to the group when the stream gets here.
    pub fn post_on_stream(&self, origins: &impl Group, stream: &Stream) -> Result<()> {
        // SAFETY: the three handles are live.
        check(unsafe { ffi::MPIX_Win_post_stream(origins.as_raw(), self.0, stream.0) })
    }

    /// Starts an access epoch whose operations wait for [`Self::complete_on_stream`].
    pub fn start_on_stream(&self, targets: &impl Group) -> Result<()> {
        // SAFETY: both handles are live.
        check(unsafe { ffi::MPIX_Win_start_stream(targets.as_raw(), self.0) })
    }

    /// The stream waits for the targets' posts, does the epoch's operations, and tells the targets.
    pub fn complete_on_stream(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both handles are live. Whoever made the operations has vouched for their buffers.
        check(unsafe { ffi::MPIX_Win_complete_stream(self.0, stream.0) })
    }

    /// The stream waits until all origins have completed.
    pub fn wait_on_stream(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both handles are live.
        check(unsafe { ffi::MPIX_Win_wait_stream(self.0, stream.0) })
    }

    /// The stream does a notified put.
    ///
    /// # Safety
    /// Until the stream has passed the call, `origin` stays in place, and only the stream's earlier work changes it.
    pub unsafe fn put_on_stream(&self, origin: &(impl Buffer + ?Sized), target: Target, stream: &Stream) -> Result<()> {
        // SAFETY: as the caller promises.
        check(unsafe { transfer!(MPIX_Put_notify_stream([origin.pointer], target; self.0, stream.0)) })
    }

    /// The stream waits until a counter of the caller is at least `value`.
    pub fn wait_for_on_stream(&self, counter: Counter, value: i64, stream: &Stream) -> Result<()> {
        // SAFETY: both handles are live.
        check(unsafe { ffi::MPIX_Win_wait_notify_stream(self.0, counter, value, stream.0) })
    }
}
