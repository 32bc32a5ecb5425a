//! One rank of the two-rank probe of this host.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use anyhow::{Result, ensure};

use super::mpi::{Mpi, Window};
use super::report::{self, Report};
use super::transports;

pub fn run(libmpi: &Path) -> Result<()> {
    let mpi = Mpi::init(libmpi)?;
    let windows = [mpi.allocate_window(1, None)?, mpi.create_window()?];
    for window in &windows {
        exercise(&mpi, window)?;
    }
    let (cross_memory, shared_memory) = reach_rank_one(&mpi)?;
    if mpi.rank == 0 {
        report::print(&Report {
            version: windows[0].version()?,
            window_name: windows[0].name()?,
            component: report::mapped_component(),
            ucx: transports::loaded_ucx()?,
            cross_memory_error: cross_memory.err().map(|error| error.to_string()),
            shared_memory_error: shared_memory.err().map(|error| error.to_string()),
        })?;
    }
    windows.into_iter().try_for_each(Window::free)?;
    mpi.finalize()
}

/// Each rank writes to the other, then both add to both.
fn exercise(mpi: &Mpi, window: &Window) -> Result<()> {
    const ADDITIONS: i64 = 10;
    let (rank, other, start) = (mpi.rank, 1 - mpi.rank, 1000 * (mpi.rank as i64 + 1));
    let fetch_add = |target, value| window.locked(target, || window.fetch_add(target, 0, value));
    window.locked(other, || window.put(other, 0, &[start]))?;
    mpi.barrier()?;
    for target in (0..2 * ADDITIONS).map(|turn| turn as usize % 2) {
        fetch_add(target, 1)?;
    }
    mpi.barrier()?;
    let (found, expected) = (fetch_add(other, 0)?, start + 2 * ADDITIONS);
    ensure!(found == expected, "rank {rank} read {found} from the window, not {expected}");
    Ok(())
}

/// Tries the two ways in which ranks of one host reach each other's memory.
fn reach_rank_one(mpi: &Mpi) -> Result<(io::Result<()>, io::Result<File>)> {
    let (word, file) = (0u64, tempfile::tempfile()?);
    let place = [std::process::id().into(), &raw const word as i64, file.as_raw_fd().into()];
    let [process, address, descriptor] = mpi.gather(&place)?[1];
    let mut copy = 0u64;
    let local = libc::iovec { iov_base: (&raw mut copy).cast(), iov_len: 8 };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: 8 };
    // SAFETY: it writes only to `copy`.
    let read = unsafe { libc::process_vm_readv(process as i32, &local, 1, &remote, 1, 0) };
    let cross_memory = if read < 0 { Err(io::Error::last_os_error()) } else { Ok(()) };
    let shared_memory = File::open(format!("/proc/{process}/fd/{descriptor}"));
    mpi.barrier()?;
    Ok((cross_memory, shared_memory))
}
