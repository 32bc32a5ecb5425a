//! The start of a process's file: a header, then the rings that its neighbours send on.

use super::map::Map;
use osc_proto::memory::SharedWords;
use osc_proto::message::Ring;
use std::sync::atomic::Ordering::*;

/// A whole page on every platform.
pub const HEADER_BYTES: usize = 64 << 10;
pub const MAX_RINGS: usize = 1024;
pub const RING_BYTES: usize = Ring::BYTES.next_multiple_of(HEADER_BYTES);
pub const HOME_BYTES: usize = HEADER_BYTES + MAX_RINGS * RING_BYTES;
/// Only this much of the header is used.
pub const HEADER_WORDS: usize = 64;

/// The owner's identity, then a word that neighbours may overwrite: both serve to test cross-memory attach.
pub const IDENTITY: usize = 0;
const HEARTBEAT: usize = 16;
const CLAIMED: usize = 32;
/// One bit for each ring that is in use.
const READY: usize = 40;

pub fn ring_offset(index: usize) -> usize {
    HEADER_BYTES + index * RING_BYTES
}

#[derive(Clone, Copy)]
pub struct Header(SharedWords);

impl Header {
    /// # Safety
    /// `home` outlives every use of the result.
    pub unsafe fn of(home: &Map) -> Self {
        // SAFETY: as the caller promises.
        Self(unsafe { home.words(0, 8 * HEADER_WORDS) })
    }

    pub fn identity(&self) -> &std::sync::atomic::AtomicU64 {
        &self.0[IDENTITY]
    }

    pub fn heartbeat_offset() -> usize {
        8 * HEARTBEAT
    }

    pub fn claim_ring(&self) -> Option<usize> {
        Some(self.0[CLAIMED].fetch_add(1, Relaxed) as usize).filter(|&index| index < MAX_RINGS)
    }

    /// The owner reads a ring only after this, when its pages are certain to exist.
    pub fn announce_ring(&self, index: usize) {
        self.0[READY + index / 64].fetch_or(1 << (index % 64), Release);
    }

    #[inline]
    pub fn has_rings(&self) -> bool {
        self.0[CLAIMED].load(Relaxed) != 0
    }

    /// Visits the rings in use, and lets their origins know that this process is looking.
    #[inline]
    pub fn for_each_ring(&self, mut visit: impl FnMut(usize)) {
        self.0[HEARTBEAT].store(self.0[HEARTBEAT].load(Relaxed).wrapping_add(1), Relaxed);
        for group in 0..(self.0[CLAIMED].load(Relaxed) as usize).min(MAX_RINGS).div_ceil(64) {
            let mut ready = self.0[READY + group].load(Acquire);
            while ready != 0 {
                visit(64 * group + ready.trailing_zeros() as usize);
                ready &= ready - 1;
            }
        }
    }
}
