//! The table of functions that `osc-ucx/mpix/osc_ucx_mpix.c` looks up: stream calls, and device memory from MPI.
//!
//! As in [`notify`](super::notify), the safety condition of each is that its arguments are as the header describes them.

use super::memory_pool::{self, DEVICE_HINT};
use super::notify::{Purpose, Transfer, awaited, enter};
use super::{decode, slots};
use crate::runtime::events::{Call, Verb};
use crate::window::asks_for_device_memory;
use ffi_headers::mpi::{MPI_Group, MPI_Win};
use ompi_host::Info;
use osc_proto::memory::Stream;
use std::ffi::{c_char, c_int, c_void};

/// Programs have this layout compiled in, so it never changes. More calls take a table of another name.
#[repr(C)]
struct Table {
    post: unsafe extern "C" fn(MPI_Win, MPI_Group, usize) -> c_int,
    start: unsafe extern "C" fn(MPI_Win, MPI_Group) -> c_int,
    complete: unsafe extern "C" fn(MPI_Win, usize) -> c_int,
    wait: unsafe extern "C" fn(MPI_Win, usize) -> c_int,
    put: unsafe extern "C" fn(MPI_Win, &Transfer, usize) -> c_int,
    wait_value: unsafe extern "C" fn(MPI_Win, c_int, i64, usize) -> c_int,
    pool_hint: unsafe extern "C" fn(*mut c_void) -> *const c_char,
    is_from_pool: extern "C" fn(*const c_void) -> c_int,
}

#[unsafe(no_mangle)]
static osc_ucx_gpu_1: Table = Table { post, start, complete, wait, put, wait_value, pool_hint, is_from_pool };

unsafe extern "C" fn post(win: MPI_Win, group: MPI_Group, stream: usize) -> c_int {
    // SAFETY: the arguments are the call's.
    unsafe {
        enter(win, "MPIX_Win_post_stream", Purpose::Other(Call::ActiveSync), |module| {
            module.window.on_stream().post(&slots::ranks(module, group)?, Stream::new(stream))
        })
    }
}

unsafe extern "C" fn start(win: MPI_Win, group: MPI_Group) -> c_int {
    // SAFETY: the arguments are the call's.
    unsafe {
        enter(win, "MPI_Win_start", Purpose::Other(Call::ActiveSync), |module| {
            module.window.on_stream().start(&slots::ranks(module, group)?)
        })
    }
}

unsafe extern "C" fn complete(win: MPI_Win, stream: usize) -> c_int {
    // SAFETY: the arguments are the call's.
    unsafe {
        enter(win, "MPIX_Win_complete_stream", Purpose::Other(Call::ActiveSync), |module| {
            module.window.on_stream().complete(Stream::new(stream))
        })
    }
}

unsafe extern "C" fn wait(win: MPI_Win, stream: usize) -> c_int {
    // SAFETY: the arguments are the call's.
    unsafe {
        enter(win, "MPIX_Win_wait_stream", Purpose::Other(Call::ActiveSync), |module| {
            module.window.on_stream().wait(Stream::new(stream))
        })
    }
}

unsafe extern "C" fn put(win: MPI_Win, call: &Transfer, stream: usize) -> c_int {
    // SAFETY: the arguments are the call's.
    unsafe {
        call.run(
            win,
            Verb::PutOnStream,
            ["MPIX_Put_notify_stream"; 2],
            &[("origin", call.origin)],
            |module, counter| decode::put_on_stream(module, call.origin, call.target, counter, Stream::new(stream)),
        )
    }
}

unsafe extern "C" fn wait_value(win: MPI_Win, counter: c_int, value: i64, stream: usize) -> c_int {
    // SAFETY: the arguments are the call's.
    unsafe {
        enter(win, "MPIX_Win_wait_notify_stream", Purpose::Other(Call::Counters), |module| {
            module.window.await_counter_on_stream(counter, awaited(value)?, Stream::new(stream))
        })
    }
}

/// Open MPI shows a pool no key but `mpool_hints`. This gives the hint that stands for an info, or null.
unsafe extern "C" fn pool_hint(info: *mut c_void) -> *const c_char {
    // SAFETY: the info is the call's, and starts with its OPAL part.
    let is_asked = ompi_host::guard(|| asks_for_device_memory(unsafe { Info::from_raw(info.cast()) }));
    if is_asked { DEVICE_HINT.as_ptr() } else { std::ptr::null() }
}

extern "C" fn is_from_pool(block: *const c_void) -> c_int {
    memory_pool::is_device_block(block as u64).into()
}
