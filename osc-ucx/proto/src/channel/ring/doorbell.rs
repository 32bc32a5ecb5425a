//! A target with many neighbours looks only at the rings whose origins have rung lately.

use crate::memory::SharedWords;
use std::sync::atomic::{Ordering::*, compiler_fence};

/// One ring's bit in a word of its target. The origin sets it, and the target clears it once the ring has been idle.
pub struct Doorbell {
    word: SharedWords<1>,
    bit: u64,
}

impl Doorbell {
    /// The doorbell is this `bit` of the first of the words.
    pub fn new(words: SharedWords, bit: u64) -> Self {
        Self { word: words.at_least(), bit }
    }

    /// Call it after publishing a batch. It needs no fence, because the target goes on looking at a ring for a while
    /// after it has cleared the bit, and because an origin whose batch is overdue rings again.
    #[inline]
    pub(super) fn ring(&self) {
        compiler_fence(SeqCst);
        let [word] = self.word.head();
        if word.load(Relaxed) & self.bit == 0 {
            word.fetch_or(self.bit, SeqCst);
        }
    }
}
