//! When and how an origin applies its own batches, because their target is outside MPI.

use super::slots::Writer;
use crate::Tuning;
use crate::channel::execute::{Outcome, Served};
use crate::memory::{Checked, KnownRegion, Remote, SharedWords};
use crate::sync::State;
use osc_data::Runs;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The process at the far end of a ring.
pub struct RingTarget {
    /// Its first word changes whenever the process looks at its rings.
    pub heartbeat: SharedWords,
    /// Its memory, where cross-memory attach is allowed.
    pub memory: Option<Arc<dyn Remote>>,
    /// Nanoseconds on a monotonic clock.
    pub clock: fn() -> u64,
    /// [`Tuning::ring_patience_ns`].
    pub patience_ns: u64,
}

/// What an origin needs to apply batches to one of the target's windows.
pub(crate) struct Reach {
    /// The window's address in the target.
    pub base: u64,
    pub state: State,
}

pub(super) struct Takeover {
    pub target: RingTarget,
    /// By the target's number for them.
    pub windows: BTreeMap<u32, Reach>,
    polls: u32,
    waiting_since: Option<u64>,
    /// The heartbeat when the target last left a slot unread. While it stays the same, nothing is left to the target.
    absent_at: Option<u64>,
}

pub(super) enum Attempt {
    Applied,
    /// Someone holds the slot or the accumulate lock.
    Blocked,
    /// The kernel has refused a copy.
    Refused,
}

impl Takeover {
    pub fn new(target: RingTarget) -> Self {
        Self { target, windows: BTreeMap::new(), polls: 0, waiting_since: None, absent_at: None }
    }

    /// The wait for the next slot starts afresh.
    #[inline]
    pub fn note_collected(&mut self) {
        (self.polls, self.waiting_since) = (0, None);
    }

    #[inline]
    pub fn is_target_absent(&mut self) -> bool {
        self.absent_at = self.absent_at.filter(|&beat| beat == self.target.heartbeat[0].load(Relaxed));
        self.absent_at.is_some()
    }

    /// Whether a slot with this many operations has waited long enough.
    #[inline]
    pub fn is_due(&mut self, operations: u32) -> bool {
        self.polls = self.polls.wrapping_add(1);
        if self.is_target_absent() {
            return true;
        }
        self.polls.is_multiple_of(Tuning::POLLS_PER_CLOCK_READING) && {
            let now = (self.target.clock)();
            let patience = self.target.patience_ns + u64::from(operations) * Tuning::RING_PATIENCE_PER_OPERATION_NS;
            now - *self.waiting_since.get_or_insert(now) > patience
        }
    }

    /// Applies the oldest slot, which is for `window`, in the target's stead.
    #[cold]
    pub fn attempt(&mut self, writer: &Writer, window: u32) -> Attempt {
        let (Some(reach), Some(memory)) = (self.windows.get(&window), &self.target.memory) else {
            return Attempt::Blocked;
        };
        let (beat, mut outcome) = (self.target.heartbeat[0].load(Relaxed), Outcome::default());
        if writer.apply_oldest(&Reached(reach, &**memory), &mut outcome) {
            self.absent_at = Some(beat);
            Attempt::Applied
        } else if outcome.stopped_at.is_some() {
            self.absent_at = None;
            Attempt::Refused
        } else {
            Attempt::Blocked
        }
    }
}

struct Reached<'a>(&'a Reach, &'a dyn Remote);

impl Served for Reached<'_> {
    fn state(&self) -> &State {
        &self.0.state
    }

    /// The origin applies only its own records, whose ranges it checked when it issued them.
    fn check<R: Runs>(&self, offset: u64, runs: R, _: &mut KnownRegion) -> Option<Checked<'_, R>> {
        Some(Checked::remote(self.1, self.0.base.wrapping_add(offset), runs))
    }
}
