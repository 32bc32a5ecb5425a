//! One rank of the probe.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::mpi::{Mpi, Window};
use super::{MARKER, Report, transports};

pub fn run(libmpi: &Path) -> Result<()> {
    let mpi = Mpi::init(libmpi)?;
    let rank = mpi.rank()?;
    let windows = [mpi.allocate_window()?, mpi.create_window()?];
    for window in &windows {
        exercise(&mpi, window, rank)?;
    }
    let (cross_memory, shared_memory) = reach_rank_one(&mpi)?;
    if rank == 0 {
        let report = Report {
            version: windows[0].info(c"osc_ucx_version")?,
            window_name: windows[0].name()?,
            component: mapped_file(&["libosc_ucx.so", "mca_osc_ucxrs.so", "mca_osc_ucx.so"]),
            ucx: mapped_file(&["libucp.so"]).map(transports::describe).transpose()?,
            cross_memory_error: cross_memory.err().map(|error| error.to_string()),
            shared_memory_error: shared_memory.err().map(|error| error.to_string()),
        };
        crate::tool::say(format_args!("{MARKER}{}", serde_json::to_string(&report)?));
    }
    windows.into_iter().try_for_each(Window::free)?;
    mpi.finalize()
}

/// Each rank writes to the other, then both add to both.
fn exercise(mpi: &Mpi, window: &Window, rank: i32) -> Result<()> {
    const ADDITIONS: i64 = 10;
    let start = |rank: i32| 1000 * (i64::from(rank) + 1);
    window.put(1 - rank, start(rank))?;
    mpi.barrier()?;
    for target in (0..2 * ADDITIONS).map(|turn| turn as i32 % 2) {
        window.fetch_add(target, 1)?;
    }
    mpi.barrier()?;
    let (found, expected) = (window.fetch_add(1 - rank, 0)?, start(rank) + 2 * ADDITIONS);
    ensure!(found == expected, "rank {rank} read {found} from the window, not {expected}");
    Ok(())
}

/// Tries the two ways in which ranks of one host reach each other's memory.
fn reach_rank_one(mpi: &Mpi) -> Result<(io::Result<()>, io::Result<File>)> {
    let (word, file) = (0u64, tempfile::tempfile()?);
    let mut place = [std::process::id().into(), &raw const word as i64, file.as_raw_fd().into()];
    mpi.broadcast(&mut place, 1)?;
    let [process, address, descriptor] = place;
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

/// The mapped file whose name has the earliest of these starts.
fn mapped_file(starts: &[&str]) -> Option<PathBuf> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let files: Vec<&str> = maps.lines().filter_map(|line| line.get(line.find('/')?..)).collect();
    let is_named = |file: &str, start: &str| file.rsplit('/').next().is_some_and(|name| name.starts_with(start));
    starts.iter().find_map(|start| files.iter().find(|file| is_named(file, start))).map(PathBuf::from)
}
