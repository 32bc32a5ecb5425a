//! The slots of a window that has a listener, is under `osc_ucx_synchronous`, or is looked at for [`polling`]. Each runs
//! the ordinary slot, completes its operation if that is asked for, and turns the call into [events].
//!
//! They are a table of their own, so that the ordinary slots pay nothing for them.
//!
//! [events]: crate::runtime::events

use super::data::{self, Count};
use super::{memory, sync};
use crate::abi::decode::{Side, Target};
use crate::abi::module::Module;
use crate::runtime::events::{Call, Event, Operation, Polled, Returned, Verb, observe};
use crate::runtime::polling;
use ffi_headers::mca::ompi_osc_base_module_t;
use ffi_headers::mpi::{MPI_Datatype, MPI_Group, MPI_Op, MPI_Request, MPI_SUCCESS, MPI_Win};
use ompi_host::datatype::{self, Datatype};
use osc_proto::Result;
use std::ffi::{c_int, c_void};

/// Replaces slots of `table`. Each row has the ordinary slot, the call's name, its parameters, and what it does.
macro_rules! observe_slots {
    ($table:ident; $(
        $slot:ident = $ordinary:path, $call_name:literal, ($($name:ident: $type:ty),*), $win:ident => $call:expr;
    )*) => {$({
        #[allow(clippy::extra_unused_type_parameters)]
        unsafe extern "C" fn slot<C: Count>($($name: $type),*) -> c_int {
            // SAFETY: the arguments are the call's.
            unsafe { observed(Module::of($win), $call_name, || $ordinary($($name),*), || $call) }
        }
        $table.$slot = slot::<C>;
    })*};
}

type From = *const c_void;
type To = *mut c_void;
type Type = MPI_Datatype;
type Request = *mut MPI_Request;

/// Whether a call returns a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Plain,
    Request,
}

