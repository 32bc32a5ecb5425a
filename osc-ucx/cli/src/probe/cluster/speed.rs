//! Times single operations, each with its flush, while the target waits inside MPI.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::turn::turns;
use crate::probe::mpi::{Mpi, Window};

const TIME_FOR_EACH: Duration = Duration::from_millis(30);
const FEWEST_SAMPLES: usize = 11;
pub const LARGE_WORDS: usize = 1 << 17;

type Operation = fn(window: &Window, target: usize, buffer: &mut [i64]) -> Result<()>;

/// Each with its name and its number of 8-byte words.
pub const OPERATIONS: [(&str, usize, Operation); 5] = [
    ("put, 8 B", 1, |window, target, buffer| window.put(target, 0, buffer)),
    ("get, 8 B", 1, |window, target, buffer| window.get(target, 0, buffer)),
    ("fetch-and-add, 8 B", 1, |window, target, _| window.fetch_add(target, 0, 1).map(drop)),
    ("put, 1 MiB", LARGE_WORDS, |window, target, buffer| window.put(target, 0, buffer)),
    ("get, 1 MiB", LARGE_WORDS, |window, target, buffer| window.get(target, 0, buffer)),
];

/// The seconds that each of `OPERATIONS` takes from this rank to its target.
pub fn measure(mpi: &Mpi) -> Result<Vec<f64>> {
    let (window, mut seconds) = (mpi.allocate_window(LARGE_WORDS, None)?, Vec::new());
    window.unlocked(|| {
        for pair in turns(mpi.rank, mpi.ranks) {
            if let Some(pair) = pair.filter(|pair| pair.origin == mpi.rank) {
                let time = |&(_, words, operation)| median_seconds(&window, pair.target, operation, words);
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
        operation(window, target, &mut buffer)?;
        samples.push(before.elapsed());
    }
    samples.sort();
    Ok(samples[samples.len() / 2].as_secs_f64())
}
