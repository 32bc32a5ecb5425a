//! The slots of a window while the report is on. Each times the ordinary one, and notes the call in the window's ledger.
//!
//! They are a table of their own, so that the ordinary slots pay nothing for them.

use super::data::{self, Count};
use super::{memory, sync};
use crate::abi::module::Module;
use crate::runtime::ledger::{Call, Effect, Operation};
use crate::runtime::report::{self, absence};
use ffi_headers::mca::ompi_osc_base_module_t;
use ffi_headers::mpi::{MPI_Datatype, MPI_Group, MPI_Op, MPI_Request, MPI_SUCCESS, MPI_Win};
use ompi_host::datatype::{self, Datatype};
use osc_data::Op;
use std::ffi::{c_int, c_void};

/// Replaces slots of `table`. Each row has the ordinary slot, its parameters, and what to note of the call.
macro_rules! measure {
    ($table:ident; $(
        $slot:ident = $ordinary:path, ($($name:ident: $type:ty),*), $win:ident => $call:expr;
    )*) => {$({
        #[allow(clippy::extra_unused_type_parameters)]
        unsafe extern "C" fn slot<C: Count>($($name: $type),*) -> c_int {
            // SAFETY: the arguments are the call's.
            unsafe { timed($win, || $ordinary($($name),*), $call) }
        }
        $table.$slot = slot::<C>;
    })*};
}

type From = *const c_void;
type To = *mut c_void;
type Type = MPI_Datatype;
type Request = *mut MPI_Request;

pub fn install<C: Count, Unit>(table: &mut ompi_osc_base_module_t<C, Unit>) {
    table.osc_free = free;
    table.osc_flush_all = flush_all::<true>;
    table.osc_flush_local_all = flush_all::<false>;
    measure! { table;
        osc_put = data::put,
            (from: From, n: C, t: Type, rank: c_int, at: isize, count: C, datatype: Type, win: MPI_Win),
            win => operation(Effect::Write, rank, at, count, datatype);
        osc_rput = data::rput,
            (from: From, n: C, t: Type, rank: c_int, at: isize, count: C, datatype: Type, win: MPI_Win, r: Request),
            win => operation(Effect::Write, rank, at, count, datatype);
        osc_get = data::get,
            (to: To, n: C, t: Type, rank: c_int, at: isize, count: C, datatype: Type, win: MPI_Win),
            win => operation(Effect::Other, rank, at, count, datatype);
        osc_rget = data::rget,
            (to: To, n: C, t: Type, rank: c_int, at: isize, count: C, datatype: Type, win: MPI_Win, r: Request),
            win => operation(Effect::Other, rank, at, count, datatype);
        osc_accumulate = data::accumulate,
            (from: From, n: C, t: Type, rank: c_int, at: isize, count: C, datatype: Type, op: MPI_Op, win: MPI_Win),
            win => operation(Effect::Write, rank, at, count, datatype);
        osc_raccumulate = data::raccumulate,
            (from: From, n: C, t: Type, rank: c_int, at: isize, count: C, datatype: Type, op: MPI_Op, win: MPI_Win,
                r: Request),
            win => operation(Effect::Write, rank, at, count, datatype);
        osc_get_accumulate = data::get_accumulate,
            (from: From, n: C, t: Type, to: To, m: C, u: Type, rank: c_int, at: isize, count: C, datatype: Type,
                op: MPI_Op, win: MPI_Win),
            win => operation(fetching(op, count), rank, at, count, datatype);
        osc_rget_accumulate = data::rget_accumulate,
            (from: From, n: C, t: Type, to: To, m: C, u: Type, rank: c_int, at: isize, count: C, datatype: Type,
                op: MPI_Op, win: MPI_Win, r: Request),
            win => operation(fetching(op, count), rank, at, count, datatype);
        osc_fetch_and_op = data::fetch_and_op,
            (from: From, to: To, datatype: Type, rank: c_int, at: isize, op: MPI_Op, win: MPI_Win),
            win => operation(fetching(op, 1usize), rank, at, 1usize, datatype);
        osc_compare_and_swap = data::compare_and_swap,
            (new: From, expected: From, to: To, datatype: Type, rank: c_int, at: isize, win: MPI_Win),
            win => operation(Effect::Other, rank, at, 1usize, datatype);

        osc_fence = sync::fence, (flags: c_int, win: MPI_Win), win => |_| Call::Sync;
        osc_start = sync::start, (group: MPI_Group, flags: c_int, win: MPI_Win), win => |_| Call::Sync;
        osc_complete = sync::complete, (win: MPI_Win), win => |_| Call::Sync;
        osc_post = sync::post, (group: MPI_Group, flags: c_int, win: MPI_Win), win => |_| Call::Sync;
        osc_wait = sync::wait, (win: MPI_Win), win => |_| Call::Sync;
        osc_test = sync::test, (win: MPI_Win, flag: *mut c_int), win => |_| Call::Other;

        osc_lock = sync::lock, (kind: c_int, rank: c_int, flags: c_int, win: MPI_Win), win => |_| Call::Other;
        osc_lock_all = sync::lock_all, (flags: c_int, win: MPI_Win), win => |_| Call::Other;
        osc_unlock = sync::unlock, (rank: c_int, win: MPI_Win), win => |_| Call::Completion;
        osc_unlock_all = sync::unlock_all, (win: MPI_Win), win => |_| Call::Completion;
        osc_flush = sync::flush, (rank: c_int, win: MPI_Win), win => |_| Call::Completion;
        osc_flush_local = sync::flush_local, (rank: c_int, win: MPI_Win), win => |_| Call::Completion;
        osc_sync = sync::sync, (win: MPI_Win), win => |_| Call::Other;

        osc_win_attach = memory::attach, (win: MPI_Win, base: To, size: usize), win => |_| Call::Other;
        osc_win_detach = memory::detach, (win: MPI_Win, base: From), win => |_| Call::Other;
    }
}

