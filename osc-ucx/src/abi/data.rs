//! Entry points for put, get and the accumulate class. Each tries the fast path, and else leaves all to [`decode`].

use super::decode::{self, LOWEST_ADDRESS, Side, Target};
use super::enter;
use crate::module::Module;
use crate::progress::start_request;
use ffi_headers::mpi::{MPI_Datatype, MPI_Op, MPI_Request, MPI_Win};
use ompi_host::datatype;
use osc_data::{Element, Op, Reduction};
use osc_proto::window::Direct;
use osc_proto::{Result, error};
use std::ffi::{c_int, c_void};

/// The element, if this side is plain host memory that matches the target exactly.
#[inline(always)]
fn plain(module: &Module, Side(address, count, handle): Side, target: Target) -> Option<Element> {
    let is_plain = handle == target.datatype && count == target.count && address as u64 >= LOWEST_ADDRESS;
    if is_plain && module.device.is_none() { datatype::dense(handle) } else { None }
}

#[inline(always)]
fn direct(module: &Module, target: Target, element: Element, limit: usize) -> Option<Direct<'_>> {
    let bytes = Some(usize::try_from(target.count).ok()? * element.size()).filter(|&bytes| bytes <= limit)?;
    module.window.direct(target.rank as u32, target.displacement as i64, bytes)
}

#[inline(always)]
fn direct_copy(module: &Module, side: Side, target: Target) -> Option<Direct<'_>> {
    direct(module, target, plain(module, side, target)?, usize::MAX)
}

#[inline(always)]
unsafe fn put_body(module: &Module, origin: Side, target: Target) -> Result<()> {
    // SAFETY: the buffer holds as many bytes as were checked at the target.
    unsafe {
        match direct_copy(module, origin, target) {
            Some(direct) => direct.put(origin.0.cast()),
            None => return decode::put(module, origin, target),
        }
    }
    Ok(())
}

#[inline(always)]
unsafe fn get_body(module: &Module, origin: Side, target: Target) -> Result<()> {
    // SAFETY: as in `put_body`.
    unsafe {
        match direct_copy(module, origin, target) {
            Some(direct) => direct.get(origin.0.cast_mut().cast()),
            None => return decode::get(module, origin, target),
        }
    }
    Ok(())
}

#[inline(always)]
unsafe fn accumulate_body(module: &Module, origin: Side, target: Target, op: MPI_Op) -> Result<()> {
    if let Some(element) = plain(module, origin, target)
        && let Some(reduction) =
            datatype::op(op).filter(|&op| op != Op::NoOp).and_then(|op| Reduction::new(op, element))
        && let Some(direct) = direct(module, target, element, Direct::MAX_ATOMIC_BYTES)
    {
        // SAFETY: as in `put_body`.
        unsafe { direct.accumulate(reduction, origin.0.cast()) };
        return Ok(());
    }
    // SAFETY: the arguments are the call's.
    unsafe { decode::accumulate(module, origin, target, op) }
}

/// Returns false if the general path is needed.
#[inline(always)]
unsafe fn fetch_directly(module: &Module, origin: Side, result: Side, target: Target, op: MPI_Op) -> bool {
    if let Some(element) = plain(module, result, target)
        && let Some(op) = datatype::op(op).filter(|&op| op == Op::NoOp || plain(module, origin, target).is_some())
        && let Some(reduction) = Reduction::new(op, element)
        && let Some(direct) = direct(module, target, element, Direct::MAX_ATOMIC_BYTES)
    {
        // SAFETY: as in `put_body`.
        unsafe { direct.fetch(reduction, origin.0.cast(), result.0.cast_mut().cast()) };
        return true;
    }
    false
}

#[inline(always)]
unsafe fn get_accumulate_body(module: &Module, origin: Side, result: Side, target: Target, op: MPI_Op) -> Result<()> {
    // SAFETY: the arguments are the call's.
    unsafe {
        if fetch_directly(module, origin, result, target, op) {
            Ok(())
        } else {
            decode::get_accumulate(module, origin, result, target, op)
        }
    }
}

