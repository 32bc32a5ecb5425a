//! Notified access and the GPU stream calls of osc-ucx, for programs that use [rsmpi](mpi).
//!
//! rsmpi has no type for windows. So make one with [`mpi::ffi`], and lend it to a [`Window`]. A call with a request is
//! safe, since the request's scope keeps its buffers borrowed. One that only a flush or a stream completes is `unsafe`.
//!
//! ```no_run
//! use osc_ucx_rsmpi::{Result, Target, Window};
//!
//! /// Both ranks have one counter, and rank 0 has locked rank 1.
//! fn hand_over(window: &Window, rank: mpi::Rank, data: &[f64]) -> Result<()> {
//!     if rank == 0 {
//!         let target = Target::new(1, 0, 0);
//!         mpi::request::scope(|scope| window.immediate_put(scope, data, target).map(|put| put.wait_without_status()))
//!     } else {
//!         window.wait_for(0, 1)
//!     }
//! }
//! ```
//!
//! `docs/notified-access.md` and `docs/gpu.md` have the rules.
#![deny(missing_docs)]

mod counters;
mod error;
mod ffi;
mod stream;
mod target;
mod transfers;

use mpi::ffi::MPI_Win;
use mpi::raw::AsRaw;

pub use error::{Error, Result};
pub use stream::Stream;
pub use target::Target;

/// The number of one of a rank's counters, from zero.
pub type Counter = std::ffi::c_int;

/// A borrowed window. Dropping this does not free it.
#[derive(Debug)]
pub struct Window(MPI_Win);

impl Window {
    /// # Safety
    /// `handle` is a window that outlives the result and its requests. Operations on it read and write the memory of
    /// other ranks, so no rank holds a reference to a part of its window while an operation may conflict with that.
    pub unsafe fn from_raw(handle: MPI_Win) -> Self {
        Self(handle)
    }

    /// Whether osc-ucx serves the window. If not, all other calls fail with `MPI_ERR_UNSUPPORTED_OPERATION`.
    pub fn is_supported(&self) -> Result<bool> {
        // SAFETY: the window is live.
        error::output(0, |flag| unsafe { ffi::MPIX_Win_notify_supported(self.0, flag) }).map(|flag| flag != 0)
    }
}

// SAFETY: the handle is live for as long as `self` is.
unsafe impl AsRaw for Window {
    type Raw = MPI_Win;

    fn as_raw(&self) -> MPI_Win {
        self.0
    }
}
