//! The window lock, on any words that can be changed atomically: by a CPU or by an adapter.
//!
//! Readers are preferred, since two shared epochs may depend on each other. A writer that has waited a while joins a
//! queue; new readers then hold back for a bounded time, and new writers stay behind it.

use super::word::{COURTESIES, LOCK, NEXT_TICKET, SERVED_TICKET};
use crate::Tuning;

pub(crate) const READER: u64 = 1;
/// A permanent reader, which keeps writers out on behalf of all `MPI_Win_lock_all` epochs.
pub(crate) const GUARD: u64 = 1 << 31;
pub(crate) const WRITER: u64 = 1 << 32;
const QUEUED_WRITER: u64 = 1 << 33;
const HOLDERS: u64 = QUEUED_WRITER - 1;

const _: () = assert!(GUARD > i32::MAX as u64 * READER, "the readers of all ranks never carry into the guard");
const _: () = assert!(2 * GUARD <= WRITER && 2 * WRITER <= QUEUED_WRITER, "no field of the lock carries into the next");

/// The lock words of one target, by number. Loads acquire, stores release, and the others do both.
pub trait Words {
    /// How an access can fail.
    type Error;
    /// Reads a word.
    fn load(&self, word: usize) -> Result<u64, Self::Error>;
    /// Writes a word.
    fn store(&self, word: usize, value: u64) -> Result<(), Self::Error>;
    /// Adds, wraps, and returns the old value.
    fn add(&self, word: usize, amount: u64) -> Result<u64, Self::Error>;
    /// Adds, and need not wait until that is done.
    fn post_add(&self, word: usize, amount: u64) -> Result<(), Self::Error> {
        self.add(word, amount).map(drop)
    }
    /// Writes `value` if the word holds `expected`, and says whether it did.
    fn replace_if(&self, word: usize, expected: u64, value: u64) -> Result<bool, Self::Error>;
}

/// The lock types of `MPI_Win_lock`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    /// Any number of readers hold it together.
    Shared,
    /// One writer holds it.
    Exclusive,
}

impl LockKind {
    /// Takes the lock if that needs no wait. Otherwise leaves it as it was.
    #[inline(always)]
    pub fn try_take<W: Words>(self, words: &W) -> Result<bool, W::Error> {
        match self {
            Self::Exclusive => words.replace_if(LOCK, 0, WRITER),
            Self::Shared if words.add(LOCK, READER)? < WRITER => Ok(true),
            Self::Shared => self.release(words).map(|()| false),
        }
    }

    /// Gives the lock up. It subtracts, since a store would lose the readers and writers that have announced themselves meanwhile.
    #[inline]
    pub fn release<W: Words>(self, words: &W) -> Result<(), W::Error> {
        let share = if self == Self::Shared { READER } else { WRITER };
        words.post_add(LOCK, share.wrapping_neg())
    }
}

/// A lock being taken. Once polled, it must be polled until it is granted.
#[derive(Debug)]
pub struct LockRequest(LockStep);

#[derive(Clone, Copy, Debug)]
enum LockStep {
    Fresh(LockKind),
    ReaderHoldsBack { until: u64 },
    ReaderCounted,
    WriterRaces { until: u64 },
    WriterQueued { ticket: u64 },
    WriterFirst,
    Granted,
}

impl LockRequest {
    /// A request that has changed nothing yet.
    #[inline]
    pub fn new(kind: LockKind) -> Self {
        Self(LockStep::Fresh(kind))
    }

    /// Takes one step, and returns whether the lock is held. `now` gives nanoseconds, and runs only under contention.
    #[inline]
    pub fn poll<W: Words>(&mut self, words: &W, now: impl Fn() -> u64) -> Result<bool, W::Error> {
        self.0 = match self.0 {
            LockStep::Fresh(LockKind::Exclusive) if words.replace_if(LOCK, 0, WRITER)? => LockStep::Granted,
            LockStep::Fresh(LockKind::Exclusive) => LockStep::WriterRaces { until: now() + Tuning::WRITER_PATIENCE_NS },
            LockStep::Fresh(LockKind::Shared) => match words.add(LOCK, READER)? {
                seen if seen < WRITER => LockStep::Granted,
                seen if seen & WRITER != 0 => LockStep::ReaderCounted,
                _ => hold_back(words, now())?,
            },
            step => contend(step, words, now)?,
        };
        Ok(matches!(self.0, LockStep::Granted))
    }
}

/// How long a rank holds back for others, after so many `earlier` times. The lengths go 1 2 1 4 1 2 1 8: short on
/// average, for ranks that depend on each other, and now and then long enough for slow holders to leave.
pub(crate) fn hold_back_ns(earlier: u64) -> u64 {
    Tuning::SHORTEST_HOLD_BACK_NS << earlier.trailing_ones().min(Tuning::HOLD_BACK_DOUBLINGS)
}

/// A reader steps back for a queued writer.
#[cold]
fn hold_back<W: Words>(words: &W, now: u64) -> Result<LockStep, W::Error> {
    words.add(LOCK, READER.wrapping_neg())?;
    Ok(LockStep::ReaderHoldsBack { until: now + hold_back_ns(words.load(COURTESIES)?) })
}

#[inline(never)]
fn contend<W: Words>(step: LockStep, words: &W, now: impl Fn() -> u64) -> Result<LockStep, W::Error> {
    if let LockStep::WriterQueued { ticket } = step {
        return Ok(if words.load(SERVED_TICKET)? == ticket { LockStep::WriterFirst } else { step });
    }
    let seen = words.load(LOCK)?;
    Ok(match step {
        LockStep::ReaderHoldsBack { until } => {
            if seen & WRITER == 0 && seen >= QUEUED_WRITER {
                if now() < until {
                    return Ok(step);
                }
                words.add(COURTESIES, 1)?;
            }
            if words.add(LOCK, READER)? & WRITER == 0 { LockStep::Granted } else { LockStep::ReaderCounted }
        }
        LockStep::ReaderCounted if seen & WRITER == 0 => LockStep::Granted,
        LockStep::WriterRaces { .. } if seen == 0 && words.replace_if(LOCK, 0, WRITER)? => LockStep::Granted,
        LockStep::WriterRaces { until } if now() >= until => {
            words.add(LOCK, QUEUED_WRITER)?;
            LockStep::WriterQueued { ticket: words.add(NEXT_TICKET, 1)? }
        }
        LockStep::WriterFirst
            if seen & HOLDERS == 0 && words.replace_if(LOCK, seen, seen - QUEUED_WRITER + WRITER)? =>
        {
            words.store(COURTESIES, 0)?;
            words.add(SERVED_TICKET, 1)?;
            LockStep::Granted
        }
        _ => step,
    })
}
