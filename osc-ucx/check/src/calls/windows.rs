//! Windows and their synchronisation.

use std::ffi::{CStr, c_char, c_int};

use ffi_headers::mpi::{MPI_LOCK_EXCLUSIVE, MPI_MODE_NOCHECK};
use osc_race::{Level, Lock};

use super::then;
use crate::mpi::{Comm, Group, MPI_SUCCESS, Win};

fn kind_of(is_exclusive: bool, assertions: c_int) -> Lock {
    match is_exclusive {
        _ if assertions & MPI_MODE_NOCHECK != 0 => Lock::Unchecked,
        true => Lock::Exclusive,
        false => Lock::Shared,
    }
}

mpi_calls! {
    Win_create + c (base: u64, size: u64, unit: Count, info: usize, comm: Comm, win: *mut Win) = |call, forward| {
        call.synchronise(comm);
        then(forward(), || call.open_window(*win, comm, base..base.saturating_add(size), unit as u64, false))
    };
    Win_allocate + c (size: u64, unit: Count, info: usize, comm: Comm, base: *mut u64, win: *mut Win) =
        |call, forward| {
        call.synchronise(comm);
        then(forward(), || call.open_window(*win, comm, *base..*base + size, unit as u64, false))
    };
    Win_allocate_shared + c (size: u64, unit: Count, info: usize, comm: Comm, base: *mut u64, win: *mut Win) =
        |call, forward| {
        call.synchronise(comm);
        then(forward(), || call.open_window(*win, comm, *base..*base + size, unit as u64, true))
    };
    Win_create_dynamic(info: usize, comm: Comm, win: *mut Win) = |call, forward| {
        call.synchronise(comm);
        then(forward(), || call.open_window(*win, comm, 0..0, 1, false))
    };
    Win_attach(win: Win, base: u64, size: u64) =
        |call, forward| then(forward(), || call.attach(win, base..base.saturating_add(size)));
    Win_detach(win: Win, base: u64) = |call, forward| then(forward(), || call.detach(win, base));
    Win_set_name(win: Win, name: *const c_char) = |call, forward| {
        then(forward(), || call.name_window(win, &CStr::from_ptr(name).to_string_lossy()))
    };
    Win_free(win: *mut Win) = |call, forward| {
        let Some(&handle) = win.as_ref() else { return forward() };
        let mut code = MPI_SUCCESS;
        call.close_window(handle, || {
            code = forward();
            code == MPI_SUCCESS
        });
        code
    };

    Win_fence(assertions: c_int, win: Win) = |call, forward| call.fence(win, forward);
    Win_post(group: Group, assertions: c_int, win: Win) = |call, forward| call.post(win, group, forward);
    Win_start(group: Group, assertions: c_int, win: Win) = |call, forward| call.start(win, group, forward);
    Win_complete(win: Win) = |call, forward| call.complete_start(win, forward);
    Win_wait(win: Win) = |call, forward| then(forward(), || call.end_exposure(win));
    Win_test(win: Win, is_over: *mut c_int) =
        |call, forward| then(forward(), || if *is_over != 0 { call.end_exposure(win) });

    Win_lock(kind: c_int, rank: c_int, assertions: c_int, win: Win) = |call, forward| {
        call.lock(win, Some(rank), kind_of(kind == MPI_LOCK_EXCLUSIVE, assertions), forward)
    };
    Win_lock_all(assertions: c_int, win: Win) =
        |call, forward| call.lock(win, None, kind_of(false, assertions), forward);
    Win_unlock(rank: c_int, win: Win) = |call, forward| call.unlock(win, Some(rank), forward);
    Win_unlock_all(win: Win) = |call, forward| call.unlock(win, None, forward);
    Win_flush(rank: c_int, win: Win) = |call, forward| call.flush(win, Some(rank), Level::Remote, forward);
    Win_flush_all(win: Win) = |call, forward| call.flush(win, None, Level::Remote, forward);
    Win_flush_local(rank: c_int, win: Win) = |call, forward| call.flush(win, Some(rank), Level::Local, forward);
    Win_flush_local_all(win: Win) = |call, forward| call.flush(win, None, Level::Local, forward);
    Win_sync(win: Win) = |call, forward| call.sync(win, forward);
}
