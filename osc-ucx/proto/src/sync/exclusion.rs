//! How the accumulates on one part exclude each other. The part's owner decides that, and tells the other ranks.

use super::word::{GROUP, HOST, STRIPES};
use std::ops::Range;

/// Every part has one accumulate lock. This says what it has besides.
#[derive(Clone, Copy)]
pub struct Exclusion {
    /// The word of the first stripe lock. Without stripes, `HOST` stands in as the only one, which spares a branch.
    first_stripe: u32,
    /// Each stripe covers two to this power of bytes.
    shift: u8,
    has_atomic_integers: bool,
}

impl Exclusion {
    /// Every accumulate takes the one lock.
    pub const ONE_LOCK: Self = Self { first_stripe: HOST as u32, shift: 63, has_atomic_integers: false };
    /// Aligned integers of 4 and 8 bytes are changed only by CPU atomics, so a single one needs no lock.
    pub const ATOMIC_INTEGERS: Self = Self { has_atomic_integers: true, ..Self::ONE_LOCK };

    /// A part of `size` bytes has stripe locks, which follow the `other_words` of its state region.
    pub fn striped(size: u64, other_words: usize) -> Self {
        let shift = size.div_ceil(STRIPES as u64).next_power_of_two().ilog2() as u8;
        Self { first_stripe: other_words.next_multiple_of(GROUP) as u32, shift, ..Self::ONE_LOCK }
    }

    /// Says whether the part has stripe locks.
    #[inline(always)]
    pub fn has_stripes(self) -> bool {
        self.first_stripe != HOST as u32
    }

    /// See [`Self::ATOMIC_INTEGERS`].
    #[inline(always)]
    pub fn has_atomic_integers(self) -> bool {
        self.has_atomic_integers
    }

    /// The words of the state region that the stripe locks take, if there are any. Each lock starts a group.
    pub fn stripe_words(self) -> Range<usize> {
        let first = self.first_stripe as usize;
        if self.has_stripes() { first..first + GROUP * STRIPES } else { 0..0 }
    }

    /// The word of the lock that covers the byte at `offset`.
    #[inline(always)]
    pub(super) fn stripe_at(self, offset: u64) -> usize {
        self.first_stripe as usize + GROUP * (offset >> self.shift) as usize
    }

    /// Says whether one lock covers the bytes at both offsets.
    #[inline(always)]
    pub(super) fn are_in_one_stripe(self, first: u64, last: u64) -> bool {
        (first ^ last) >> self.shift == 0
    }
}
