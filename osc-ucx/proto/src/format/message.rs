//! The header of a message, and the flags of a batch.

use super::record::RECORD_HEADER_BYTES;
use crate::sync::{LockKind, Signal};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// No batch asks for more result bytes.
pub const MAX_RESULT_BYTES: usize = 1 << 20;
/// The size of each batch in a bundle.
pub const BUNDLED_BYTES: usize = size_of::<Header>() + RECORD_HEADER_BYTES;

bitflags::bitflags! {
    /// What happens before and after the records of a batch.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u16 {
        const LOCK_SHARED = 1;
        const LOCK_EXCLUSIVE = 1 << 1;
        const UNLOCK = 1 << 2;
        const COMPLETE = 1 << 3;
        const PAIR_FENCE = 1 << 4;
        const ACKNOWLEDGE = 1 << 5;
        /// Some record needs the accumulate lock.
        const ATOMIC = 1 << 6;
        /// The batch is one contiguous get, whose reply may be sent straight from the window.
        const LEND = 1 << 7;
    }
}

impl Flags {
    pub fn lock(self) -> Option<LockKind> {
        let shared = self.contains(Self::LOCK_SHARED).then_some(LockKind::Shared);
        self.contains(Self::LOCK_EXCLUSIVE).then_some(LockKind::Exclusive).or(shared)
    }

    #[inline]
    pub fn signal(self) -> Option<Signal> {
        let fence = self.contains(Self::PAIR_FENCE).then_some(Signal::PairFence);
        self.contains(Self::COMPLETE).then_some(Signal::Complete).or(fence)
    }
}

/// The values of [`Header::kind`].
pub mod kind {
    /// Records for the target to apply.
    pub const BATCH: u16 = 1;
    /// Acknowledges batches, and brings the results of the last.
    pub const REPLY: u16 = 2;
    /// The signal of `MPI_Win_post`, outside every stream.
    pub const POST: u16 = 3;
    /// A round of a barrier, outside every stream.
    pub const ROUND: u16 = 4;
    /// The requests for several pieces of a large get: batches, each a header and one bare record.
    pub const BUNDLE: u16 = 5;
    /// A line for rank 0 to print. The sequence number is that of its habit.
    pub const WARNING: u16 = 6;
    /// A batch that its origin may take back. Its 64-bit number comes before the records.
    pub const OFFER: u16 = 7;
    /// Says that an offer is dealt with, and brings its results. The sequence number is a fault code.
    pub const ANSWER: u16 = 8;
    /// A stalled rank asks where the receiver stands towards the rank in `cursor`. The sequence number names it.
    pub const QUESTION: u16 = 9;
    /// This carries a rank's `EpochStatus`, in answer to the question of the same sequence number.
    pub const STANDING: u16 = 10;
    /// Says where the counters of some ranks are.
    pub const COUNTERS: u16 = 11;
    /// Asks for an atomic operation on a lock word, outside every stream. The sequence number names the call.
    pub const WORD_CALL: u16 = 12;
    /// Brings the word's old value, for the call of the same sequence number.
    pub const WORD_RESULT: u16 = 13;
    /// Tells an origin that its request for an exclusive lock waits behind the lock's guard.
    pub const GUARD_NOTICE: u16 = 14;
    /// A rank that cannot map its leader's state region has entered a barrier, with the calls in `cursor`.
    pub const ARRIVAL: u16 = 15;
}

/// Starts every message.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Header {
    /// One of [`kind`].
    pub kind: u16,
    /// For a batch, what happens before and after its records.
    pub flags: u16,
    /// The receiver's number for the window.
    pub window: u32,
    /// The sender's rank in the window.
    pub source: u32,
    /// Batches and replies are each numbered from zero. For a barrier, the round.
    pub sequence: u32,
    /// In a batch, the sender's number for the window. In a reply, how many batches are applied. For a barrier, the
    /// arrival.
    pub cursor: u32,
    /// The results that a batch asks for, or that a reply starts with. A failure report follows them.
    pub result_bytes: u32,
}

impl Header {
    /// Whether the message is for its receiver as an origin, and not as a target.
    pub fn is_response(&self) -> bool {
        matches!(self.kind, kind::REPLY | kind::ANSWER | kind::WORD_RESULT | kind::GUARD_NOTICE)
    }
}
