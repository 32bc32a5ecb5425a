//! The names of the clocks that stand for a program's flags and locks.

use crate::access::hash_of;

/// A clock in the memory of a rank. Two slots may share a clock, which can only hide a race.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Slot {
    /// The rank in the job.
    pub rank: u32,
    is_word: bool,
    number: u64,
}

impl Slot {
    /// Which of the rank's `clocks` it is. Within a window, only words that lie far apart share one.
    pub fn index(self, clocks: usize) -> usize {
        // An odd number divides no distance between aligned words.
        let half = (clocks / 2 - 1) | 1;
        self.number as usize % half + if self.is_word { half } else { 0 }
    }
}

/// What a slot stands for, within one window and target.
#[derive(Clone, Copy)]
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
        let offset = match self {
            Self::Word(address) => address,
            Self::Array => 0,
            Self::AnyFlag => 1,
            Self::WritingEpochs { are_exclusive } => 2 + u64::from(are_exclusive),
            Self::GatingEpochs { are_exclusive } => 4 + u64::from(are_exclusive),
            Self::SharedMemory => 6,
        };
        Slot { rank, is_word: matches!(self, Self::Word(_)), number: (hash_of(window) >> 1).wrapping_add(offset) }
    }
}

#[test]
fn the_flags_and_locks_of_a_window_have_clocks_of_their_own() {
    let epochs = |are_exclusive| [Subject::WritingEpochs { are_exclusive }, Subject::GatingEpochs { are_exclusive }];
    let fixed =
        [Subject::Array, Subject::AnyFlag, Subject::SharedMemory].into_iter().chain(epochs(true)).chain(epochs(false));
    let subjects: Vec<_> = fixed.chain((0..7).map(|word| Subject::Word(0x1000 + 8 * word))).collect();
    for (window, clocks) in (0..500).flat_map(|window| [(window, 16), (window, 4096)]) {
        let indices: std::collections::BTreeSet<_> =
            subjects.iter().map(|subject| subject.slot(window, 0).index(clocks)).collect();
        assert!(indices.len() == subjects.len() && indices.last() < Some(&clocks));
    }
}
