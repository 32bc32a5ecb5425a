//! The start and the end of the checker, and MPI's own memory.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::mem::transmute;
use std::sync::Mutex;

use super::then;
use crate::checker::Checker;
use crate::mpi::{self, Comm};
use crate::news;
use crate::thread::{self, Inside};

/// The size of each block from `MPI_Alloc_mem`.
static BLOCKS: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());

macro_rules! starts {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            let address = displaced!(super::in_mpi, stringify!($name));
            // SAFETY: this is the function's signature, and the arguments are those of the program's call.
            start(|| unsafe { transmute::<usize, unsafe extern "C" fn($($type),*) -> c_int>(address)($($argument),*) })
        }
    )*};
}

starts! {
    MPI_Init(count: usize, arguments: usize);
    PMPI_Init(count: usize, arguments: usize);
    MPI_Init_thread(count: usize, arguments: usize, wanted: c_int, provided: usize);
    PMPI_Init_thread(count: usize, arguments: usize, wanted: c_int, provided: usize);
}

fn start(init: impl FnOnce() -> c_int) -> c_int {
    let Some(_inside) = Inside::enter().filter(|_| news::is_wanted()) else { return init() };
    then(init(), || {
        if !mpi::is_open_mpi() {
            return news::say(
                "the program does not use Open MPI's own interface, which is the only one that can be checked",
            );
        }
        Checker::start();
        thread::claim_first_lane();
        Comm::at_finalize(finish);
        // SAFETY: the handler only stores a flag.
        unsafe { libc::pthread_atfork(None, None, Some(leave_child_alone)) };
    })
}

extern "C" fn leave_child_alone() {
    Checker::stop();
}

fn finish() {
    let (Some(checker), Some(inside)) = (Checker::running(), Inside::enter()) else { return };
    checker.finish(thread::settle(checker, &inside, false));
    Checker::stop();
    // SAFETY: no other thread may be in an MPI call now, and the checker has stopped.
    unsafe { checker.board.close() };
}

mpi_calls! {
    Abort(comm: Comm, code: c_int) = |call, forward| {
        call.before_abort();
        forward()
    };
    Alloc_mem(size: isize, info: usize, base: *mut u64) = |_call, forward| then(forward(), || {
        BLOCKS.lock().expect("a panic ends the process").insert(*base, size as u64);
    });
    Free_mem(base: u64) = |call, forward| {
        let size = BLOCKS.lock().expect("a panic ends the process").remove(&base);
        size.inspect(|size| call.frees(&(base..base + size)));
        forward()
    };
}
