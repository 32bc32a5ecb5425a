//! What a rank shows of its own epochs, so that a rank which waits for it can say why. Of all this, only
//! `HOLDS_ALL` is also read by a protocol: that of the leases.
//!
//! It lies in the rank's own state region, where a neighbour finds it even while the rank computes.

use super::word::{self, GROUP};
use super::{LockKind, State};
use crate::memory::SharedWords;
use std::sync::atomic::Ordering::Relaxed;

const BITS_PER_TARGET: u32 = 4;
const TARGETS_PER_WORD: u32 = u64::BITS / BITS_PER_TARGET;
/// Consecutive targets are dealt out to this many groups of words, so that threads which lock them write different
/// cache lines. Targets share a word only once every word of such a *block* has one.
const GROUPS_PER_BLOCK: usize = 16;
const WORDS_PER_BLOCK: usize = GROUPS_PER_BLOCK * GROUP;
const TARGETS_PER_BLOCK: usize = WORDS_PER_BLOCK * TARGETS_PER_WORD as usize;
const SHARED: u64 = 1;
const EXCLUSIVE: u64 = 1 << 1;
/// The target's posts that the rank has used, modulo two.
const POSTS_USED: u64 = 1 << 2;

/// The size of the status in a window of `ranks`.
pub(super) fn words_for(ranks: usize) -> usize {
    ranks.min(GROUPS_PER_BLOCK) * GROUP * ranks.div_ceil(TARGETS_PER_BLOCK)
}

/// The word and the shift of a target's bits.
fn place(ranks: u32, target: u32) -> (usize, u32) {
    let (block, index) = (target as usize / TARGETS_PER_BLOCK, target as usize % TARGETS_PER_BLOCK);
    let word = index % GROUPS_PER_BLOCK * GROUP + index / GROUPS_PER_BLOCK % GROUP;
    let first = State::first_status_word(ranks as usize) + block * WORDS_PER_BLOCK;
    (first + word, (index / WORDS_PER_BLOCK) as u32 * BITS_PER_TARGET)
}

/// Where one rank stands in a window, and towards one target there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EpochStatus {
    /// How many fences and frees it has entered. The count wraps.
    pub barriers: u32,
    /// The target's lock, if it knows that it holds that. Of a request that has ridden with operations, only the target knows.
    pub lock: Option<LockKind>,
    /// The target has posted to it, and it has not completed that epoch.
    pub owes_complete: bool,
}

impl EpochStatus {
    /// In place of a target, this asks whether the rank holds an exclusive lock on any.
    pub const ANY_TARGET: u32 = u32::MAX;

    /// `load` reads a word of the rank's state region.
    pub fn read(ranks: u32, target: u32, load: impl Fn(usize) -> Option<u64>) -> Option<Self> {
        let barriers = load(word::BARRIERS)? as u32;
        if target == Self::ANY_TARGET {
            let first = State::first_status_word(ranks as usize);
            let words = first..first + words_for(ranks as usize);
            let bits = words.map(load).try_fold(0, |all, bits| Some(all | bits?))?;
            let is_writer = (0..TARGETS_PER_WORD).any(|nth| bits >> (nth * BITS_PER_TARGET) & EXCLUSIVE != 0);
            return Some(Self { barriers, lock: is_writer.then_some(LockKind::Exclusive), owes_complete: false });
        }
        let (word, shift) = place(ranks, Some(target).filter(|&target| target < ranks)?);
        let (bits, posts) = (load(word)? >> shift, load(word::POSTS + target as usize / 64)? >> (target % 64));
        let shared = (bits & SHARED != 0 || load(word::HOLDS_ALL)? != 0).then_some(LockKind::Shared);
        Some(Self {
            barriers,
            lock: (bits & EXCLUSIVE != 0).then_some(LockKind::Exclusive).or(shared),
            owes_complete: (posts & 1 != 0) != (bits & POSTS_USED != 0),
        })
    }
}

/// The bits that a rank shows for one target.
pub(crate) struct StatusBits {
    word: SharedWords<1>,
    shared: u64,
    exclusive: u64,
    posts_used: u64,
    /// Another thread may change the bits of another target in this word.
    is_contended: bool,
}

impl StatusBits {
    pub fn new(own: &State, ranks: u32, target: u32, is_threaded: bool) -> Self {
        let (word, shift) = place(ranks, target);
        let word = own.words().from(word).at_least();
        let is_contended = is_threaded && ranks as usize > WORDS_PER_BLOCK;
        Self {
            word,
            is_contended,
            shared: SHARED << shift,
            exclusive: EXCLUSIVE << shift,
            posts_used: POSTS_USED << shift,
        }
    }

    #[inline(always)]
    pub fn show_lock(&self, kind: LockKind) {
        self.change(|bits| bits | if kind == LockKind::Shared { self.shared } else { self.exclusive });
    }

    #[inline(always)]
    pub fn show_unlock(&self) {
        self.change(|bits| bits & !(self.shared | self.exclusive));
    }

    #[inline(always)]
    pub fn show_post_used(&self) {
        self.change(|bits| bits ^ self.posts_used);
    }

    #[inline(always)]
    fn change(&self, changed: impl Fn(u64) -> u64) {
        let [word] = self.word.head();
        let mut bits = word.load(Relaxed);
        if !self.is_contended {
            return word.store(changed(bits), Relaxed);
        }
        while let Err(seen) = word.compare_exchange_weak(bits, changed(bits), Relaxed, Relaxed) {
            bits = seen;
        }
    }
}

impl State {
    #[inline(always)]
    pub(crate) fn show_barriers(&self, entered: u32) {
        self.word(word::BARRIERS).store(entered.into(), Relaxed);
    }

    #[inline(always)]
    pub(crate) fn show_lock_all(&self, is_held: bool) {
        self.word(word::HOLDS_ALL).store(is_held.into(), Relaxed);
    }
}

#[test]
fn each_target_has_bits_of_its_own() {
    for ranks in [1, 2, 17, 256, 257, 4096, 4097] {
        let first = State::first_status_word(ranks as usize);
        let places: std::collections::BTreeSet<_> = (0..ranks).map(|target| place(ranks, target)).collect();
        assert_eq!(places.len(), ranks as usize);
        assert!(places.iter().all(|&(word, _)| word < first + words_for(ranks as usize)));
        assert_eq!(places.iter().any(|&(_, shift)| shift != 0), ranks as usize > WORDS_PER_BLOCK);
    }
}
