//! The regions of a replica's last look-ups, which spare the next ones a lock and a search.
//!
//! They are only for a window that one thread uses at a time: their words do not change as one.

use crate::format::log::Version;
use crate::memory::{Area, KnownRegion};
use crate::sync::State;
use osc_data::Runs;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A region, and the version of the log that it belongs to.
#[derive(Default)]
pub(crate) struct RecentRegion {
    version: AtomicU64,
    base: AtomicU64,
    end: AtomicU64,
}

impl RecentRegion {
    #[inline]
    pub(super) fn set(&self, version: Version, range: Range<u64>) {
        self.version.store(version.0, Relaxed);
        self.base.store(range.start, Relaxed);
        self.end.store(range.end, Relaxed);
    }

    /// None once the target has changed its regions.
    #[inline(always)]
    fn range(&self, state: &State) -> Option<Range<u64>> {
        let is_current = state.log_version() == self.version.load(Relaxed);
        is_current.then(|| self.base.load(Relaxed)..self.end.load(Relaxed))
    }

    #[inline]
    pub fn holds(&self, state: &State, at: u64, runs: &impl Runs) -> bool {
        self.range(state).is_some_and(|range| KnownRegion::would_hold(range, at, runs))
    }
}

/// A region that is mapped here. The replica keeps it so for as long as the log has that version.
pub(crate) struct RecentMapping {
    state: State,
    region: RecentRegion,
    /// From an address of the target to the same byte in this process.
    shift: AtomicU64,
}

impl RecentMapping {
    pub fn new(state: State) -> Self {
        Self { state, region: RecentRegion::default(), shift: AtomicU64::new(0) }
    }

    pub(super) fn set(&self, version: Version, base: u64, area: &Area) {
        self.region.set(version, base..base + area.bytes());
        self.shift.store(area.address().wrapping_sub(base), Relaxed);
    }

    /// Where `bytes` at the target's `address` lie in this process, if they are in the region.
    #[inline(always)]
    pub fn block(&self, address: u64, bytes: usize) -> Option<*mut u8> {
        let range = self.region.range(&self.state)?;
        let is_inside = range.start <= address && address.checked_add(bytes as u64)? <= range.end;
        is_inside.then(|| address.wrapping_add(self.shift.load(Relaxed)) as *mut u8)
    }
}
