//! The state region: what other ranks change, besides window memory.

use super::{Exclusion, GUARD, Words, word};
use crate::memory::{AtomicU64, SharedWords};
use std::convert::Infallible;
use std::sync::atomic::Ordering::*;

/// An event of active-target synchronisation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// The sender has called `MPI_Win_post`.
    Post,
    /// The sender has called `MPI_Win_complete`, and its operations are applied.
    Complete,
    /// The other of two ranks has entered a fence, and its operations are applied.
    PairFence,
    /// A round of the dissemination barrier.
    Round(u8, Arrival),
}

bitflags::bitflags! {
    /// The calls by which ranks have entered a barrier. In a correct program they are all the same.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Calls: u32 {
        /// `MPI_Win_fence`.
        const FENCE = 1;
        /// `MPI_Win_free`.
        const FREE = 1 << 1;
        /// `MPIX_Win_set_num_notify`.
        const SET_COUNTERS = 1 << 2;
        /// The call has failed on a rank, and must on all.
        const FAILED = 1 << 3;
    }
}

/// What a barrier's signal says: the low bits of the barrier's number, then the calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival(pub u32);

impl Arrival {
    pub(super) const NUMBER_SHIFT: u32 = 4;

    /// The signal of barrier `number`.
    #[inline]
    pub fn new(number: u32, calls: Calls) -> Self {
        Self(number << Self::NUMBER_SHIFT | calls.bits())
    }

    /// The calls that it reports, if it is a signal of barrier `number`.
    #[inline]
    pub(super) fn calls_in(self, number: u32) -> Option<Calls> {
        Calls::from_bits(self.0 ^ number << Self::NUMBER_SHIFT).filter(|calls| !calls.is_empty())
    }
}

const _: () = assert!(Calls::all().bits() < 1 << Arrival::NUMBER_SHIFT, "the calls fit below the barrier's number");

/// A state region that is mapped in this process.
#[derive(Clone)]
pub struct State(SharedWords<{ word::POSTS }>, Exclusion);

impl State {
    /// The size of the state region of a window with `ranks` ranks.
    pub fn words_for(ranks: usize) -> usize {
        Self::first_unguarded_word(ranks) + 2 * Self::words_per_list(ranks)
    }

    /// A leader has two lists of its group's ranks: those whose locks may lack a guard, and those that may have a lease.
    pub(super) fn words_per_list(ranks: usize) -> usize {
        word::ranks_per_gate(ranks as u32).div_ceil(u64::BITS) as usize
    }

    pub(super) fn first_unguarded_word(ranks: usize) -> usize {
        Self::first_status_word(ranks) + super::status::words_for(ranks)
    }

    /// None unless the word belongs to the window lock, the gates or the lease of a window of `ranks`.
    #[inline]
    pub(crate) fn lock_word(&self, ranks: u32, word: usize) -> Option<&AtomicU64> {
        let lists = || Self::first_unguarded_word(ranks as usize)..Self::words_for(ranks as usize);
        let is_lock_word =
            matches!(word, word::LOCK | word::READERS_ARRIVED..=word::SWITCH | word::HOLDS_ALL | word::LEASE)
                || word::SLOTS.contains(&word)
                || lists().contains(&word);
        self.0.get(word).filter(|_| is_lock_word)
    }

    /// Puts the guard into this rank's lock, or takes it out. No adapter may know of the state region yet.
    pub(crate) fn set_guard(&self, is_guarded: bool) {
        if is_guarded {
            self.word(word::LOCK).fetch_or(GUARD, SeqCst);
        } else {
            self.word(word::LOCK).fetch_and(!GUARD, SeqCst);
        }
    }

    pub(crate) fn is_guarded(&self) -> bool {
        self.word(word::LOCK).load(Relaxed) & GUARD != 0
    }

    pub(super) fn first_status_word(ranks: usize) -> usize {
        (Self::first_host_word(ranks) + word::host::words(ranks)).next_multiple_of(word::GROUP)
    }

    pub(super) fn first_host_word(ranks: usize) -> usize {
        (word::POSTS + ranks.div_ceil(64)).next_multiple_of(word::GROUP)
    }

    /// The size in the mixed domain, which has words for each peer.
    pub fn words_with_peers(ranks: usize) -> usize {
        Self::first_word_of_peer(ranks, ranks)
    }

