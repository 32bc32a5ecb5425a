//! Notified access: the table of functions that `osc-ucx/mpix/osc_ucx_mpix.c` looks up.
//!
//! Open MPI does not know these calls. So each does what the host does for its own: it checks the arguments, and calls
//! the window's error handler. The safety condition of each is that its arguments are as the header describes them.

use super::calls::start_request;
use super::decode::{Side, Target};
use super::module::Module;
use super::plain;
use super::slots::{self, Form};
use crate::runtime::events::{Call, Polled, Verb};
use crate::runtime::thresholds;
use ffi_headers::mpi::{self, MPI_Datatype, MPI_Op, MPI_Request, MPI_SUCCESS, MPI_Win};
use ompi_host::datatype::{self, Datatype};
use osc_data::Op;
use osc_proto::window::Word;
use osc_proto::{Result, error};
use std::ffi::c_int;

/// Returned for a window that this component does not serve. The caller reports it, as where there is no table.
const NOT_SERVED: c_int = -1;

/// The arguments of a call that moves data. Those that it lacks are not read.
#[repr(C)]
pub(super) struct Transfer {
    pub origin: Side,
    result: Side,
    pub target: Target,
    op: MPI_Op,
    counter: c_int,
    has_request: c_int,
    request: *mut MPI_Request,
}

type Move = unsafe extern "C" fn(MPI_Win, &Transfer) -> c_int;

/// Programs have this layout compiled in, so it never changes. More calls take a table of another name.
#[repr(C)]
struct Table {
    serves: unsafe extern "C" fn(MPI_Win) -> c_int,
    put: Move,
    get: Move,
    accumulate: Move,
    get_accumulate: Move,
    set_num: unsafe extern "C" fn(MPI_Win, c_int) -> c_int,
    get_num: unsafe extern "C" fn(MPI_Win, c_int, Option<&mut c_int>) -> c_int,
    get_value: unsafe extern "C" fn(MPI_Win, c_int, Option<&mut i64>) -> c_int,
    reset_value: unsafe extern "C" fn(MPI_Win, c_int, Option<&mut i64>) -> c_int,
    wait_value: unsafe extern "C" fn(MPI_Win, c_int, i64) -> c_int,
    threshold: unsafe extern "C" fn(MPI_Win, c_int, i64, Option<&mut MPI_Request>) -> c_int,
}

#[unsafe(no_mangle)]
static osc_ucx_notify_1: Table = Table {
    serves,
    put,
    get,
    accumulate,
    get_accumulate,
    set_num,
    get_num,
    get_value,
    reset_value,
    wait_value,
    threshold,
};

#[inline(always)]
unsafe fn module<'a>(win: MPI_Win) -> Option<&'a Module> {
    // SAFETY: the handle is the call's.
    unsafe { Module::find(win, slots::free as *const () as usize) }
}

/// What a call does, for its messages and for the report.
#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    Transfer(&'a Transfer, Verb),
    Other(Call),
}

/// Runs the body of a call.
#[inline(always)]
pub(super) unsafe fn enter(
    win: MPI_Win,
    call: &'static str,
    purpose: Purpose,
    body: impl FnOnce(&Module) -> Result<()>,
) -> c_int {
    // SAFETY: the handle is the call's.
    let Some(module) = (unsafe { module(win) }) else { return NOT_SERVED };
    let target = if let Purpose::Transfer(transfer, _) = purpose { Some(transfer.target.rank) } else { None };
    let run = || module.enter(call, target, body);
    // SAFETY: so is the transfer.
    let class = if module.is_observed() { unsafe { observed(module, call, purpose, run) } } else { run() };
    if class != MPI_SUCCESS {
        module.win.call_error_handler(class);
    }
    class
}

#[cold]
unsafe fn observed(module: &Module, call: &'static str, purpose: Purpose, run: impl FnOnce() -> c_int) -> c_int {
    slots::observed(module, call, run, || match purpose {
        Purpose::Transfer(transfer, verb) => {
            let result = match verb {
                Verb::Get => Some(transfer.origin),
                Verb::Fetch(_) => Some(transfer.result),
                _ => None,
            };
            let form = if transfer.has_request == 0 { Form::Plain } else { Form::Request };
            // SAFETY: the arguments are those of the call, which has succeeded.
            unsafe { slots::operation(module.win.raw(), verb, transfer.target, result, form) }
        }
        Purpose::Other(other) => other,
    })
}

