//! How a window's memory is divided.

use std::ops::Range;

pub const COUNTERS: usize = 160;
/// Attached and detached over and over, to fill the region log.
const SPARE_BYTES: usize = 64;

/// The parts of a window's memory: the counters, the record, the spare bytes, then the lanes.
#[derive(Clone, Copy, Debug)]
pub struct Map {
    pub(super) record_bytes: usize,
    pub(super) lanes: usize,
    pub(super) lane_bytes: usize,
}

impl Map {
    #[cfg(test)]
    pub const SMALL: Self = Self { record_bytes: 8, lanes: 2, lane_bytes: 16 << 10 };

    pub fn record(self) -> Range<usize> {
        8 * COUNTERS..8 * COUNTERS + self.record_bytes
    }

    pub(super) fn spare(self) -> Range<usize> {
        self.record().end..self.record().end + SPARE_BYTES
    }

    pub fn lane(self, index: usize) -> Range<usize> {
        let start = self.spare().end + index * self.lane_bytes;
        start..start + self.lane_bytes
    }

    /// On a dynamic window, the end of a lane is a region of its own, and is sometimes detached.
    pub(super) fn tail(self, index: usize) -> Range<usize> {
        self.lane(index).end - self.lane_bytes / 4..self.lane(index).end
    }

    pub fn bytes(self) -> usize {
        self.lane(self.lanes).start
    }
}