pub fn install<C: Count, Unit>(table: &mut ompi_osc_base_module_t<C, Unit>) {
    table.osc_free = free;
    table.osc_flush_all = flush_all::<true>;
    table.osc_flush_local_all = flush_all::<false>;
    observe_slots! { table;
        osc_put = data::put, "MPI_Put",
            (from: From, n: C, t: Type, rank: c_int, at: isize, count: C, datatype: Type, win: MPI_Win),
            win => operation(win, Verb::Put, data::target(rank, at, count, datatype), None, Form::Plain);
        osc_rput = data::rput, "MPI_Rput",
            (from: From, n: C, t: Type, rank: c_int, at: isize, count: C, datatype: Type, win: MPI_Win, r: Request),
            win => operation(win, Verb::Put, data::target(rank, at, count, datatype), None, Form::Request);
        osc_get = data::get, "MPI_Get",
            (to: To, n: C, t: Type, rank: c_int, at: isize, count: C, datatype: Type, win: MPI_Win),
            win => operation(win, Verb::Get, data::target(rank, at, count, datatype),
                Some(data::side(to, n, t)), Form::Plain);
        osc_rget = data::rget, "MPI_Rget",
            (to: To, n: C, t: Type, rank: c_int, at: isize, count: C, datatype: Type, win: MPI_Win, r: Request),
            win => operation(win, Verb::Get, data::target(rank, at, count, datatype),
                Some(data::side(to, n, t)), Form::Request);
        osc_accumulate = data::accumulate, "MPI_Accumulate",
            (from: From, n: C, t: Type, rank: c_int, at: isize, count: C, datatype: Type, op: MPI_Op, win: MPI_Win),
            win => operation(win, Verb::Accumulate, data::target(rank, at, count, datatype), None, Form::Plain);
        osc_raccumulate = data::raccumulate, "MPI_Raccumulate",
            (from: From, n: C, t: Type, rank: c_int, at: isize, count: C, datatype: Type, op: MPI_Op, win: MPI_Win,
                r: Request),
            win => operation(win, Verb::Accumulate, data::target(rank, at, count, datatype), None, Form::Request);
        osc_get_accumulate = data::get_accumulate, "MPI_Get_accumulate",
            (from: From, n: C, t: Type, to: To, m: C, u: Type, rank: c_int, at: isize, count: C, datatype: Type,
                op: MPI_Op, win: MPI_Win),
            win => operation(win, Verb::Fetch(datatype::op(op)), data::target(rank, at, count, datatype),
                Some(data::side(to, m, u)), Form::Plain);
        osc_rget_accumulate = data::rget_accumulate, "MPI_Rget_accumulate",
            (from: From, n: C, t: Type, to: To, m: C, u: Type, rank: c_int, at: isize, count: C, datatype: Type,
                op: MPI_Op, win: MPI_Win, r: Request),
            win => operation(win, Verb::Fetch(datatype::op(op)), data::target(rank, at, count, datatype),
                Some(data::side(to, m, u)), Form::Request);
        osc_fetch_and_op = data::fetch_and_op, "MPI_Fetch_and_op",
            (from: From, to: To, datatype: Type, rank: c_int, at: isize, op: MPI_Op, win: MPI_Win),
            win => operation(win, Verb::Fetch(datatype::op(op)), data::target(rank, at, 1usize, datatype),
                Some(data::side(to, 1usize, datatype)), Form::Plain);
        osc_compare_and_swap = data::compare_and_swap, "MPI_Compare_and_swap",
            (new: From, expected: From, to: To, datatype: Type, rank: c_int, at: isize, win: MPI_Win),
            win => operation(win, Verb::CompareSwap, data::target(rank, at, 1usize, datatype),
                Some(data::side(to, 1usize, datatype)), Form::Plain);

        osc_fence = sync::fence, "MPI_Win_fence", (flags: c_int, win: MPI_Win), win => Call::ActiveSync;
        osc_start = sync::start, "MPI_Win_start",
            (group: MPI_Group, flags: c_int, win: MPI_Win), win => Call::ActiveSync;
        osc_complete = sync::complete, "MPI_Win_complete", (win: MPI_Win), win => Call::ActiveSync;
        osc_post = sync::post, "MPI_Win_post",
            (group: MPI_Group, flags: c_int, win: MPI_Win), win => Call::ActiveSync;
        osc_wait = sync::wait, "MPI_Win_wait", (win: MPI_Win), win => Call::ActiveSync;
        osc_test = sync::test, "MPI_Win_test", (win: MPI_Win, flag: *mut c_int),
            win => if *flag == 0 { Call::Poll(Polled::Exposure) } else { Call::ActiveSync };

        osc_lock = sync::lock, "MPI_Win_lock",
            (kind: c_int, rank: c_int, flags: c_int, win: MPI_Win), win => Call::Lock;
        osc_lock_all = sync::lock_all, "MPI_Win_lock_all", (flags: c_int, win: MPI_Win), win => Call::Lock;
        osc_unlock = sync::unlock, "MPI_Win_unlock", (rank: c_int, win: MPI_Win), win => Call::Completion;
        osc_unlock_all = sync::unlock_all, "MPI_Win_unlock_all", (win: MPI_Win), win => Call::Completion;
        osc_flush = sync::flush, "MPI_Win_flush", (rank: c_int, win: MPI_Win), win => Call::Completion;
        osc_flush_local = sync::flush_local, "MPI_Win_flush_local",
            (rank: c_int, win: MPI_Win), win => Call::Completion;
        osc_sync = sync::sync, "MPI_Win_sync", (win: MPI_Win), win => Call::Local;

        osc_win_attach = memory::attach, "MPI_Win_attach",
            (win: MPI_Win, base: To, size: usize), win => Call::Local;
        osc_win_detach = memory::detach, "MPI_Win_detach", (win: MPI_Win, base: From), win => Call::Local;
    }
}

/// Libraries such as ARMCI flush all their windows all the time. With nothing to wait for, the clock would cost most.
unsafe extern "C" fn flush_all<const IS_REMOTE: bool>(win: MPI_Win) -> c_int {
    // SAFETY: the window is the call's.
    let module = unsafe { Module::of(win) };
    let name = if IS_REMOTE { "MPI_Win_flush_all" } else { "MPI_Win_flush_local_all" };
    if let Some(listener) = &module.listener
        && !polling::is_looking()
        && module.window.fast().flush_all(IS_REMOTE)
    {
        ompi_host::guard(|| listener.hear(Event::Returned(&Returned { name, call: Call::Completion, span: None })));
        return MPI_SUCCESS;
    }
    let ordinary = if IS_REMOTE { sync::flush_all } else { sync::flush_local_all };
    // SAFETY: as above.
    observed(module, name, || unsafe { ordinary(win) }, || Call::Completion)
}

