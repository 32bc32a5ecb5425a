//! The names of the clocks that stand for a program's flags and locks.

use crate::access::hash_of;

/// A clock in the memory of a rank. Slots with different keys may share a clock, which can only hide a race.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Slot {
    /// The rank in the job.
    pub rank: u32,
    /// Tells the slots of that rank apart.
    pub key: u64,
}

/// What a slot stands for, within one window and target.
#[derive(Clone, Copy, Hash)]
pub enum Subject {
    /// Accumulates to the single element at this address.
    Word(u64),
    /// Accumulates to several elements.
    Array,
    /// All of those, and puts of one word: whatever a poll may have seen if its address is not known.
    AnyFlag,
    /// Lock epochs that have written to the target. Only an epoch that reads comes after them.
    WritingEpochs { are_exclusive: bool },
    /// Lock epochs that have done more than use the target, so that the lock may protect anything.
    GatingEpochs { are_exclusive: bool },
    /// `MPI_Win_sync` on a shared window, whose ranks may signal by plain stores.
    SharedMemory,
}

impl Subject {
    pub fn slot(self, window: u64, rank: u32) -> Slot {
        Slot { rank, key: hash_of((window, self)) }
    }
}
