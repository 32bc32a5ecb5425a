//! Notified operations. As with mpi4py's own, the program keeps a buffer alive and unchanged until its operation is complete.

use std::ffi::c_int;

use pyo3::prelude::*;

use crate::message::Hold;
use crate::mpi4py::{Handle, Mpi4py};

/// Defines an operation and its form with a request. Each buffer says whether the operation writes it.
macro_rules! operations {
    ($(
        $(#[$doc:meta])*
        $name:ident = $function:ident, $with_request:ident = $request_function:ident,
        buffers: ($($buffer:ident: $is_written:literal),+) $(, $op:ident)?;
    )*) => {$(
        operations!(@one [$(#[$doc])*] $name $function () ($($buffer $is_written)+) ($($op)?) ());
        operations!(
            @one [#[doc = concat!("`", stringify!($name), "` with a request, which is complete when the buffers are free.")]]
            $with_request $request_function (request) ($($buffer $is_written)+) ($($op)?) Bound<'py, PyAny>
        );
    )*};
    (@one [$($doc:tt)*] $name:ident $function:ident ($($request:ident)?) ($($buffer:ident $is_written:literal)+)
        ($($op:ident)?) $result:ty) => {
        $($doc)*
        #[pyfunction]
        #[pyo3(signature = (win, $($buffer,)+ target_rank, target=None, $($op=None,)? notification=0))]
        pub fn $name<'py>(
            win: &Bound<'py, PyAny>,
            $($buffer: &Bound<'py, PyAny>,)+
            target_rank: c_int,
            target: Option<&Bound<'py, PyAny>>,
            $($op: Option<&Bound<'py, PyAny>>,)?
            notification: c_int,
        ) -> PyResult<$result> {
            let py = win.py();
            let mpi = Mpi4py::get(py)?;
            let win = mpi.win(win)?;
            let mut holds = [$(operations!(@hold $buffer)),+];
            let mut free = holds.iter_mut();
            // By default the target is laid out as the origin is, or as the result if there is no origin.
            let model = [$($buffer),+].iter().position(|buffer| !buffer.is_none()).unwrap_or(0);
            $(let $buffer = free.next().expect("each buffer has a hold").parse(mpi, $buffer, $is_written, target_rank)?;)+
            let target = [$($buffer),+][model].target(mpi, target, target_rank)?;
            $(let $op = mpi.op(py, $op)?;)?
            // SAFETY: the buffers hold what their messages say, and the handles are those of the arguments.
            let call = move |$($request: &mut Handle)?| unsafe {
                $function(
                    $($buffer.start, $buffer.count, $buffer.datatype,)+
                    target_rank, target.start, target.count, target.datatype, $($op,)? notification, win, $($request)?
                )
            };
            operations!(@run mpi py holds call $($request)?)
        }
    };
    (@hold $buffer:ident) => { Hold::new() };
    (@run $mpi:ident $py:ident $holds:ident $call:ident) => { $mpi.call($py, $call) };
    (@run $mpi:ident $py:ident $holds:ident $call:ident $request:ident) => {
        $mpi.start($py, $holds.iter().map(Hold::lasting).collect::<Vec<_>>(), $call)
    };
}

/// Declares the same two functions, by the arguments before the target and after it.
macro_rules! functions {
    ($($function:ident, $with_request:ident: ($($before:ident: $kind:ty),*), ($($op:ident)?);)*) => {
        unsafe extern "C" {$(
            fn $function(
                $($before: $kind,)* rank: c_int, at: isize, count: i64, datatype: Handle, $($op: Handle,)? counter: c_int,
                win: Handle,
            ) -> c_int;
            fn $with_request(
                $($before: $kind,)* rank: c_int, at: isize, count: i64, datatype: Handle, $($op: Handle,)? counter: c_int,
                win: Handle, request: &mut Handle,
            ) -> c_int;
        )*}
    };
}

functions! {
    MPIX_Put_notify, MPIX_Rput_notify: (from: isize, n: i64, t: Handle), ();
    MPIX_Get_notify, MPIX_Rget_notify: (to: isize, n: i64, t: Handle), ();
    MPIX_Accumulate_notify, MPIX_Raccumulate_notify: (from: isize, n: i64, t: Handle), (op);
    MPIX_Get_accumulate_notify, MPIX_Rget_accumulate_notify: (from: isize, n: i64, t: Handle, to: isize, m: i64, u: Handle), (op);
}

operations! {
    /// `Win.Put` that also adds one to the target's counter `notification`, once the data is there.
    Put_notify = MPIX_Put_notify, Rput_notify = MPIX_Rput_notify, buffers: (origin: false);
    /// `Win.Get` that also adds one to the target's counter `notification`, once the data is read.
    Get_notify = MPIX_Get_notify, Rget_notify = MPIX_Rget_notify, buffers: (origin: true);
    /// `Win.Accumulate` that also adds one to the target's counter `notification`. The default `op` is `MPI.SUM`.
    Accumulate_notify = MPIX_Accumulate_notify, Raccumulate_notify = MPIX_Raccumulate_notify,
    buffers: (origin: false), op;
    /// `Win.Get_accumulate` that also adds one to the target's counter `notification`. The default `op` is `MPI.SUM`.
    Get_accumulate_notify = MPIX_Get_accumulate_notify, Rget_accumulate_notify = MPIX_Rget_accumulate_notify,
    buffers: (origin: false, result: true), op;
}