/// Runs a call that returns an error class. `describe` is asked only if the call has succeeded.
#[inline(always)]
pub fn observed(
    module: &Module,
    name: &'static str,
    run: impl FnOnce() -> c_int,
    describe: impl Fn() -> Call,
) -> c_int {
    let run = || match run() {
        MPI_SUCCESS if module.session.settings.synchronous || polling::is_looking() => {
            follow_up(module, name, describe())
        }
        class => class,
    };
    let describe = |&class: &c_int| if class == MPI_SUCCESS { describe() } else { Call::Failed };
    ompi_host::guard(|| match module.listener.as_deref() {
        Some(listener) => observe(listener, name, run, describe),
        None => run(),
    })
}

/// Comes at the end of a call that has succeeded. Completes its operation if that is asked for, and looks for polling.
fn follow_up(module: &Module, name: &'static str, call: Call) -> c_int {
    let operation = if let Call::Operation(operation) = call { Some(operation) } else { None };
    module.enter(name, operation.map(|operation| operation.target as c_int), |module| {
        if let Some(operation) = operation.filter(|operation| !matches!(operation.verb, Verb::PutOnStream))
            && module.session.settings.synchronous
        {
            module.window.flushes().in_any_epoch(operation.target)?;
        }
        match module.session.stall_ns().filter(|_| polling::is_looking()) {
            // SAFETY: the operation is that of the running call.
            Some(stall_ns) => polling::follow(module, call, stall_ns, |read| unsafe { fetched_word(module, read) }),
            None => Ok(()),
        }
    })
}

/// Completes an operation, and returns the word that it has fetched. Once the call has returned, its buffer may be gone.
///
/// # Safety
/// The call that has issued the operation is still running.
unsafe fn fetched_word(module: &Module, operation: &Operation) -> Result<u64> {
    module.window.flushes().in_any_epoch(operation.target)?;
    let mut word = [0; size_of::<u64>()];
    if let Some(result) = operation.fetches_word_to.map(std::ptr::with_exposed_provenance) {
        // SAFETY: the result is a buffer of the call, in host memory, and holds these bytes, which are at most a word.
        unsafe { osc_data::copy(word.as_mut_ptr(), result, operation.bytes as usize) };
    }
    Ok(u64::from_ne_bytes(word))
}

/// # Safety
/// These are the arguments of a call that has succeeded and is still running.
#[inline(always)]
pub unsafe fn operation(win: MPI_Win, verb: Verb, to: Target, result: Option<Side>, form: Form) -> Call {
    let Target { rank, displacement, .. } = to;
    let count = to.count as usize;
    let measure = || {
        // SAFETY: a call with a target and a count has accepted the handle.
        let layout = datatype::layout(unsafe { Datatype::from_raw(to.datatype) }).ok()?;
        layout.measure(count).map(|(bytes, span)| (bytes, span, layout.as_block(count).is_none()))
    };
    let (bytes, span, has_gaps) = match datatype::dense(to.datatype) {
        _ if count == 0 || rank < 0 => Default::default(),
        Some(element) => (element.size() * count, 0..(element.size() * count) as i64, false),
        None => measure().unwrap_or_default(),
    };
    let address = |offset| displacement.wrapping_add(offset) as u64;
    // SAFETY: the window is the call's.
    let module = unsafe { Module::of(win) };
    let is_in_mapped_region = module.window.has_mapped_region(rank as u32, address(span.start)..address(span.end));
    let target = rank as u32;
    let is_word = |result: &Side| {
        (1..=size_of::<u64>()).contains(&bytes)
            && datatype::dense(result.datatype).is_some_and(|element| element.size() * result.count as usize >= bytes)
            && module.is_on_host(result.address as u64)
    };
    Call::Operation(Operation {
        verb,
        target,
        displacement,
        unit: module.window.displacement_unit(target).unwrap_or(1),
        count,
        bytes: bytes as u64,
        has_gaps,
        has_request: form == Form::Request,
        fetches_word_to: result.filter(is_word).map(|result| result.address.expose_provenance()),
        is_in_mapped_region,
    })
}

unsafe extern "C" fn free(win: MPI_Win) -> c_int {
    // SAFETY: the argument is the call's.
    let free = || unsafe { memory::free(win) };
    // SAFETY: as above. The listener is cloned, because a free that succeeds drops the module.
    let listener = (!ompi_host::is_finalized()).then(|| unsafe { Module::of(win) }.listener.clone()).flatten();
    let Some(listener) = listener else { return free() };
    ompi_host::guard(move || {
        listener.hear(Event::Freeing);
        observe(&*listener, "MPI_Win_free", free, |&class| if class == MPI_SUCCESS { Call::Free } else { Call::Failed })
    })
}
