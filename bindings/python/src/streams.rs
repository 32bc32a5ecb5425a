//! The calls that a GPU's stream carries out. As in CUDA's own bindings, the program vouches for the stream that it names.

use std::ffi::c_int;

use pyo3::prelude::*;

use crate::counters::on_window;
use crate::message::Hold;
use crate::mpi4py::{Handle, Mpi4py};

/// A `cudaStream_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Stream(usize);

unsafe extern "C" {
    safe fn MPIX_Win_post_stream(group: Handle, win: Handle, stream: Stream) -> c_int;
    safe fn MPIX_Win_start_stream(group: Handle, win: Handle) -> c_int;
    safe fn MPIX_Win_complete_stream(win: Handle, stream: Stream) -> c_int;
    safe fn MPIX_Win_wait_stream(win: Handle, stream: Stream) -> c_int;
    safe fn MPIX_Win_wait_notify_stream(win: Handle, counter: c_int, value: i64, stream: Stream) -> c_int;
    fn MPIX_Put_notify_stream(
        from: isize,
        n: i64,
        t: Handle,
        rank: c_int,
        at: isize,
        count: i64,
        datatype: Handle,
        counter: c_int,
        win: Handle,
        stream: Stream,
    ) -> c_int;
}

impl Stream {
    fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<pyo3::types::PyInt>() {
            return object.extract().map(Self);
        }
        Mpi4py::get(object.py())?
            .objects
            .bind(object.py())
            .call_method1("stream_handle", (object,))?
            .extract()
            .map(Self)
    }
}

/// Exposes the window to the group when the stream gets here.
#[pyfunction]
pub fn Post_stream(win: &Bound<'_, PyAny>, group: &Bound<'_, PyAny>, stream: &Bound<'_, PyAny>) -> PyResult<()> {
    let (group, stream) = (Mpi4py::get(win.py())?.group(group)?, Stream::of(stream)?);
    on_window(win, |win, ()| MPIX_Win_post_stream(group, win, stream))
}

/// Starts an access epoch whose operations wait for `Complete_stream`.
#[pyfunction]
pub fn Start_stream(win: &Bound<'_, PyAny>, group: &Bound<'_, PyAny>) -> PyResult<()> {
    let group = Mpi4py::get(win.py())?.group(group)?;
    on_window(win, |win, ()| MPIX_Win_start_stream(group, win))
}

/// The stream waits for the targets' posts, does the operations since `Start_stream`, and tells the targets.
#[pyfunction]
pub fn Complete_stream(win: &Bound<'_, PyAny>, stream: &Bound<'_, PyAny>) -> PyResult<()> {
    let stream = Stream::of(stream)?;
    on_window(win, |win, ()| MPIX_Win_complete_stream(win, stream))
}

/// The stream waits until all origins have completed.
#[pyfunction]
pub fn Wait_stream(win: &Bound<'_, PyAny>, stream: &Bound<'_, PyAny>) -> PyResult<()> {
    let stream = Stream::of(stream)?;
    on_window(win, |win, ()| MPIX_Win_wait_stream(win, stream))
}

/// The stream waits until a counter of this rank is at least `value`.
#[pyfunction]
#[pyo3(signature = (win, value, notification=0, *, stream))]
pub fn Wait_notify_stream(
    win: &Bound<'_, PyAny>,
    value: i64,
    notification: c_int,
    stream: &Bound<'_, PyAny>,
) -> PyResult<()> {
    let stream = Stream::of(stream)?;
    on_window(win, |win, ()| MPIX_Win_wait_notify_stream(win, notification, value, stream))
}

/// The stream does a `Put_notify`. Its later work may change the buffer.
#[pyfunction]
#[pyo3(signature = (win, origin, target_rank, target=None, notification=0, *, stream))]
pub fn Put_notify_stream<'py>(
    win: &Bound<'py, PyAny>,
    origin: &Bound<'py, PyAny>,
    target_rank: c_int,
    target: Option<&Bound<'py, PyAny>>,
    notification: c_int,
    stream: &Bound<'py, PyAny>,
) -> PyResult<()> {
    let mpi = Mpi4py::get(win.py())?;
    let (handle, stream, mut hold) = (mpi.win(win)?, Stream::of(stream)?, Hold::new());
    let from = hold.parse(mpi, origin, false, target_rank)?;
    let to = from.target(mpi, target, target_rank)?;
    // SAFETY: the buffer holds what its message says, and the handles are those of the arguments.
    mpi.call(win.py(), || unsafe {
        MPIX_Put_notify_stream(
            from.start,
            from.count,
            from.datatype,
            target_rank,
            to.start,
            to.count,
            to.datatype,
            notification,
            handle,
            stream,
        )
    })
}
