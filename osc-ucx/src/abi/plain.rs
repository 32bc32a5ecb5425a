//! Data calls on contiguous memory that is known to be the host's, with the same count of one predefined type on
//! every side.
//!
//! Anything else, and every mistake in the arguments, is left to [`decode`].

use super::decode::{self, Side, Target};
use super::module::Module;
use ffi_headers::mpi::MPI_Op;
use ompi_host::datatype;
use osc_data::{Element, Op, Reduction};
use osc_proto::window::Plain;
use osc_proto::{Action, Result};
use std::ffi::{c_int, c_void};

#[inline(always)]
fn matches(module: &Module, Side { address, count, datatype: handle }: Side, target: Target) -> bool {
    handle == target.datatype && count == target.count && module.is_on_host(address as u64)
}

#[inline(always)]
fn element(module: &Module, side: Side, target: Target) -> Option<Element> {
    if matches(module, side, target) { datatype::dense(target.datatype) } else { None }
}

/// The reduction of a call that has no result.
#[inline(always)]
pub fn accumulating(op: MPI_Op, element: Element) -> Option<Reduction> {
    Reduction::new(datatype::op(op).filter(|&op| op != Op::NoOp)?, element)
}

/// The reduction of a call that has a result.
#[inline(always)]
pub fn fetching(module: &Module, origin: Side, target: Target, op: MPI_Op, element: Element) -> Option<Reduction> {
    Reduction::new(datatype::op(op).filter(|&op| op == Op::NoOp || matches(module, origin, target))?, element)
}

/// The element and the bytes of a plain call.
#[inline(always)]
pub fn measure(module: &Module, side: Side, target: Target) -> Option<(Element, usize)> {
    let element = element(module, side, target).filter(|_| target.count > 0)?;
    Some((element, target.count.checked_mul(element.size() as i64)? as usize))
}

/// Issues an operation on the `bytes` that [`measure`] has found, at a rank and a displacement.
#[inline(always)]
pub unsafe fn issue(
    module: &Module,
    action: Action,
    (rank, displacement): (c_int, i64),
    bytes: usize,
    [source, result]: [*const c_void; 2],
    counter: Option<u32>,
) -> Result<()> {
    let plain = Plain { action, bytes, source: source.cast(), result: result.cast_mut().cast(), counter };
    // SAFETY: the buffers that the action uses hold `bytes`, and MPI obliges the user to keep them.
    unsafe { module.window.issue_plain(rank as u32, displacement, plain) }
}

#[inline(always)]
pub unsafe fn put(module: &Module, origin: Side, target: Target, counter: Option<u32>) -> Result<()> {
    // SAFETY: the arguments are the call's.
    unsafe {
        match measure(module, origin, target) {
            Some((_, bytes)) => issue(module, Action::Put, target.place(), bytes, [origin.address; 2], counter),
            None => decode::put(module, origin, target, counter),
        }
    }
}

#[inline(always)]
pub unsafe fn get(module: &Module, origin: Side, target: Target, counter: Option<u32>) -> Result<()> {
    // SAFETY: the arguments are the call's.
    unsafe {
        match measure(module, origin, target) {
            Some((_, bytes)) => issue(module, Action::Get, target.place(), bytes, [origin.address; 2], counter),
            None => decode::get(module, origin, target, counter),
        }
    }
}

#[inline(always)]
pub unsafe fn accumulate(
    module: &Module,
    origin: Side,
    target: Target,
    op: MPI_Op,
    counter: Option<u32>,
) -> Result<()> {
    let reduction = |element| accumulating(op, element);
    // SAFETY: the arguments are the call's.
    unsafe {
        match measure(module, origin, target).and_then(|(element, bytes)| Some((reduction(element)?, bytes))) {
            Some((reduction, bytes)) => {
                issue(module, Action::Accumulate(reduction), target.place(), bytes, [origin.address; 2], counter)
            }
            None => decode::accumulate(module, origin, target, op, counter),
        }
    }
}

#[inline(always)]
pub unsafe fn get_accumulate(
    module: &Module,
    origin: Side,
    result: Side,
    target: Target,
    op: MPI_Op,
    counter: Option<u32>,
) -> Result<()> {
    let reduction = |element| fetching(module, origin, target, op, element);
    // SAFETY: the arguments are the call's.
    unsafe {
        match measure(module, result, target).and_then(|(element, bytes)| Some((reduction(element)?, bytes))) {
            Some((reduction, bytes)) => issue(
                module,
                Action::Fetch(reduction),
                target.place(),
                bytes,
                [origin.address, result.address],
                counter,
            ),
            None => decode::get_accumulate(module, origin, result, target, op, counter),
        }
    }
}
