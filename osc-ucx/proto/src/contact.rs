//! What an origin has learnt about one other process: how far away it is, and whether it answers offers.

use crate::Tuning;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

/// All windows share it. It only guides choices, so its words need no order.
#[derive(Default)]
pub struct Contact {
    /// Zero until it is measured.
    trip_ns: AtomicU64,
    /// Offers that were taken back, or were empty, and have had no answer.
    abandoned: AtomicU32,
    take_backs_in_a_row: AtomicU32,
}

impl Contact {
    /// The time of a round trip.
    pub(crate) fn trip_ns(&self) -> Option<u64> {
        Some(self.trip_ns.load(Relaxed)).filter(|&trip| trip != 0)
    }

    /// Many things make a trip look longer and none shorter, so the estimate falls at once and rises slowly.
    pub(crate) fn note_trip(&self, nanoseconds: u64) {
        let most = self.trip_ns().map_or(u64::MAX, |trip| trip + trip / 8 + 1);
        self.trip_ns.store(nanoseconds.clamp(1, most), Relaxed);
    }

    /// Whether it has not looked at its messages since an offer was abandoned.
    pub(crate) fn is_away(&self) -> bool {
        self.abandoned.load(Relaxed) != 0
    }

    /// Whether it looks in so seldom that waiting for it costs more than it saves.
    pub(crate) fn is_slow(&self) -> bool {
        self.take_backs_in_a_row.load(Relaxed) >= Tuning::MOST_TAKE_BACKS
    }

    pub(crate) fn note_abandoned(&self) {
        self.abandoned.fetch_add(1, Relaxed);
    }

    pub(crate) fn note_take_back(&self) {
        self.take_backs_in_a_row.fetch_add(1, Relaxed);
    }

    /// An abandoned offer has had its answer.
    pub(crate) fn note_return(&self) {
        self.abandoned.fetch_sub(1, Relaxed);
    }

    pub(crate) fn note_timely_answer(&self) {
        self.take_backs_in_a_row.store(0, Relaxed);
    }
}
