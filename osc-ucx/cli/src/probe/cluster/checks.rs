//! The stress tests, and where each matters. `docs/diagnosis.md` describes them.

use anyhow::Result;

use super::assumptions::{self, add_to_flag, flag_after_put, get_after, put_flag};
use super::contest::Contest;
use super::record::{Link, Tally};
use super::windows;

pub struct Check {
    /// What it shows to be true. The job's records name a check by this.
    pub claim: &'static str,
    pub subject: Subject,
    pub play: fn(&Contest) -> Result<Tally>,
}

/// What a check puts under stress.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    /// Puts and gets on any route.
    Blocks,
    /// The adapter's put and get.
    Words,
    /// The adapter's atomics.
    Atomics,
    /// What only the mixed domain needs of those.
    MixedDomain,
    Accumulates,
    Locks,
}

const fn check(claim: &'static str, subject: Subject, play: fn(&Contest) -> Result<Tally>) -> Check {
    Check { claim, subject, play }
}

/// A check rests on those before it, and needs no stronger cure than they do. So a job stops at its first fault.
pub static CHECKS: [Check; 10] = [
    check("blocks arrive as they were put", Subject::Blocks, windows::blocks),
    check("8-byte words are read and written whole", Subject::Words, assumptions::whole_words),
    check("a get reads what the CPU has stored", Subject::Words, assumptions::fresh_reads),
    check("a get does not pass an earlier put", Subject::Words, |contest| get_after(put_flag, contest)),
    check("a put does not pass an earlier put", Subject::Words, |contest| flag_after_put(put_flag, contest)),
    check("the adapter's atomics exclude each other", Subject::Atomics, assumptions::exclusive_atomics),
    check("an atomic does not pass an earlier put", Subject::Atomics, |contest| flag_after_put(add_to_flag, contest)),
    check("a get does not pass an earlier atomic", Subject::MixedDomain, |contest| get_after(add_to_flag, contest)),
    check("accumulates from both hosts add up", Subject::Accumulates, windows::accumulates),
    check("exclusive locks keep the other host out", Subject::Locks, windows::locks),
];

impl Check {
    /// Whether any use of the adapter's put and get relies on it, in every atomic domain.
    pub fn concerns_put_and_get(&self) -> bool {
        matches!(self.subject, Subject::Blocks | Subject::Words)
    }

    pub fn matters_on(&self, link: &Link) -> bool {
        match self.subject {
            Subject::Words => link.is_native(),
            Subject::Atomics => link.is_native() && link.domain != "cpu",
            Subject::MixedDomain => link.is_native() && link.domain == "mixed",
            Subject::Blocks | Subject::Accumulates | Subject::Locks => true,
        }
    }
}
