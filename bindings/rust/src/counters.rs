//! A window's counters.

use std::ffi::c_int;

use mpi::Rank;
use mpi::request::{Request, Scope};

use crate::error::{check, output};
use crate::transfers::request;
use crate::{Counter, Result, Window, ffi};

impl Window {
    /// Gives the caller so many counters, all zero. It is collective, and called outside access epochs.
    pub fn set_counters(&self, number: c_int) -> Result<()> {
        // SAFETY: the window is live.
        check(unsafe { ffi::MPIX_Win_set_num_notify(self.0, mpi::ffi::RSMPI_INFO_NULL, number) })
    }

    /// How many counters a rank has.
    pub fn counters_of(&self, rank: Rank) -> Result<c_int> {
        // SAFETY: the window is live.
        output(0, |number| unsafe { ffi::MPIX_Win_get_num_notify(self.0, rank, number) })
    }

    /// Reads a counter of the caller. A loop of these makes progress.
    pub fn value(&self, counter: Counter) -> Result<i64> {
        // SAFETY: the window is live.
        output(0, |value| unsafe { ffi::MPIX_Win_get_notify_value(self.0, counter, value) })
    }

    /// Reads a counter of the caller and sets it to zero, in one atomic step.
    pub fn reset(&self, counter: Counter) -> Result<i64> {
        // SAFETY: the window is live.
        output(0, |value| unsafe { ffi::MPIX_Win_reset_notify_value(self.0, counter, value) })
    }

    /// Waits until a counter of the caller is at least `value`.
    pub fn wait_for(&self, counter: Counter, value: i64) -> Result<()> {
        // SAFETY: the window is live.
        check(unsafe { ffi::MPIX_Win_wait_notify_value(self.0, counter, value) })
    }

    /// The same with a request, which can be cancelled.
    pub fn immediate_wait_for<'a, S: Scope<'a>>(
        &self,
        scope: S,
        counter: Counter,
        value: i64,
    ) -> Result<Request<'a, (), S>> {
        // SAFETY: the window is live, and the request has no buffer.
        unsafe { request(scope, &(), |started| ffi::MPIX_Win_notify_threshold(self.0, counter, value, started)) }
    }
}