    pub(crate) fn first_word_of_peer(ranks: usize, peer: usize) -> usize {
        Self::words_for(ranks) + word::peer::WORDS * peer
    }

    /// None unless the region has words for each peer.
    pub(crate) fn peer(&self, ranks: u32, peer: u32) -> Option<&[AtomicU64; word::peer::WORDS]> {
        self.0.get(Self::first_word_of_peer(ranks as usize, peer as usize)..)?.first_chunk()
    }

    /// At least [`Self::words_for`] words, which are zero before any rank uses them.
    pub fn new(words: SharedWords) -> Self {
        Self(words.at_least(), Exclusion::ONE_LOCK)
    }

    /// The state region of a part whose accumulates exclude each other in this way.
    pub fn with_exclusion(self, exclusion: Exclusion) -> Self {
        assert!(exclusion.stripe_words().end <= self.0.len(), "the state region holds its stripe locks");
        Self(self.0, exclusion)
    }

    #[inline(always)]
    pub(crate) fn exclusion(&self) -> Exclusion {
        self.1
    }

    #[inline(always)]
    pub(crate) fn log_version(&self) -> u64 {
        self.0.head()[word::LOG_VERSION].load(Acquire)
    }

    #[inline(always)]
    pub(crate) fn words(&self) -> &SharedWords<{ word::POSTS }> {
        &self.0
    }

    #[inline(always)]
    pub(super) fn word(&self, word: usize) -> &AtomicU64 {
        &self.0.head()[word]
    }

    /// Returns false, and does nothing, if the signal or its sender is out of range.
    #[inline]
    pub(crate) fn raise(&self, signal: Signal, from: u32) -> bool {
        let Some(word) = self.word_of(signal, from) else { return false };
        match signal {
            Signal::Post => word.fetch_xor(1 << (from % 64), SeqCst),
            Signal::Round(_, Arrival(arrival)) => word.swap(arrival.into(), SeqCst),
            Signal::Complete | Signal::PairFence => word.fetch_add(1, SeqCst),
        };
        true
    }

    /// How often the signal was raised; for a post, that count modulo two.
    #[inline]
    pub(crate) fn count(&self, signal: Signal, from: u32) -> u64 {
        let value = self.word_of(signal, from).map_or(0, |word| word.load(Acquire));
        if signal == Signal::Post { value >> (from % 64) & 1 } else { value }
    }

    /// The calls that the signal of this round of this barrier reports, if it has come.
    #[inline]
    pub(crate) fn arrival(&self, round: u8, number: u32) -> Option<Calls> {
        let awaited = Arrival::new(number, Calls::empty());
        Arrival(self.count(Signal::Round(round, awaited), 0) as u32).calls_in(number)
    }

    #[inline]
    fn word_of(&self, signal: Signal, from: u32) -> Option<&AtomicU64> {
        match signal {
            Signal::Post => self.0.get(word::POSTS + from as usize / 64),
            Signal::Complete => Some(self.word(word::COMPLETES)),
            Signal::PairFence => Some(self.word(word::PAIR_FENCES)),
            Signal::Round(round, Arrival(arrival)) => (usize::from(round) < word::MAX_ROUNDS).then(|| {
                self.word(word::ROUNDS + 2 * usize::from(round) + (arrival >> Arrival::NUMBER_SHIFT & 1) as usize)
            }),
        }
    }
}

impl Words for State {
    type Error = Infallible;

    #[inline(always)]
    fn load(&self, word: usize) -> Result<u64, Infallible> {
        Ok(self.word(word).load(Acquire))
    }

    #[inline(always)]
    fn store(&self, word: usize, value: u64) -> Result<(), Infallible> {
        self.word(word).store(value, Release);
        Ok(())
    }

    #[inline(always)]
    fn add(&self, word: usize, amount: u64) -> Result<u64, Infallible> {
        Ok(self.word(word).fetch_add(amount, SeqCst))
    }

    #[inline(always)]
    fn replace_if(&self, word: usize, expected: u64, value: u64) -> Result<bool, Infallible> {
        Ok(self.word(word).compare_exchange(expected, value, SeqCst, Relaxed).is_ok())
    }
}
