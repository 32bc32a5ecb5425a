//! Times single operations, each with its flush, while the target waits inside MPI.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::record::{LARGE_WORDS, OPERATIONS, Operation};
use super::turn::turns;
use crate::probe::mpi::{Mpi, Window};

const TIME_FOR_EACH: Duration = Duration::from_millis(30);
const FEWEST_SAMPLES: usize = 11;

/// The seconds that each of `OPERATIONS` takes from this rank to its target.
pub fn measure(mpi: &Mpi) -> Result<Vec<f64>> {
    let (window, mut seconds) = (mpi.allocate_window(LARGE_WORDS, None)?, Vec::new());
    window.unlocked(|| {
        for pair in turns(mpi.rank, mpi.ranks) {
            if let Some(pair) = pair.filter(|pair| pair.origin == mpi.rank) {
                let time = |&(operation, words)| median_seconds(&window, pair.target, operation, words);
                seconds = OPERATIONS.iter().map(time).collect::<Result<_>>()?;
            }
            mpi.barrier()?;
        }
        Ok(())
    })?;
    window.free().map(|()| seconds)
}

/// The median leaves out the first calls, which connect and register.
fn median_seconds(window: &Window, target: usize, operation: Operation, words: usize) -> Result<f64> {
    let (mut buffer, mut samples, start) = (vec![1; words], Vec::new(), Instant::now());
    while samples.len() < FEWEST_SAMPLES || start.elapsed() < TIME_FOR_EACH {
        let before = Instant::now();
        match operation {
            Operation::Put => window.put(target, 0, &buffer),
            Operation::Get => window.get(target, 0, &mut buffer),
            Operation::FetchAdd => window.fetch_add(target, 0, 1).map(drop),
        }?;
        samples.push(before.elapsed());
    }
    samples.sort();
    Ok(samples[samples.len() / 2].as_secs_f64())
}
