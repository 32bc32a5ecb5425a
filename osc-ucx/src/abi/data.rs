//! Entry points for put, get and the accumulate class.
//!
//! Each tries the cheapest way that applies: one element on a mapped target, then [`plain`] data, then [`decode`].

use super::decode::{self, LOWEST_ADDRESS, Side, Target};
use super::{enter, plain};
use crate::module::Module;
use crate::progress::start_request;
use ffi_headers::mpi::{MPI_Datatype, MPI_Op, MPI_Request, MPI_SUCCESS, MPI_Win};
use ompi_host::datatype::{self, Datatype};
use osc_data::{Element, Op, Reduction};
use osc_proto::window::Word;
use osc_proto::{Habit, Result, error};
use std::ffi::{c_int, c_void};

/// The target, if it and `side` are one element of the same predefined type.
#[inline(always)]
fn word(module: &Module, side: Side, target: Target) -> Option<(Word<'_>, Element)> {
    let element = plain::element(side, Some(target).filter(|target| target.count == 1)?)?;
    Some((module.window.word(target.rank as u32, target.displacement as i64, element.size())?, element))
}

#[inline(always)]
unsafe fn put_word(module: &Module, origin: Side, target: Target) -> bool {
    // SAFETY: the buffer holds the element that was checked at the target.
    word(module, origin, target).is_some_and(|(word, _)| unsafe { word.put(origin.0.cast()) })
}

#[inline(always)]
unsafe fn get_word(module: &Module, origin: Side, target: Target) -> bool {
    // SAFETY: as in `put_word`.
    word(module, origin, target).is_some_and(|(word, _)| unsafe { word.get(origin.0.cast_mut().cast()) })
}

#[inline(always)]
unsafe fn accumulate_word(module: &Module, origin: Side, target: Target, op: MPI_Op) -> bool {
    let Some((word, element)) = word(module, origin, target) else { return false };
    let reduction = datatype::op(op).filter(|&op| op != Op::NoOp).and_then(|op| Reduction::new(op, element));
    // SAFETY: as in `put_word`.
    reduction.is_some_and(|reduction| unsafe { word.reduce(reduction, origin.0.cast(), None) })
}

#[inline(always)]
unsafe fn fetch_word(module: &Module, origin: Side, result: Side, target: Target, op: MPI_Op) -> bool {
    let Some((word, element)) = word(module, result, target) else { return false };
    let reduction = plain::fetching(origin, target, op, element);
    // SAFETY: as in `put_word`.
    reduction
        .is_some_and(|reduction| unsafe { word.reduce(reduction, origin.0.cast(), Some(result.0.cast_mut().cast())) })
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

/// Makes the plain form and the R-form of a call, from its way for one element and its way for the rest.
macro_rules! data_calls {
    ($($name:ident $call:literal, $request_name:ident $request_call:literal =
        $word:ident | $body:ident($($address:ident: $pointer:ty, $count:ident, $datatype:ident;)+) $(with $op:ident)?;)+) => {$(
        entry_point! {
            $name($($address: $pointer, $count: c_int, $datatype: MPI_Datatype,)+
                rank: c_int, displacement: isize, count: c_int, datatype: MPI_Datatype, $($op: MPI_Op,)?) win,
            $call, Some(rank), module,
            $word(module, $(Side($address, $count, $datatype),)+ Target { rank, displacement, count, datatype } $(, $op)?),
            plain::$body(module, $(Side($address, $count, $datatype),)+ Target { rank, displacement, count, datatype } $(, $op)?)
        }
        entry_point! {
            $request_name($($address: $pointer, $count: c_int, $datatype: MPI_Datatype,)+
                rank: c_int, displacement: isize, count: c_int, datatype: MPI_Datatype, $($op: MPI_Op,)?)
                win (request: *mut MPI_Request),
            $request_call, Some(rank), module,
            !request.is_null() && module.window.try_tick()
                && $word(module, $(Side($address, $count, $datatype),)+ Target { rank, displacement, count, datatype } $(, $op)?)
                && { request.write(ompi_host::empty_request()); true },
            with_request(module, rank, request, || {
                plain::$body(module, $(Side($address, $count, $datatype),)+ Target { rank, displacement, count, datatype } $(, $op)?)
            })
        }
    )+};
}

data_calls! {
    put "MPI_Put", rput "MPI_Rput" = put_word | put(origin: *const c_void, origin_count, origin_type;);
    get "MPI_Get", rget "MPI_Rget" = get_word | get(origin: *mut c_void, origin_count, origin_type;);
    accumulate "MPI_Accumulate", raccumulate "MPI_Raccumulate" =
        accumulate_word | accumulate(origin: *const c_void, origin_count, origin_type;) with op;
    get_accumulate "MPI_Get_accumulate", rget_accumulate "MPI_Rget_accumulate" = fetch_word | get_accumulate(
        origin: *const c_void, origin_count, origin_type; result: *mut c_void, result_count, result_type;) with op;
}

entry_point! {
    fetch_and_op(origin: *const c_void, result: *mut c_void, datatype: MPI_Datatype, rank: c_int, displacement: isize, op: MPI_Op,) win,
    "MPI_Fetch_and_op", Some(rank), module,
    fetch_word(module, Side(origin, 1, datatype), Side(result, 1, datatype), Target { rank, displacement, count: 1, datatype }, op),
    {
        if datatype::predefined(Datatype::from_raw(datatype)).is_none() {
            module.window.excuse(Habit::DerivedTypeInAtomic, || error!(Type, "the datatype is not a predefined one"))?;
        }
        let target = Target { rank, displacement, count: 1, datatype };
        plain::get_accumulate(module, Side(origin, 1, datatype), Side(result, 1, datatype), target, op)
    }
}

entry_point! {
    compare_and_swap(new: *const c_void, expected: *const c_void, result: *mut c_void, datatype: MPI_Datatype, rank: c_int, displacement: isize,) win,
    "MPI_Compare_and_swap", Some(rank), module,
    word(module, Side(result, 1, datatype), Target { rank, displacement, count: 1, datatype })
        .filter(|(_, element)| element.allows_compare_and_swap() && new.min(expected) as u64 >= LOWEST_ADDRESS)
        .is_some_and(|(word, _)| word.compare_swap(new.cast(), expected.cast(), result.cast())),
    decode::compare_and_swap(module, [new, expected], result, Target { rank, displacement, count: 1, datatype })
}
