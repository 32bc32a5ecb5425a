//! The counters of notified access.

use std::ffi::c_int;

use pyo3::prelude::*;

use crate::mpi4py::{Handle, Mpi4py};

// Each checks its arguments, and a handle comes only from the object that owns it, so all of these are safe to call.
unsafe extern "C" {
    safe fn MPIX_Win_notify_supported(win: Handle, flag: &mut c_int) -> c_int;
    safe fn MPIX_Win_set_num_notify(win: Handle, info: Handle, count: c_int) -> c_int;
    safe fn MPIX_Win_get_num_notify(win: Handle, rank: c_int, count: &mut c_int) -> c_int;
    safe fn MPIX_Win_get_notify_value(win: Handle, counter: c_int, value: &mut i64) -> c_int;
    safe fn MPIX_Win_reset_notify_value(win: Handle, counter: c_int, value: &mut i64) -> c_int;
    safe fn MPIX_Win_wait_notify_value(win: Handle, counter: c_int, value: i64) -> c_int;
    safe fn MPIX_Win_notify_threshold(win: Handle, counter: c_int, value: i64, request: &mut Handle) -> c_int;
}

/// Makes a call on a window, and returns what that has written.
pub fn on_window<T: Default + Send>(
    win: &Bound<'_, PyAny>,
    call: impl FnOnce(Handle, &mut T) -> c_int + Send,
) -> PyResult<T> {
    let mpi = Mpi4py::get(win.py())?;
    let (handle, mut answer) = (mpi.win(win)?, T::default());
    mpi.call(win.py(), || call(handle, &mut answer))?;
    Ok(answer)
}

/// Whether the window has notified access, which is so if osc-ucx serves it.
#[pyfunction]
pub fn Notify_supported(win: &Bound<'_, PyAny>) -> PyResult<bool> {
    Ok(Mpi4py::get(win.py())?.is_open_mpi && on_window(win, |win, flag| MPIX_Win_notify_supported(win, flag))? != 0)
}

/// Gives this rank so many counters, all zero. Collective, and outside access epochs.
#[pyfunction]
pub fn Set_num_notify(win: &Bound<'_, PyAny>, count: c_int) -> PyResult<()> {
    let info = Mpi4py::get(win.py())?.no_info(win.py())?;
    on_window(win, |win, ()| MPIX_Win_set_num_notify(win, info, count))
}

/// How many counters a rank has.
#[pyfunction]
pub fn Get_num_notify(win: &Bound<'_, PyAny>, rank: c_int) -> PyResult<c_int> {
    on_window(win, |win, count| MPIX_Win_get_num_notify(win, rank, count))
}

/// The value of a counter of this rank.
#[pyfunction]
#[pyo3(signature = (win, notification=0))]
pub fn Get_notify_value(win: &Bound<'_, PyAny>, notification: c_int) -> PyResult<i64> {
    on_window(win, |win, value| MPIX_Win_get_notify_value(win, notification, value))
}

/// Returns the value of a counter of this rank and sets it to zero, in one step.
#[pyfunction]
#[pyo3(signature = (win, notification=0))]
pub fn Reset_notify_value(win: &Bound<'_, PyAny>, notification: c_int) -> PyResult<i64> {
    on_window(win, |win, value| MPIX_Win_reset_notify_value(win, notification, value))
}

/// Waits until a counter of this rank is at least `value`. Other threads run meanwhile.
#[pyfunction]
#[pyo3(signature = (win, value, notification=0))]
pub fn Wait_notify_value(win: &Bound<'_, PyAny>, value: i64, notification: c_int) -> PyResult<()> {
    on_window(win, |win, ()| MPIX_Win_wait_notify_value(win, notification, value))
}

/// A request that is complete once a counter of this rank is at least `value`. It can be cancelled.
#[pyfunction]
#[pyo3(signature = (win, value, notification=0))]
pub fn Notify_threshold<'py>(win: &Bound<'py, PyAny>, value: i64, notification: c_int) -> PyResult<Bound<'py, PyAny>> {
    let mpi = Mpi4py::get(win.py())?;
    let handle = mpi.win(win)?;
    mpi.start(win.py(), (), |request| MPIX_Win_notify_threshold(handle, notification, value, request))
}
