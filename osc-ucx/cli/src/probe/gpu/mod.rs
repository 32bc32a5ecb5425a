//! One rank of the two-rank probe of this host's GPUs. It times each path, and checks the values that it leaves.

#[allow(unsafe_code)]
mod driver;
#[allow(unsafe_code)]
mod window;

pub use driver::Driver;

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::mpi::Mpi;
use super::report;
use driver::DeviceWords;
use window::{DeviceWindow, Verb};

/// A rank of the host's probe that finds this variable runs this probe instead.
pub const VARIABLE: &str = "OSC_UCX_PROBE_GPU";
pub const LARGE_BYTES: usize = 64 << 20;
pub const GETS: usize = 10_000;
pub const GET_BYTES: usize = 512;
const LARGE_WORDS: usize = LARGE_BYTES / 8;
const GET_WORDS: usize = GET_BYTES / 8;
const ROUNDS: i64 = 3;
const EPOCHS: usize = 100;

/// The times are the best of a few, in seconds.
#[derive(Serialize, Deserialize)]
pub struct GpuReport {
    pub names: Vec<String>,
    pub own_copy: f64,
    pub put: f64,
    pub accumulate: f64,
    pub gets: f64,
    pub epoch: f64,
    pub epoch_on_stream: f64,
}

fn best_time(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    (0..ROUNDS).try_fold(f64::MAX, |best, _| {
        let start = Instant::now();
        work().map(|()| best.min(start.elapsed().as_secs_f64()))
    })
}

pub fn run(libmpi: &Path) -> Result<()> {
    let mpi = Mpi::init(libmpi)?;
    let gpu = Driver::load().context("NVIDIA's driver is not installed")?.open(mpi.rank)?;
    let (ones, exposed) = (gpu.filled(LARGE_WORDS, 1)?, gpu.filled(LARGE_WORDS, 0)?);
    let window = DeviceWindow::create(&mpi, exposed)?;
    let expect = |what: &str, memory: DeviceWords, value: i64| {
        ensure!(gpu.read(memory)?.iter().all(|&found| found == value), "{what} has left a wrong value");
        Ok(())
    };
    // Rank 0 works on rank 1.
    let passive = |verb, buffer, pieces| {
        mpi.barrier()?;
        let time = best_time(|| if mpi.rank == 0 { window.in_lock(verb, buffer, pieces) } else { Ok(()) })?;
        mpi.barrier().map(|()| time)
    };
    let own_copy = best_time(|| if mpi.rank == 0 { gpu.copy(exposed, ones) } else { Ok(()) })?;
    let put = passive(Verb::Put, ones, 1)?;
    expect("a put", exposed, 1)?;
    let accumulate = passive(Verb::Add, ones, 1)?;
    expect("an accumulate", exposed, 1 + ROUNDS * mpi.rank as i64)?;
    let results = gpu.filled(GETS * GET_WORDS, 0)?;
    let gets = passive(Verb::Get, results, GETS)?;
    expect("a get", results, if mpi.rank == 0 { 1 + ROUNDS } else { 0 })?;

    let epochs = |what, stream, value| {
        let source = gpu.filled(GET_WORDS, value)?;
        let time = best_time(|| (0..EPOCHS).try_for_each(|_| window.in_epoch(source, stream)).and(gpu.wait()))?;
        expect(what, DeviceWords { words: GET_WORDS, ..exposed }, value).map(|()| time / EPOCHS as f64)
    };
    let (epoch, epoch_on_stream) = (epochs("an epoch", None, -1)?, epochs("an epoch on a stream", Some(&gpu), -2)?);
    let names = mpi.gather(&gpu.name)?;
    if mpi.rank == 0 {
        report::print(&GpuReport { names, own_copy, put, accumulate, gets, epoch, epoch_on_stream })?;
    }
    window.free()?;
    mpi.finalize()
}
