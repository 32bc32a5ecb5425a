//! Entry points for put, get and the accumulate class.

use crate::abi::calls;
use crate::abi::decode::{Side, Target};
use crate::abi::module::Module;
use ffi_headers::mpi::{MPI_Datatype, MPI_Op, MPI_Request, MPI_Win};
use std::ffi::{c_int, c_void};

/// The type of the counts in one version of the osc API.
pub trait Count: Copy {
    /// The count that the program gave. Without the host's checks it can be negative.
    fn widen(self) -> i64;
}

impl Count for c_int {
    #[inline(always)]
    fn widen(self) -> i64 {
        self.into()
    }
}

impl Count for usize {
    #[inline(always)]
    fn widen(self) -> i64 {
        self as i64
    }
}

#[inline(always)]
pub fn side<C: Count>(address: *const c_void, count: C, datatype: MPI_Datatype) -> Side {
    Side { address, count: count.widen(), datatype }
}

#[inline(always)]
pub fn target<C: Count>(rank: c_int, displacement: isize, count: C, datatype: MPI_Datatype) -> Target {
    Target { rank, displacement: displacement as i64, count: count.widen(), datatype }
}

pub unsafe extern "C" fn put<C: Count>(
    origin: *const c_void,
    origin_count: C,
    origin_type: MPI_Datatype,
    rank: c_int,
    displacement: isize,
    count: C,
    datatype: MPI_Datatype,
    win: MPI_Win,
) -> c_int {
    let (origin, target) = (side(origin, origin_count, origin_type), target(rank, displacement, count, datatype));
    // SAFETY: the arguments are the call's.
    unsafe { calls::put(Module::of(win), origin, target, None) }
}

pub unsafe extern "C" fn rput<C: Count>(
    origin: *const c_void,
    origin_count: C,
    origin_type: MPI_Datatype,
    rank: c_int,
    displacement: isize,
    count: C,
    datatype: MPI_Datatype,
    win: MPI_Win,
    request: *mut MPI_Request,
) -> c_int {
    let (origin, target) = (side(origin, origin_count, origin_type), target(rank, displacement, count, datatype));
    // SAFETY: the arguments are the call's.
    unsafe { calls::put(Module::of(win), origin, target, Some(request)) }
}

pub unsafe extern "C" fn get<C: Count>(
    origin: *mut c_void,
    origin_count: C,
    origin_type: MPI_Datatype,
    rank: c_int,
    displacement: isize,
    count: C,
    datatype: MPI_Datatype,
    win: MPI_Win,
) -> c_int {
    let (origin, target) = (side(origin, origin_count, origin_type), target(rank, displacement, count, datatype));
    // SAFETY: the arguments are the call's.
    unsafe { calls::get(Module::of(win), origin, target, None) }
}

pub unsafe extern "C" fn rget<C: Count>(
    origin: *mut c_void,
    origin_count: C,
    origin_type: MPI_Datatype,
    rank: c_int,
    displacement: isize,
    count: C,
    datatype: MPI_Datatype,
    win: MPI_Win,
    request: *mut MPI_Request,
) -> c_int {
    let (origin, target) = (side(origin, origin_count, origin_type), target(rank, displacement, count, datatype));
    // SAFETY: the arguments are the call's.
    unsafe { calls::get(Module::of(win), origin, target, Some(request)) }
}

pub unsafe extern "C" fn accumulate<C: Count>(
    origin: *const c_void,
    origin_count: C,
    origin_type: MPI_Datatype,
    rank: c_int,
    displacement: isize,
    count: C,
    datatype: MPI_Datatype,
    op: MPI_Op,
    win: MPI_Win,
) -> c_int {
    let (origin, target) = (side(origin, origin_count, origin_type), target(rank, displacement, count, datatype));
    // SAFETY: the arguments are the call's.
    unsafe { calls::accumulate(Module::of(win), origin, target, op, None) }
}

pub unsafe extern "C" fn raccumulate<C: Count>(
    origin: *const c_void,
    origin_count: C,
    origin_type: MPI_Datatype,
    rank: c_int,
    displacement: isize,
    count: C,
    datatype: MPI_Datatype,
    op: MPI_Op,
    win: MPI_Win,
    request: *mut MPI_Request,
) -> c_int {
    let (origin, target) = (side(origin, origin_count, origin_type), target(rank, displacement, count, datatype));
    // SAFETY: the arguments are the call's.
    unsafe { calls::accumulate(Module::of(win), origin, target, op, Some(request)) }
}

pub unsafe extern "C" fn get_accumulate<C: Count>(
    origin: *const c_void,
    origin_count: C,
    origin_type: MPI_Datatype,
    result: *mut c_void,
    result_count: C,
    result_type: MPI_Datatype,
    rank: c_int,
    displacement: isize,
    count: C,
    datatype: MPI_Datatype,
    op: MPI_Op,
    win: MPI_Win,
) -> c_int {
    let (origin, target) = (side(origin, origin_count, origin_type), target(rank, displacement, count, datatype));
    let result = side(result, result_count, result_type);
    // SAFETY: the arguments are the call's.
    unsafe { calls::get_accumulate(Module::of(win), origin, result, target, op, None) }
}

pub unsafe extern "C" fn rget_accumulate<C: Count>(
    origin: *const c_void,
    origin_count: C,
    origin_type: MPI_Datatype,
    result: *mut c_void,
    result_count: C,
    result_type: MPI_Datatype,
    rank: c_int,
    displacement: isize,
    count: C,
    datatype: MPI_Datatype,
    op: MPI_Op,
    win: MPI_Win,
    request: *mut MPI_Request,
) -> c_int {
    let (origin, target) = (side(origin, origin_count, origin_type), target(rank, displacement, count, datatype));
    let result = side(result, result_count, result_type);
    // SAFETY: the arguments are the call's.
    unsafe { calls::get_accumulate(Module::of(win), origin, result, target, op, Some(request)) }
}

pub unsafe extern "C" fn fetch_and_op(
    origin: *const c_void,
    result: *mut c_void,
    datatype: MPI_Datatype,
    rank: c_int,
    displacement: isize,
    op: MPI_Op,
    win: MPI_Win,
) -> c_int {
    // SAFETY: the arguments are the call's.
    unsafe { calls::fetch_and_op(Module::of(win), origin, result, target(rank, displacement, 1usize, datatype), op) }
}

pub unsafe extern "C" fn compare_and_swap(
    new: *const c_void,
    expected: *const c_void,
    result: *mut c_void,
    datatype: MPI_Datatype,
    rank: c_int,
    displacement: isize,
    win: MPI_Win,
) -> c_int {
    // SAFETY: the arguments are the call's.
    unsafe {
        calls::compare_and_swap(Module::of(win), new, expected, result, target(rank, displacement, 1usize, datatype))
    }
}
