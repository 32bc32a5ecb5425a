//! Put, get and the accumulate class, with 64-bit counts.
//!
//! Each tries the cheapest way that applies: the fast path of a mapped target, then [`plain`] data, then [`decode`].

use super::decode::{self, Side, Target};
use super::module::Module;
use super::plain;
use crate::runtime::requests;
use ffi_headers::mpi::{MPI_Op, MPI_Request, MPI_SUCCESS};
use ompi_host::datatype::{self, Datatype};

use osc_proto::window::Word;
use osc_proto::{Action, Habit, Result, error};
use std::ffi::{c_int, c_void};

/// Where the request of `MPI_Rput` or its kin goes. None for the call without a request.
pub type Request = Option<*mut MPI_Request>;

#[inline(always)]
fn word(module: &Module, (rank, displacement): (c_int, i64), bytes: usize) -> Option<Word<'_>> {
    module.window.fast().word(rank as u32, displacement, bytes)
}

/// Whether the call may take the fast path. One with a request must leave it when progress is due.
#[inline(always)]
fn may_be_fast(module: &Module, request: Request) -> bool {
    request.is_none_or(|request| !request.is_null() && module.window.fast().tick())
}

/// Ends a call that took the fast path.
#[inline(always)]
unsafe fn completed(request: Request) -> c_int {
    // SAFETY: `request` is the call's output, which `may_be_fast` has found not to be null.
    request.inspect(|request| unsafe { request.write(ompi_host::empty_request()) });
    MPI_SUCCESS
}

