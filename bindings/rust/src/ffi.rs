//! The calls of `osc_ucx_notify.h` and `osc_ucx_gpu.h`.

use std::ffi::{c_int, c_void};

use mpi::ffi::{MPI_Aint, MPI_Datatype, MPI_Group, MPI_Info, MPI_Op, MPI_Request, MPI_Win};

#[rustfmt::skip]
unsafe extern "C" {
    pub fn MPIX_Win_notify_supported(win: MPI_Win, flag: &mut c_int) -> c_int;
    pub fn MPIX_Win_set_num_notify(win: MPI_Win, info: MPI_Info, number: c_int) -> c_int;
    pub fn MPIX_Win_get_num_notify(win: MPI_Win, rank: c_int, number: &mut c_int) -> c_int;
    pub fn MPIX_Win_get_notify_value(win: MPI_Win, counter: c_int, value: &mut i64) -> c_int;
    pub fn MPIX_Win_reset_notify_value(win: MPI_Win, counter: c_int, value: &mut i64) -> c_int;
    pub fn MPIX_Win_wait_notify_value(win: MPI_Win, counter: c_int, value: i64) -> c_int;
    pub fn MPIX_Win_notify_threshold(win: MPI_Win, counter: c_int, value: i64, request: &mut MPI_Request) -> c_int;
    pub fn MPIX_Put_notify(origin: *const c_void, origin_count: i64, origin_type: MPI_Datatype, rank: c_int,
        displacement: MPI_Aint, count: i64, datatype: MPI_Datatype, counter: c_int, win: MPI_Win) -> c_int;
    pub fn MPIX_Rput_notify(origin: *const c_void, origin_count: i64, origin_type: MPI_Datatype, rank: c_int,
        displacement: MPI_Aint, count: i64, datatype: MPI_Datatype, counter: c_int, win: MPI_Win,
        request: &mut MPI_Request) -> c_int;
    pub fn MPIX_Get_notify(origin: *mut c_void, origin_count: i64, origin_type: MPI_Datatype, rank: c_int,
        displacement: MPI_Aint, count: i64, datatype: MPI_Datatype, counter: c_int, win: MPI_Win) -> c_int;
    pub fn MPIX_Rget_notify(origin: *mut c_void, origin_count: i64, origin_type: MPI_Datatype, rank: c_int,
        displacement: MPI_Aint, count: i64, datatype: MPI_Datatype, counter: c_int, win: MPI_Win,
        request: &mut MPI_Request) -> c_int;
    pub fn MPIX_Accumulate_notify(origin: *const c_void, origin_count: i64, origin_type: MPI_Datatype, rank: c_int,
        displacement: MPI_Aint, count: i64, datatype: MPI_Datatype, op: MPI_Op, counter: c_int, win: MPI_Win) -> c_int;
    pub fn MPIX_Raccumulate_notify(origin: *const c_void, origin_count: i64, origin_type: MPI_Datatype, rank: c_int,
        displacement: MPI_Aint, count: i64, datatype: MPI_Datatype, op: MPI_Op, counter: c_int, win: MPI_Win,
        request: &mut MPI_Request) -> c_int;
    pub fn MPIX_Get_accumulate_notify(origin: *const c_void, origin_count: i64, origin_type: MPI_Datatype,
        result: *mut c_void, result_count: i64, result_type: MPI_Datatype, rank: c_int, displacement: MPI_Aint,
        count: i64, datatype: MPI_Datatype, op: MPI_Op, counter: c_int, win: MPI_Win) -> c_int;
    pub fn MPIX_Rget_accumulate_notify(origin: *const c_void, origin_count: i64, origin_type: MPI_Datatype,
        result: *mut c_void, result_count: i64, result_type: MPI_Datatype, rank: c_int, displacement: MPI_Aint,
        count: i64, datatype: MPI_Datatype, op: MPI_Op, counter: c_int, win: MPI_Win,
        request: &mut MPI_Request) -> c_int;
    pub fn MPIX_Win_post_stream(group: MPI_Group, win: MPI_Win, stream: *mut c_void) -> c_int;
    pub fn MPIX_Win_start_stream(group: MPI_Group, win: MPI_Win) -> c_int;
    pub fn MPIX_Win_complete_stream(win: MPI_Win, stream: *mut c_void) -> c_int;
    pub fn MPIX_Win_wait_stream(win: MPI_Win, stream: *mut c_void) -> c_int;
    pub fn MPIX_Put_notify_stream(origin: *const c_void, origin_count: i64, origin_type: MPI_Datatype, rank: c_int,
        displacement: MPI_Aint, count: i64, datatype: MPI_Datatype, counter: c_int, win: MPI_Win,
        stream: *mut c_void) -> c_int;
    pub fn MPIX_Win_wait_notify_stream(win: MPI_Win, counter: c_int, value: i64, stream: *mut c_void) -> c_int;
}
