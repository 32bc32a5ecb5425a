//! Each rank fills, adds to and reads back the window of the next one, which learns of every step from a counter.
//!
//! It checks all results, and insists on osc-ucx.

use std::ptr::{self, from_mut};

use mpi::collective::SystemOperation;
use mpi::datatype::UserDatatype;
use mpi::request::scope;
use mpi::topology::SimpleCommunicator;
use mpi::{ffi, traits::*};
use osc_ucx_rsmpi::{Counter, Result, Target, Window};

const WORDS: usize = 4;
const WRITTEN: Counter = 0;
const READ: Counter = 1;

fn words_of(rank: mpi::Rank) -> [i64; WORDS] {
    [1, 2, 3, 4].map(|word| i64::from(rank) * 100 + word)
}

/// `own` is this rank's part of the window.
fn go_round(world: &SimpleCommunicator, window: &Window, own: *const [i64; WORDS]) -> Result<()> {
    let (rank, ranks, sum) = (world.rank(), world.size(), SystemOperation::sum());
    let (next, previous) = ((rank + 1) % ranks, (rank + ranks - 1) % ranks);
    let (written, read) = (Target::new(next, 0, WRITTEN), Target::new(next, 0, READ));
    let every_other = UserDatatype::vector(2, 1, 2, &i64::equivalent_datatype());
    let added = |[a, b, c, d]: [i64; WORDS]| [a + 10, b, c + 20, d];
    let words = words_of(rank);
    let (mut old, mut new) = ([0_i64; WORDS], [0_i64; WORDS]);

    // Requests need no `unsafe`. A put or get must not overlap another operation on its words, hence the flushes.
    scope(|scope| window.immediate_put(scope, &words, written).map(|put| put.wait()))?;
    flush(window);
    scope(|scope| {
        window.immediate_accumulate(scope, &[10_i64, 20], written.with_layout(1, &every_other), sum)?.wait();
        window.immediate_get_accumulate(scope, &[0_i64; WORDS], &mut old, read, sum)?.wait();
        flush(window);
        window.immediate_get(scope, &mut new, read)?.wait();
        window.immediate_wait_for(scope, WRITTEN, 2).map(|wait| wait.wait())
    })?;
    assert_eq!((old, new), (added(words), added(words)));
    window.wait_for(READ, 2)?;
    // SAFETY: the counters say that the previous rank is done with the words, and it goes on only after the barrier.
    assert_eq!(unsafe { own.read_volatile() }, added(words_of(previous)));
    assert_eq!((window.reset(WRITTEN)?, window.value(WRITTEN)?), (2, 0));
    world.barrier();

    // SAFETY: each buffer is left alone until the next flush.
    unsafe {
        window.put(&words, written).map(|()| flush(window))?;
        window.accumulate(&words, written, sum)?;
        window.get_accumulate(&words, &mut old, read, sum).map(|()| flush(window))?;
        window.get(&mut new, read).map(|()| flush(window))?;
    }
    assert_eq!((old, new), (words.map(|word| 2 * word), words.map(|word| 3 * word)));
    window.wait_for(READ, 4)
}

fn flush(window: &Window) {
    // SAFETY: the window is live, and locked.
    unsafe { ffi::MPI_Win_flush_all(window.as_raw()) };
}

fn main() -> Result<()> {
    let universe = mpi::initialize().expect("MPI is not yet initialised");
    let world = universe.world();
    let mut own: *const [i64; WORDS] = ptr::null();
    // SAFETY: the window is freed after its last use, and its memory is read only when the counters allow.
    let window = unsafe {
        let (mut handle, bytes) = (ffi::RSMPI_WIN_NULL, size_of::<[i64; WORDS]>() as _);
        ffi::MPI_Win_allocate(bytes, 8, ffi::RSMPI_INFO_NULL, world.as_raw(), from_mut(&mut own).cast(), &mut handle);
        Window::from_raw(handle)
    };
    assert!(window.is_supported()?, "osc-ucx does not serve the window");
    window.set_counters(2)?;
    assert_eq!(window.counters_of(0)?, 2);
    // SAFETY: the window is live.
    unsafe { ffi::MPI_Win_lock_all(0, window.as_raw()) };
    go_round(&world, &window, own)?;
    // SAFETY: the window is live and locked, and is not used again.
    unsafe {
        ffi::MPI_Win_unlock_all(window.as_raw());
        ffi::MPI_Win_free(&mut window.as_raw());
    }
    if world.rank() == 0 {
        println!("{} ranks went round on osc-ucx, and every value is right", world.size());
    }
    Ok(())
}
