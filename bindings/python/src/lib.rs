//! The extension `osc_ucx._calls`: the `MPIX_` calls on mpi4py's objects.
//!
//! It is compiled because a call through `ctypes` would cost several times as much as the put itself.
#![allow(non_snake_case, reason = "the functions are named as mpi4py names its methods")]

#[allow(unsafe_code)]
mod counters;
#[allow(unsafe_code)]
mod dlpack;
#[allow(unsafe_code)]
mod message;
#[allow(unsafe_code)]
mod mpi4py;
#[allow(unsafe_code)]
mod operations;
#[allow(unsafe_code)]
mod streams;

#[pyo3::pymodule(gil_used = false)]
mod _calls {
    #[pymodule_export]
    use crate::counters::{
        Get_notify_value, Get_num_notify, Notify_supported, Notify_threshold, Reset_notify_value, Set_num_notify,
        Wait_notify_value,
    };
    #[pymodule_export]
    use crate::operations::{
        Accumulate_notify, Get_accumulate_notify, Get_notify, Put_notify, Raccumulate_notify, Rget_accumulate_notify,
        Rget_notify, Rput_notify,
    };
    #[pymodule_export]
    use crate::streams::{
        Complete_stream, Post_stream, Put_notify_stream, Start_stream, Wait_notify_stream, Wait_stream,
    };
}