/// Libraries such as ARMCI flush all their windows all the time. With nothing to wait for, the clock would cost most.
unsafe extern "C" fn flush_all<const IS_REMOTE: bool>(win: MPI_Win) -> c_int {
    // SAFETY: the window is the call's.
    let module = unsafe { Module::of(win) };
    if module.window.fast().flush_all(IS_REMOTE) {
        return ompi_host::guard(|| {
            module.ledger.as_ref().inspect(|ledger| ledger.note_call(module.win, Call::Completion, 0));
            MPI_SUCCESS
        });
    }
    let ordinary = if IS_REMOTE { sync::flush_all } else { sync::flush_local_all };
    // SAFETY: as above.
    unsafe { timed(win, || ordinary(win), |_| Call::Completion) }
}

/// `describe` is asked only if the call has succeeded, and is told whether it used loads and stores.
#[inline(always)]
pub unsafe fn timed(win: MPI_Win, ordinary: impl FnOnce() -> c_int, describe: impl FnOnce(bool) -> Call) -> c_int {
    // SAFETY: the window is the call's.
    let module = unsafe { Module::of(win) };
    ompi_host::guard(|| {
        let (mapped, start) = (module.window.mapped_operations(), absence::enter());
        let class = ordinary();
        let ns = absence::leave() - start;
        let call =
            if class == MPI_SUCCESS { describe(module.window.mapped_operations() != mapped) } else { Call::Other };
        module.ledger.as_ref().inspect(|ledger| ledger.note_call(module.win, call, ns));
        class
    })
}

/// A swap or a read of one word is a lock or a flag, and no counter.
#[inline(always)]
fn fetching(op: MPI_Op, count: impl Count) -> Effect {
    let counts = count.widen() == 1 && !matches!(datatype::op(op), Some(Op::NoOp | Op::Replace));
    if counts { Effect::Count } else { Effect::Other }
}

/// # Safety
/// These are the target arguments of a call, during which the result is used.
#[inline(always)]
pub unsafe fn operation(
    effect: Effect,
    rank: c_int,
    at: isize,
    count: impl Count,
    handle: Type,
) -> impl Fn(bool) -> Call {
    let count = count.widen() as usize;
    move |is_mapped| {
        // SAFETY: the call has accepted the handle, unless the count is zero.
        let layout = || datatype::layout(unsafe { Datatype::from_raw(handle) }).ok();
        let (size, has_gaps) = match datatype::dense(handle) {
            Some(element) => (element.size(), false),
            None if count == 0 => (0, false),
            None => layout().map_or((0, false), |layout| (layout.size(), layout.as_block(count).is_none())),
        };
        let bytes = size.saturating_mul(count) as u64;
        Call::Operation(Operation { effect, target: rank as u32, displacement: at as i64, bytes, has_gaps }, is_mapped)
    }
}

unsafe extern "C" fn free(win: MPI_Win) -> c_int {
    ompi_host::guard(|| {
        // SAFETY: the argument is the call's. Neither the module nor the window is used after a free that succeeds.
        unsafe {
            let module = Module::of(win);
            let Some(ledger) = module.ledger.as_ref().filter(|_| !ompi_host::is_finalized()) else {
                return memory::free(win);
            };
            ledger.set_closing(module.win, true);
            let start = absence::enter();
            let class = memory::free(win);
            if class == MPI_SUCCESS {
                report::window_freed(start)
            } else {
                ledger.set_closing(module.win, false)
            }
            class
        }
    })
}