/// Runs the body of an R-form, and makes the request for it.
#[inline(always)]
unsafe fn with_request(
    module: &Module,
    rank: c_int,
    request: *mut MPI_Request,
    body: impl FnOnce() -> Result<()>,
) -> Result<()> {
    // SAFETY: `request` is null or the call's output.
    let request = unsafe { request.as_mut() }.ok_or_else(|| error!(Argument, "the request is null"))?;
    body()?;
    *request = match module.window.request(rank as u32)? {
        Some(completion) => start_request(module.share(), completion),
        None => {
            // Waiting for a complete request drives no progress.
            module.window.tick();
            ompi_host::empty_request()
        }
    };
    Ok(())
}

/// Makes the plain form and the R-form of a call from its body.
macro_rules! data_calls {
    ($($name:ident $call:literal, $request_name:ident $request_call:literal =
        $body:ident($($address:ident: $pointer:ty, $count:ident, $datatype:ident;)+) $(with $op:ident)?;)+) => {$(
        pub unsafe extern "C" fn $name(
            $($address: $pointer, $count: c_int, $datatype: MPI_Datatype,)+
            rank: c_int, displacement: isize, count: c_int, datatype: MPI_Datatype, $($op: MPI_Op,)? win: MPI_Win,
        ) -> c_int {
            let target = Target { rank, displacement, count, datatype };
            // SAFETY: see the module's condition.
            unsafe { enter(win, $call, Some(rank), |module| $body(module, $(Side($address, $count, $datatype),)+ target $(, $op)?)) }
        }

        pub unsafe extern "C" fn $request_name(
            $($address: $pointer, $count: c_int, $datatype: MPI_Datatype,)+
            rank: c_int, displacement: isize, count: c_int, datatype: MPI_Datatype, $($op: MPI_Op,)? win: MPI_Win,
            request: *mut MPI_Request,
        ) -> c_int {
            let target = Target { rank, displacement, count, datatype };
            // SAFETY: see the module's condition.
            unsafe {
                enter(win, $request_call, Some(rank), |module| {
                    with_request(module, rank, request, || $body(module, $(Side($address, $count, $datatype),)+ target $(, $op)?))
                })
            }
        }
    )+};
}

data_calls! {
    put "MPI_Put", rput "MPI_Rput" = put_body(origin: *const c_void, origin_count, origin_type;);
    get "MPI_Get", rget "MPI_Rget" = get_body(origin: *mut c_void, origin_count, origin_type;);
    accumulate "MPI_Accumulate", raccumulate "MPI_Raccumulate" =
        accumulate_body(origin: *const c_void, origin_count, origin_type;) with op;
    get_accumulate "MPI_Get_accumulate", rget_accumulate "MPI_Rget_accumulate" =
        get_accumulate_body(origin: *const c_void, origin_count, origin_type; result: *mut c_void, result_count, result_type;) with op;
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
    let target = Target { rank, displacement, count: 1, datatype };
    // SAFETY: see the module's condition.
    unsafe {
        enter(win, "MPI_Fetch_and_op", Some(rank), |module| {
            let is_done = fetch_directly(module, Side(origin, 1, datatype), Side(result, 1, datatype), target, op);
            if is_done { Ok(()) } else { decode::fetch_and_op(module, origin, result, target, op) }
        })
    }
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
    let target = Target { rank, displacement, count: 1, datatype };
    let lowest = new.min(expected).min(result);
    // SAFETY: see the module's condition. Each buffer holds one element, whose size is checked.
    unsafe {
        enter(win, "MPI_Compare_and_swap", Some(rank), |module| {
            let element =
                plain(module, Side(lowest, 1, datatype), target).filter(|element| element.allows_compare_and_swap());
            match element
                .filter(|element| matches!(element.size(), 4 | 8))
                .and_then(|element| Some((element.size(), direct(module, target, element, 8)?)))
            {
                Some((4, direct)) => direct.compare_swap::<u32>(new.cast(), expected.cast(), result.cast()),
                Some((_, direct)) => direct.compare_swap::<u64>(new.cast(), expected.cast(), result.cast()),
                None => return decode::compare_and_swap(module, [new, expected], result, target),
            }
            Ok(())
        })
    }
}
