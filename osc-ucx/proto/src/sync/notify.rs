//! The counters of notified access, in memory of their own that a window has only once it asks for them.
//!
//! Each word has one kind of writer, so a counter is several words that only count up. Its value is their sum, less
//! what resets have taken.

use crate::memory::SharedWords;
use std::sync::atomic::Ordering::*;

/// What the owner's resets have taken.
const TAKEN: usize = 0;
/// CPUs of the owner's host add to this.
const BY_CPUS: usize = 1;
/// Adapters add to this. Where they have no atomics, each origin puts its total in a word of its own from here on.
const BY_ADAPTERS: usize = 2;
/// No two counters share a cache line.
const WORDS_PER_LINE: usize = 8;

/// The words of one counter, which are alike on all ranks of a window.
#[derive(Clone, Copy)]
pub(crate) struct CounterLayout {
    adapter_words: usize,
    /// These come last. A GPU has no atomics on host memory, so each rank of the host has a word for its streams' total.
    stream_words: usize,
}

impl CounterLayout {
    pub fn new(adapter_words: usize, stream_words: usize) -> Self {
        Self { adapter_words, stream_words }
    }

    /// How many words a counter uses.
    #[inline]
    pub fn words(self) -> usize {
        BY_ADAPTERS + self.adapter_words + self.stream_words
    }

    /// The number of a counter's word for the streams of the rank with this seat, if there is one.
    pub fn stream_word(self, counter: u32, seat: usize) -> Option<usize> {
        (seat < self.stream_words).then(|| counter as usize * self.stride() + BY_ADAPTERS + self.adapter_words + seat)
    }

    /// From one counter to the next.
    #[inline]
    pub fn stride(self) -> usize {
        self.words().next_multiple_of(WORDS_PER_LINE)
    }

    /// The number of a counter's word for adapters, or of its `nth`.
    pub fn adapter_word(self, counter: u32, nth: u32) -> usize {
        counter as usize * self.stride() + BY_ADAPTERS + nth as usize
    }
}

/// A rank's counters, mapped in this process. A number that is out of range panics, except in [`Self::add`].
#[derive(Clone)]
pub(crate) struct NotifyCounters {
    words: SharedWords,
    count: u32,
    layout: CounterLayout,
}

impl NotifyCounters {
    pub fn new(words: SharedWords, layout: CounterLayout) -> Self {
        Self { count: (words.len() / layout.stride()) as u32, words, layout }
    }

    #[inline]
    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn words(&self) -> &SharedWords {
        &self.words
    }

    /// Adds one, after all of this CPU's earlier loads and stores. Returns false if there is no such counter.
    #[inline]
    pub fn add(&self, counter: u32) -> bool {
        self.words
            .get(counter as usize * self.layout.stride() + BY_CPUS)
            .map(|word| word.fetch_add(1, SeqCst))
            .is_some()
    }

    #[inline]
    pub fn value(&self, counter: u32) -> u64 {
        self.read(counter).1
    }

    /// Returns the value, and leaves zero. What arrives meanwhile counts on exactly one side of that.
    pub fn reset(&self, counter: u32) -> u64 {
        let word = &self.words[counter as usize * self.layout.stride() + TAKEN];
        loop {
            let (taken, value) = self.read(counter);
            if word.compare_exchange(taken, taken + value, SeqCst, Relaxed).is_ok() {
                return value;
            }
        }
    }

    /// What resets have taken, and the value.
    #[inline]
    fn read(&self, counter: u32) -> (u64, u64) {
        let words = &self.words[counter as usize * self.layout.stride()..][..self.layout.words()];
        loop {
            let taken = words[TAKEN].load(Acquire);
            let arrived: u64 = words[BY_CPUS..].iter().map(|word| word.load(Acquire)).sum();
            if words[TAKEN].load(Acquire) == taken {
                return (taken, arrived - taken);
            }
        }
    }
}
