//! The regions of a replica's last look-ups, which spare the next ones a lock and a search.
//!
//! They are only for a window that one thread uses at a time: their words do not change as one.

use crate::format::log::Version;
use crate::memory::{Area, KnownRegion};
use crate::sync::State;
use osc_data::Runs;
use std::ops::Range;
use std::sync::Arc;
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

    #[inline(always)]
    pub fn holds(&self, state: &State, at: u64, runs: &impl Runs) -> bool {
        state.log_version() == self.version.load(Relaxed)
            && KnownRegion::would_hold(self.base.load(Relaxed)..self.end.load(Relaxed), at, runs)
    }
}

/// A region that is mapped here. The fast path loads and stores at its address, and relies on two things:
/// - The address is mapped. Only the replica that owns the mapping writes here, and it clears this before it unmaps.
/// - The words are not torn. A window with threads gets no [`MappingWriter`], so there this stays empty.
pub(crate) struct RecentMapping {
    state: State,
    version: AtomicU64,
    /// Its first byte in the target and in this process, and its size.
    base: AtomicU64,
    address: AtomicU64,
    bytes: AtomicU64,
    is_threaded: bool,
}

impl RecentMapping {
    pub fn new(state: State, is_threaded: bool) -> Self {
        let (version, base, address, bytes) = Default::default();
        Self { state, version, base, address, bytes, is_threaded }
    }

    /// Where `bytes` at the target's `address` lie in this process, if they are in the region.
    #[inline(always)]
    pub fn block(&self, address: u64, bytes: usize) -> Option<*mut u8> {
        if self.state.log_version() != self.version.load(Relaxed) {
            return None;
        }
        let offset = address.wrapping_sub(self.base.load(Relaxed));
        let is_inside = self.bytes.load(Relaxed).checked_sub(offset)? >= bytes as u64;
        is_inside.then(|| (self.address.load(Relaxed) + offset) as *mut u8)
    }
}

/// The only way to change a [`RecentMapping`]. Dropping it clears that.
pub(super) struct MappingWriter(Arc<RecentMapping>);

impl MappingWriter {
    pub fn new(recent: &Arc<RecentMapping>) -> Option<Self> {
        (!recent.is_threaded).then(|| Self(recent.clone()))
    }

    pub fn set(&self, version: Version, base: u64, area: &Area) {
        self.0.version.store(version.0, Relaxed);
        self.0.base.store(base, Relaxed);
        self.0.address.store(area.address(), Relaxed);
        self.0.bytes.store(area.bytes(), Relaxed);
    }

    pub fn clear(&self) {
        self.0.bytes.store(0, Relaxed);
    }
}

impl Drop for MappingWriter {
    fn drop(&mut self) {
        self.clear();
    }
}
