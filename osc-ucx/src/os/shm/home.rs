//! The start of a process's file: whether it is serving, how to wake it, where its incoming rings lie, its desk, and what it
//! waits for if it is stalled.

use super::bell::Bell;
use osc_proto::channel::{Desk, Doorbell};
use osc_proto::memory::SharedWords;
use std::sync::atomic::{AtomicU64, Ordering::*};

pub const MAX_RINGS: usize = 1024;
/// The bits of all rings take this many words.
pub(super) const GROUPS: usize = MAX_RINGS / 64;
pub const HEADER_BYTES: usize = 8 * (NOTICE + NOTICE_WORDS);
pub const NOTICE_WORDS: usize = 22;

const BELL: usize = 0;
const HEARTBEAT: usize = 16;
/// One more than the highest index of a ring that has been in use.
const CLAIMED: usize = 32;
/// One bit for each ring that is in use.
const READY: usize = 40;
/// One bit for each ring whose origin has rung its doorbell.
const RUNG: usize = 64;
const DESK: usize = RUNG + GROUPS;
/// Where each ring lies in the file. Zero until the owner has provided it.
const RING_OFFSETS: usize = DESK + Desk::WORDS;
/// The identity of the process that may send on each ring, or zero.
const RING_SENDERS: usize = RING_OFFSETS + MAX_RINGS;
/// Counts up, and is odd while the notice is being written.
const NOTICE_VERSION: usize = RING_SENDERS + MAX_RINGS;
const NOTICE: usize = NOTICE_VERSION + 1;

const _: () = assert!(READY + GROUPS <= RUNG, "each ring has a bit that says it is in use");

pub struct Header(SharedWords);

impl Header {
    pub(super) fn new(words: SharedWords) -> Self {
        Self(words)
    }

    pub(super) fn heartbeat(&self) -> SharedWords {
        self.0.from(HEARTBEAT)
    }

    pub fn desk(&self) -> Desk {
        Desk::new(self.0.from(DESK))
    }

    pub(super) fn doorbell(&self, index: usize) -> Doorbell {
        Doorbell::new(self.0.from(RUNG + index / 64), 1 << (index % 64))
    }

    pub(super) fn provide_ring(&self, index: usize, offset: u64, sender: u64) {
        self.0[RING_OFFSETS + index].store(offset, Relaxed);
        self.0[RING_SENDERS + index].store(sender, Release);
    }

    /// The owner stops reading the ring, whose sender has ended.
    pub(super) fn withdraw_ring(&self, index: usize) {
        self.0[READY + index / 64].fetch_and(!(1 << (index % 64)), Relaxed);
        self.0[RING_SENDERS + index].store(0, Relaxed);
    }

    /// The index of the ring that is provided for `sender`, and where it lies in the file.
    pub(super) fn ring_for(&self, sender: u64) -> Option<(usize, u64)> {
        let index = (0..MAX_RINGS).find(|index| self.0[RING_SENDERS + index].load(Acquire) == sender)?;
        Some((index, self.0[RING_OFFSETS + index].load(Relaxed)))
    }

    /// The owner reads a ring only after this, when its pages are certain to exist.
    pub(super) fn announce_ring(&self, index: usize) {
        self.0[CLAIMED].fetch_max(index as u64 + 1, Relaxed);
        self.0[READY + index / 64].fetch_or(1 << (index % 64), Release);
    }

    pub(super) fn is_announced(&self, index: usize) -> bool {
        self.0[READY + index / 64].load(Acquire) & 1 << (index % 64) != 0
    }

    #[inline]
    pub fn has_rings(&self) -> bool {
        self.0[CLAIMED].load(Relaxed) != 0
    }

    pub fn bell(&self) -> Bell {
        Bell::new(self.0.from(BELL))
    }

    /// Lets the origins know that the rank is looking at its rings. Returns how often it has.
    #[inline]
    pub(super) fn beat(&self) -> u64 {
        let beats = self.0[HEARTBEAT].load(Relaxed).wrapping_add(1);
        self.0[HEARTBEAT].store(beats, Relaxed);
        beats
    }

    /// One thread at a time may call it.
    pub fn show_notice(&self, notice: [u64; NOTICE_WORDS]) {
        self.0[NOTICE_VERSION].fetch_add(1, SeqCst);
        self.0[NOTICE..].iter().zip(notice).for_each(|(word, value)| word.store(value, SeqCst));
        self.0[NOTICE_VERSION].fetch_add(1, SeqCst);
    }

    /// Zeros if it is being written.
    pub fn notice(&self) -> [u64; NOTICE_WORDS] {
        let even = self.0[NOTICE_VERSION].load(SeqCst) & !1;
        let notice = std::array::from_fn(|index| self.0[NOTICE + index].load(SeqCst));
        if self.0[NOTICE_VERSION].load(SeqCst) == even { notice } else { [0; NOTICE_WORDS] }
    }

    /// For each group of 64 rings, the bits of those that are in use, and the word of their doorbells.
    #[inline]
    pub(super) fn groups(&self) -> impl Iterator<Item = (u64, &AtomicU64)> {
        let groups = (self.0[CLAIMED].load(Relaxed) as usize).min(MAX_RINGS).div_ceil(64);
        (0..groups).map(|group| (self.0[READY + group].load(Acquire), &self.0[RUNG + group]))
    }
}
