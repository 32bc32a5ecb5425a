//! Whether large contiguous data goes through a ring, or past it by cross-memory attach.
//!
//! Between cores that share a cache, two copies through the ring are quicker than the kernel's one; between distant
//! cores they are slower. Ranks and virtual CPUs move, so the origin keeps timing both.

use crate::Tuning;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Work is counted in operations and pages.
const UNIT_BYTES: usize = 4096;

/// For one neighbour. It only chooses between correct ways, so threads may mix it up.
#[derive(Default)]
pub(crate) struct CopyChoice {
    units: AtomicUsize,
    next_timing: AtomicUsize,
    /// How many timings in a row the ring has lost. One loss may be an interrupt.
    losses: AtomicUsize,
}

impl CopyChoice {
    /// Counts an operation, and says whether a timing is due.
    #[inline]
    pub fn count(&self, bytes: usize) -> bool {
        let units = self.units.load(Relaxed) + 1 + bytes / UNIT_BYTES;
        self.units.store(units, Relaxed);
        units >= self.next_timing.load(Relaxed).max(Tuning::WORK_PER_TIMING[0])
    }

    pub fn record(&self, is_ring_slower: bool) {
        let units = self.units.load(Relaxed);
        self.next_timing.store(units + units.min(Tuning::WORK_PER_TIMING[1]), Relaxed);
        self.losses.store(if is_ring_slower { self.losses.load(Relaxed) + 1 } else { 0 }, Relaxed);
    }

    #[inline]
    pub fn prefers_cross_memory(&self) -> bool {
        self.losses.load(Relaxed) >= 2
    }
}