fn output<'a, T>(name: &str, pointer: Option<&'a mut T>) -> Result<&'a mut T> {
    pointer.ok_or_else(|| error!(Argument, "the {name} is null"))
}

#[inline(always)]
unsafe fn check_data(role: &str, count: i64, handle: MPI_Datatype) -> Result<()> {
    if count < 0 {
        return Err(error!(Count, "the {role} count is {count}"));
    }
    // SAFETY: the handle is the call's.
    if datatype::dense(handle).is_none() && !unsafe { Datatype::from_raw(handle) }.is_committed() {
        return Err(error!(Type, "the {role} datatype is null or not committed"));
    }
    Ok(())
}

impl Transfer {
    /// Tries the fast path of a mapped target, which takes only calls whose arguments are right. `access` moves the data.
    #[inline(always)]
    unsafe fn try_fast(&self, win: MPI_Win, access: impl FnOnce(Word<'_>) -> bool) -> bool {
        // SAFETY: the handle is the call's.
        let module = unsafe { module(win) }.filter(|module| !module.is_observed() && self.has_request == 0);
        module.is_some_and(|module| {
            let rank = self.target.rank as u32;
            let word = plain::measure(module, self.origin, self.target)
                .and_then(|(_, bytes)| module.window.fast().word(rank, self.target.displacement, bytes));
            word.is_some_and(|word| module.window.notify_after(rank, self.counter as u32, || access(word)))
        })
    }

    /// `sides` are the buffers that the call uses, with their roles.
    #[inline(always)]
    pub unsafe fn run(
        &self,
        win: MPI_Win,
        verb: Verb,
        names: [&'static str; 2],
        sides: &[(&str, Side)],
        issue: impl FnOnce(&Module, Option<u32>) -> Result<()>,
    ) -> c_int {
        let (Target { rank, displacement, count, datatype }, has_request) = (self.target, self.has_request != 0);
        // SAFETY: the arguments are the call's.
        unsafe {
            enter(win, names[usize::from(has_request)], Purpose::Transfer(self, verb), |module| {
                let request = has_request.then(|| output("request", self.request.as_mut())).transpose()?;
                sides.iter().try_for_each(|(role, side)| check_data(role, side.count, side.datatype))?;
                check_data("target", count, datatype)?;
                if displacement < 0 && !module.window.plan().is_dynamic() {
                    return Err(error!(Displacement, "the displacement is {displacement}"));
                }
                if has_request {
                    module.window.flushes().check_may_request(rank as u32)?;
                }
                if rank != mpi::MPI_PROC_NULL {
                    issue(module, Some(self.counter as u32))?;
                }
                request.map_or(Ok(()), |request| start_request(module, rank).map(|started| *request = started))
            })
        }
    }
}

unsafe extern "C" fn serves(win: MPI_Win) -> c_int {
    // SAFETY: the handle is the call's.
    unsafe { module(win) }.is_some().into()
}

unsafe extern "C" fn put(win: MPI_Win, call: &Transfer) -> c_int {
    // SAFETY: the arguments are the call's.
    unsafe {
        if call.try_fast(win, |word| word.put(call.origin.address.cast())) {
            return MPI_SUCCESS;
        }
        call.run(
            win,
            Verb::Put,
            ["MPIX_Put_notify", "MPIX_Rput_notify"],
            &[("origin", call.origin)],
            |module, counter| plain::put(module, call.origin, call.target, counter),
        )
    }
}

unsafe extern "C" fn get(win: MPI_Win, call: &Transfer) -> c_int {
    // SAFETY: the arguments are the call's.
    unsafe {
        if call.try_fast(win, |word| word.get(call.origin.address.cast_mut().cast())) {
            return MPI_SUCCESS;
        }
        call.run(
            win,
            Verb::Get,
            ["MPIX_Get_notify", "MPIX_Rget_notify"],
            &[("origin", call.origin)],
            |module, counter| plain::get(module, call.origin, call.target, counter),
        )
    }
}

unsafe extern "C" fn accumulate(win: MPI_Win, call: &Transfer) -> c_int {
    let names = ["MPIX_Accumulate_notify", "MPIX_Raccumulate_notify"];
    // SAFETY: the arguments are the call's.
    unsafe {
        call.run(win, Verb::Accumulate, names, &[("origin", call.origin)], |module, counter| {
            plain::accumulate(module, call.origin, call.target, call.op, counter)
        })
    }
}

unsafe extern "C" fn get_accumulate(win: MPI_Win, call: &Transfer) -> c_int {
    let names = ["MPIX_Get_accumulate_notify", "MPIX_Rget_accumulate_notify"];
    let sides = [("origin", call.origin), ("result", call.result)];
    let op = datatype::op(call.op);
    let unused = usize::from(op == Some(Op::NoOp));
    // SAFETY: the arguments are the call's.
    unsafe {
        call.run(win, Verb::Fetch(op), names, &sides[unused..], |module, counter| {
            plain::get_accumulate(module, call.origin, call.result, call.target, call.op, counter)
        })
    }
}

unsafe extern "C" fn set_num(win: MPI_Win, count: c_int) -> c_int {
    const CALL: &str = "MPIX_Win_set_num_notify";
    // SAFETY: the handle is the call's.
    unsafe {
        enter(win, CALL, Purpose::Other(Call::Counters), |module| {
            module.window.set_counters(count.into(), || thresholds::end_all(module.win, module.id, CALL))
        })
    }
}

unsafe extern "C" fn get_num(win: MPI_Win, rank: c_int, count: Option<&mut c_int>) -> c_int {
    // SAFETY: the handle is the call's.
    unsafe {
        enter(win, "MPIX_Win_get_num_notify", Purpose::Other(Call::Counters), |module| {
            let count = output("number", count)?;
            module.window.counters_of(rank as u32).map(|found| *count = found as c_int)
        })
    }
}

unsafe extern "C" fn get_value(win: MPI_Win, counter: c_int, value: Option<&mut i64>) -> c_int {
    // SAFETY: the handle is the call's.
    unsafe {
        enter(win, "MPIX_Win_get_notify_value", Purpose::Other(Call::Poll(Polled::Counter(counter))), |module| {
            let value = output("value", value)?;
            module.window.poll_counter(counter).map(|found| *value = found as i64)
        })
    }
}

unsafe extern "C" fn reset_value(win: MPI_Win, counter: c_int, value: Option<&mut i64>) -> c_int {
    // SAFETY: the handle is the call's.
    unsafe {
        enter(win, "MPIX_Win_reset_notify_value", Purpose::Other(Call::Counters), |module| {
            let (value, taken) = (output("value", value)?, module.window.reset_counter(counter)?);
            thresholds::note_reset(module.id, counter, taken);
            *value = taken as i64;
            Ok(())
        })
    }
}

pub(super) fn awaited(value: i64) -> Result<u64> {
    u64::try_from(value).map_err(|_| error!(Argument, "the value to wait for is {value}"))
}

unsafe extern "C" fn wait_value(win: MPI_Win, counter: c_int, value: i64) -> c_int {
    // SAFETY: the handle is the call's.
    unsafe {
        enter(win, "MPIX_Win_wait_notify_value", Purpose::Other(Call::Counters), |module| {
            module.window.await_counter(counter, awaited(value)?)
        })
    }
}

unsafe extern "C" fn threshold(win: MPI_Win, counter: c_int, value: i64, request: Option<&mut MPI_Request>) -> c_int {
    // SAFETY: the handle is the call's.
    unsafe {
        enter(win, "MPIX_Win_notify_threshold", Purpose::Other(Call::Counters), |module| {
            let (request, least) = (output("request", request)?, awaited(value)?);
            let is_reached = module.window.poll_counter(counter)? >= least;
            *request =
                if is_reached { ompi_host::empty_request() } else { thresholds::start(module.share(), counter, least) };
            Ok(())
        })
    }
}
