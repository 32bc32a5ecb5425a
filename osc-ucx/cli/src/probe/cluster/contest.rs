//! Keeps an origin and its target at work on the same words, until both have done enough.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::record::Tally;
use super::turn::Pair;
use crate::probe::mpi::{Mpi, Window};

/// However busy the hosts are, a check does not pass on fewer.
const FEWEST_ROUNDS: u64 = 40;
/// Between polls, a target's CPU stays outside MPI.
const POLL_INTERVAL: Duration = Duration::from_micros(200);

pub enum Round {
    /// The other side has not moved, so nothing was learnt.
    Void,
    Right,
    Wrong,
}

impl Round {
    pub fn right_if(holds: bool) -> Self {
        if holds { Self::Right } else { Self::Wrong }
    }
}

/// One turn of one check. All ranks make the same calls on it.
pub struct Contest<'a> {
    pub mpi: &'a Mpi,
    pub window: &'a Window<'a>,
    /// None for a rank that sits this turn out.
    pub pair: Option<Pair>,
    pub duration: Duration,
}

impl Contest<'_> {
    /// The rank whose memory the pair works on.
    pub fn target(&self) -> usize {
        self.pair.map_or(self.mpi.rank, |pair| pair.target)
    }

    /// Repeats this rank's step. No rank stops before all have had enough, so the two sides always overlap.
    pub fn run(
        &self,
        mut at_origin: impl FnMut() -> Result<Round>,
        mut at_target: impl FnMut() -> Result<Round>,
    ) -> Result<Tally> {
        let (mut tally, mut barrier, start) = (Tally::default(), None, Instant::now());
        loop {
            let polled = Instant::now();
            while polled.elapsed() < POLL_INTERVAL {
                let round = match self.pair {
                    Some(pair) if pair.origin == self.mpi.rank => at_origin()?,
                    Some(_) => at_target()?,
                    None => break,
                };
                tally.rounds += u64::from(!matches!(round, Round::Void));
                tally.faults += u64::from(matches!(round, Round::Wrong));
            }
            let has_enough = self.pair.is_none() || tally.rounds >= FEWEST_ROUNDS && start.elapsed() >= self.duration;
            match &mut barrier {
                None if has_enough => barrier = Some(self.mpi.enter_barrier()?),
                None => self.mpi.progress()?,
                Some(barrier) => {
                    if barrier.is_complete()? {
                        return Ok(tally);
                    }
                }
            }
            thread::yield_now();
        }
    }

    /// For steps that each add one to a word: what `read` finds missing there, or too much, counts as faults.
    pub fn count_losses(&self, own: Tally, read: impl FnOnce() -> Result<i64>) -> Result<Tally> {
        let rounds = self.mpi.gather(&own.rounds)?;
        let Some(pair) = self.pair.filter(|pair| pair.origin == self.mpi.rank) else { return Ok(own) };
        let lost = read()?.abs_diff((rounds[pair.origin] + rounds[pair.target]) as i64);
        Ok(Tally { faults: own.faults + lost, ..own })
    }
}