/// Runs a call that did not, under one of its two `names`.
#[inline(always)]
unsafe fn run(
    module: &Module,
    names: [&'static str; 2],
    rank: c_int,
    request: Request,
    in_full: impl FnOnce(&Module) -> Result<()>,
) -> c_int {
    let Some(request) = request else { return module.enter(names[0], Some(rank), in_full) };
    module.enter(
        names[1],
        Some(rank),
        #[inline(always)]
        move |module| {
            // SAFETY: `request` is null or the call's output.
            let request = unsafe { request.as_mut() }.ok_or_else(|| error!(Argument, "the request is null"))?;
            module.window.flushes().check_may_request(rank as u32)?;
            in_full(module)?;
            *request = start_request(module, rank)?;
            Ok(())
        },
    )
}

/// The request for the operations issued so far on `rank`.
#[inline(always)]
pub fn start_request(module: &Module, rank: c_int) -> Result<MPI_Request> {
    let Some(completion) = module.window.flushes().request(rank as u32)? else {
        // Waiting for a complete request drives no progress.
        module.window.tick();
        return Ok(ompi_host::empty_request());
    };
    Ok(requests::start(module.share(), completion))
}

#[inline(always)]
pub unsafe fn put(module: &Module, origin: Side, to: Target, request: Request) -> c_int {
    const NAMES: [&str; 2] = ["MPI_Put", "MPI_Rput"];
    let (place, source) = (to.place(), origin.address);
    // SAFETY: the arguments are the call's, and the buffer holds the bytes that `measure` has found.
    unsafe {
        let Some((_, bytes)) = plain::measure(module, origin, to) else {
            return run(module, NAMES, to.rank, request, move |module| decode::put(module, origin, to, None));
        };
        if may_be_fast(module, request) && word(module, place, bytes).is_some_and(|word| word.put(source.cast())) {
            return completed(request);
        }
        run(
            module,
            NAMES,
            to.rank,
            request,
            #[inline(always)]
            move |module| plain::issue(module, Action::Put, place, bytes, [source; 2], None),
        )
    }
}

#[inline(always)]
pub unsafe fn get(module: &Module, origin: Side, from: Target, request: Request) -> c_int {
    const NAMES: [&str; 2] = ["MPI_Get", "MPI_Rget"];
    let (place, result) = (from.place(), origin.address);
    // SAFETY: as in `put`.
    unsafe {
        let Some((_, bytes)) = plain::measure(module, origin, from) else {
            return run(module, NAMES, from.rank, request, move |module| decode::get(module, origin, from, None));
        };
        if may_be_fast(module, request)
            && let Some(word) = word(module, place, bytes)
            && word.get(result.cast_mut().cast())
        {
            return completed(request);
        }
        run(
            module,
            NAMES,
            from.rank,
            request,
            #[inline(always)]
            move |module| plain::issue(module, Action::Get, place, bytes, [result; 2], None),
        )
    }
}

#[inline(always)]
pub unsafe fn accumulate(module: &Module, origin: Side, to: Target, op: MPI_Op, request: Request) -> c_int {
    const NAMES: [&str; 2] = ["MPI_Accumulate", "MPI_Raccumulate"];
    let (place, source) = (to.place(), origin.address);
    // SAFETY: as in `put`.
    unsafe {
        if let Some((element, bytes)) = plain::measure(module, origin, to)
            && let Some(reduction) = plain::accumulating(op, element)
        {
            if to.count == 1
                && let Some(sum) = reduction.as_common_sum()
                && may_be_fast(module, request)
                && let Some(word) = word(module, place, bytes)
                && word.add(sum, source.cast(), None)
            {
                return completed(request);
            }
            return run(
                module,
                NAMES,
                to.rank,
                request,
                #[inline(always)]
                move |module| plain::issue(module, Action::Accumulate(reduction), place, bytes, [source; 2], None),
            );
        }
        run(module, NAMES, to.rank, request, move |module| decode::accumulate(module, origin, to, op, None))
    }
}

/// Runs a call that fetches and reduces, if its data is plain.
#[inline(always)]
unsafe fn fetch_plain(
    module: &Module,
    names: [&'static str; 2],
    [origin, result]: [Side; 2],
    to: Target,
    op: MPI_Op,
    request: Request,
) -> Option<c_int> {
    let (element, bytes) = plain::measure(module, result, to)?;
    let reduction = plain::fetching(module, origin, to, op, element)?;
    let (place, buffers) = (to.place(), [origin.address, result.address]);
    // SAFETY: as in `put`.
    unsafe {
        if to.count == 1
            && let Some(sum) = reduction.as_common_sum()
            && may_be_fast(module, request)
            && let Some(word) = word(module, place, bytes)
            && word.add(sum, origin.address.cast(), Some(result.address.cast_mut().cast()))
        {
            return Some(completed(request));
        }
        Some(run(
            module,
            names,
            to.rank,
            request,
            #[inline(always)]
            move |module| plain::issue(module, Action::Fetch(reduction), place, bytes, buffers, None),
        ))
    }
}

#[inline(always)]
pub unsafe fn get_accumulate(
    module: &Module,
    origin: Side,
    result: Side,
    to: Target,
    op: MPI_Op,
    request: Request,
) -> c_int {
    const NAMES: [&str; 2] = ["MPI_Get_accumulate", "MPI_Rget_accumulate"];
    // SAFETY: the arguments are the call's.
    unsafe {
        if let Some(class) = fetch_plain(module, NAMES, [origin, result], to, op, request) {
            return class;
        }
        run(module, NAMES, to.rank, request, move |module| decode::get_accumulate(module, origin, result, to, op, None))
    }
}

/// `to` is one element.
#[inline(always)]
pub unsafe fn fetch_and_op(
    module: &Module,
    origin: *const c_void,
    result: *mut c_void,
    to: Target,
    op: MPI_Op,
) -> c_int {
    const NAME: &str = "MPI_Fetch_and_op";
    let side = move |address| Side { address, count: 1, datatype: to.datatype };
    // SAFETY: the arguments are the call's.
    unsafe {
        if let Some(class) = fetch_plain(module, [NAME; 2], [side(origin), side(result)], to, op, None) {
            return class;
        }
        module.enter(NAME, Some(to.rank), move |module| {
            if datatype::predefined(Datatype::from_raw(to.datatype)).is_none() {
                let refusal = || error!(Type, "the datatype is not a predefined one");
                module.window.tolerate(Habit::DerivedTypeInAtomic, refusal)?;
            }
            decode::get_accumulate(module, side(origin), side(result), Target { count: 1, ..to }, op, None)
        })
    }
}

/// `to` is one element.
#[inline(always)]
pub unsafe fn compare_and_swap(
    module: &Module,
    new: *const c_void,
    expected: *const c_void,
    result: *mut c_void,
    to: Target,
) -> c_int {
    const NAME: &str = "MPI_Compare_and_swap";
    let measured = plain::measure(module, Side { address: result, count: 1, datatype: to.datatype }, to);
    let are_on_host = module.is_on_host(new as u64) && module.is_on_host(expected as u64);
    let measured = measured.filter(|&(element, bytes)| are_on_host && element.allows_compare_and_swap() && bytes <= 8);
    let place = to.place();
    // SAFETY: as in `put`. Every route is done with so small a source when the call returns, as `tuning.rs` asserts.
    unsafe {
        let Some((element, bytes)) = measured else {
            let in_full = move |module: &Module| decode::compare_and_swap(module, [new, expected], result, to);
            return module.enter(NAME, Some(to.rank), in_full);
        };
        if word(module, place, bytes).is_some_and(|word| word.compare_swap(new.cast(), expected.cast(), result.cast()))
        {
            return MPI_SUCCESS;
        }
        module.enter(NAME, Some(to.rank), move |module| {
            let mut operands = [0u8; 16];
            osc_data::copy(operands.as_mut_ptr(), new.cast(), bytes);
            osc_data::copy(operands.as_mut_ptr().add(bytes), expected.cast(), bytes);
            plain::issue(module, Action::CompareSwap(element), place, bytes, [operands.as_ptr().cast(), result], None)
        })
    }
}
