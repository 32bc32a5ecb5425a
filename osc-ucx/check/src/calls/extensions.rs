//! The `MPIX_` calls. A program looks their tables up by name, and finds these before the component's.

use std::ffi::c_int;
use std::mem::transmute;

use super::{follow, then};
use crate::call::{Action, Active, Call, Data, Transfer};
use crate::entry::{self, Caller};
use crate::mpi::{Group, Op, Request, Type, Win};

/// `struct transfer` of `osc_ucx_mpix.c`.
#[repr(C)]
struct Arguments {
    origin: Data,
    result: Data,
    rank: c_int,
    displacement: i64,
    count: i64,
    datatype: Type,
    op: Op,
    counter: c_int,
    has_request: c_int,
    request: *mut Request,
}

impl Arguments {
    fn name(&self, names: [&'static str; 2]) -> &'static str {
        names[usize::from(self.has_request != 0)]
    }

    unsafe fn run(&self, call: &Call, win: Win, action: Action, forward: impl FnOnce() -> c_int) -> c_int {
        let Self { rank, displacement, count, datatype, .. } = *self;
        let (has_request, counter) = (self.has_request != 0, Some(self.counter));
        let transfer = Transfer { action, rank, displacement, count, datatype, win, has_request, counter };
        // SAFETY: the request is the call's.
        unsafe { follow(call, self.request, call.transfer(transfer, forward)) }
    }
}

/// Defines a table. A row has the function's result without the component, and the name and body for the checker.
macro_rules! table {
    ($table:ident: $($function:ident($($argument:ident: $type:ty),*) -> $result:ty, else $absent:expr
        $(, $name:expr => |$call:ident, $forward:ident| $body:expr)?;)*) => {
        const _: () = {
            #[allow(non_camel_case_types)]
            enum Index { $($function,)* Count }

            #[unsafe(no_mangle)]
            static $table: [unsafe extern "C" fn(); Index::Count as usize] = [$({
                #[allow(clippy::macro_metavars_in_unsafe, unused_variables, unreachable_code)]
                unsafe extern "C" fn entry($($argument: $type,)* caller: Caller) -> $result {
                    let table = displaced!(entry::next, stringify!($table)) as *const usize;
                    if table.is_null() {
                        return $absent;
                    }
                    // SAFETY: the component's table has this function at this place, and the arguments are the call's.
                    unsafe {
                        let displaced = transmute::<usize, unsafe extern "C" fn($($type),*) -> $result>(*table.add(Index::$function as usize));
                        let forward = || displaced($($argument),*);
                        $(
                            let $forward = forward;
                            return Call::run($name, caller.address(), |$call| $body).unwrap_or_else(forward);
                        )?
                        forward()
                    }
                }
                stub!(stub => entry);
                stub
            }),*];
        };
    };
}

/// What a function returns for a window that the component does not serve.
const NOT_SERVED: c_int = -1;

table! { osc_ucx_notify_1:
    serves(win: Win) -> c_int, else 0;
    put(win: Win, it: &Arguments) -> c_int, else NOT_SERVED,
        it.name(["MPIX_Put_notify", "MPIX_Rput_notify"]) => |call, forward| {
        it.run(call, win, Action::Put(it.origin), forward)
    };
    get(win: Win, it: &Arguments) -> c_int, else NOT_SERVED,
        it.name(["MPIX_Get_notify", "MPIX_Rget_notify"]) => |call, forward| {
        it.run(call, win, Action::Get(it.origin), forward)
    };
    accumulate(win: Win, it: &Arguments) -> c_int, else NOT_SERVED,
        it.name(["MPIX_Accumulate_notify", "MPIX_Raccumulate_notify"]) => |call, forward| {
        it.run(call, win, Action::Accumulate(it.origin, it.op), forward)
    };
    get_accumulate(win: Win, it: &Arguments) -> c_int, else NOT_SERVED,
        it.name(["MPIX_Get_accumulate_notify", "MPIX_Rget_accumulate_notify"]) => |call, forward| {
        it.run(call, win, Action::GetAccumulate { source: it.origin, result: it.result, op: it.op }, forward)
    };
    set_num(win: Win, count: c_int) -> c_int, else NOT_SERVED, "MPIX_Win_set_num_notify" => |call, forward| {
        then(forward(), || call.set_counters(win))
    };
    get_num(win: Win, rank: c_int, count: usize) -> c_int, else NOT_SERVED;
    get_value(win: Win, number: c_int, value: *mut i64) -> c_int, else NOT_SERVED,
        "MPIX_Win_get_notify_value" => |call, forward| {
        let before = call.counter_total(win, number, 0);
        let cover = |(counter, reset)| call.cover_notifications(counter, reset + *value as u64);
        then(forward(), || before.into_iter().for_each(cover))
    };
    reset_value(win: Win, number: c_int, value: *mut i64) -> c_int, else NOT_SERVED,
        "MPIX_Win_reset_notify_value" => |call, forward| {
        then(forward(), || call.note_reset(win, number, *value))
    };
    wait_value(win: Win, number: c_int, value: i64) -> c_int, else NOT_SERVED,
        "MPIX_Win_wait_notify_value" => |call, forward| {
        let awaited = call.counter_total(win, number, value);
        then(forward(), || _ = awaited.inspect(|&(counter, total)| call.cover_notifications(counter, total)))
    };
    threshold(win: Win, number: c_int, value: i64, request: *mut Request) -> c_int, else NOT_SERVED,
        "MPIX_Win_notify_threshold" => |call, forward| {
        let awaited = call.counter_total(win, number, value);
        follow(call, request, (forward(), awaited.map(|(counter, total)| Active::Threshold { counter, total })))
    };
}

fn on_stream(call: &Call, win: Win, forward: impl FnOnce() -> c_int) -> c_int {
    call.note_stream_call(win);
    forward()
}

table! { osc_ucx_gpu_1:
    post(win: Win, group: Group, stream: usize) -> c_int, else NOT_SERVED,
        "MPIX_Win_post_stream" => |call, forward| on_stream(call, win, forward);
    start(win: Win, group: Group) -> c_int, else NOT_SERVED,
        "MPI_Win_start" => |call, forward| on_stream(call, win, forward);
    complete(win: Win, stream: usize) -> c_int, else NOT_SERVED,
        "MPIX_Win_complete_stream" => |call, forward| on_stream(call, win, forward);
    wait(win: Win, stream: usize) -> c_int, else NOT_SERVED,
        "MPIX_Win_wait_stream" => |call, forward| on_stream(call, win, forward);
    put(win: Win, it: usize, stream: usize) -> c_int, else NOT_SERVED,
        "MPIX_Put_notify_stream" => |call, forward| on_stream(call, win, forward);
    wait_value(win: Win, number: c_int, value: i64, stream: usize) -> c_int, else NOT_SERVED,
        "MPIX_Win_wait_notify_stream" => |call, forward| on_stream(call, win, forward);
    pool_hint(info: usize) -> usize, else 0;
    is_from_pool(block: usize) -> c_int, else 0;
}
