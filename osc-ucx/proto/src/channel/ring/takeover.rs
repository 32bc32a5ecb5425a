//! If the target of a batch is outside MPI, the origin applies the batch itself, or wakes a thread at the target.
//!
//! The origin takes a batch over only when it has waited twice as long as the take-over will last. So a late target
//! costs at most one and a half times its lateness.

use super::cost::cost_of_batch;
use super::doorbell::Doorbell;
use super::slots::Writer;
use crate::Tuning;
use crate::channel::execute::{Outcome, Served};
use crate::memory::{Checked, KnownRegion, Remote, SharedWords};
use crate::sync::{NotifyCounters, State};
use osc_data::Runs;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// This describes the process at the far end of a ring.
pub struct RingTarget {
    /// The first of these words changes whenever the process looks at its rings.
    pub heartbeat: SharedWords,
    /// This tells the process to look at this ring.
    pub doorbell: Doorbell,
    /// This many processes may have a ring to it.
    pub neighbours: usize,
    /// This is the process's memory, if cross-memory attach is allowed.
    pub memory: Option<Arc<dyn Remote>>,
    /// Wakes the process's ring thread. Returns false if it has none.
    pub wake: Box<dyn Fn() -> bool + Send>,
    /// Returns the nanoseconds of a monotonic clock.
    pub clock: fn() -> u64,
    /// This is the value of [`Tuning::ring_patience_ns`].
    pub patience_ns: u64,
}

/// A reach is what an origin needs to apply batches to one of the target's windows.
pub(crate) struct Reach {
    /// The window starts at this address in the target.
    pub base: u64,
    pub state: State,
    pub counters: Option<Box<NotifyCounters>>,
}

pub(super) struct Takeover {
    pub target: RingTarget,
    /// These are the windows whose batches may be taken over, by the target's number for each.
    pub windows: BTreeMap<u32, Reach>,
    polls: u32,
    waiting_since: Option<u64>,
    /// The heartbeat had this value when the target last left a slot unread. Until it changes, the target counts as
    /// absent, and the origin does not wait for it.
    absent_at: Option<u64>,
    /// The target has left a slot unread, and has not been seen at its rings during a copy since.
    pub is_unreliable: bool,
    /// This caches the estimated cost of taking over the oldest slot.
    cost: Option<u64>,
}

pub(super) enum Attempt {
    Applied,
    /// The slot is left to the target, or to a later attempt.
    Left,
    /// The kernel has refused a copy.
    Refused,
}

impl Takeover {
    pub fn new(target: RingTarget) -> Self {
        Self {
            target,
            windows: BTreeMap::new(),
            polls: 0,
            waiting_since: None,
            absent_at: None,
            is_unreliable: false,
            cost: None,
        }
    }

    /// Starts the wait for the next slot afresh.
    #[inline]
    pub fn note_collected(&mut self) {
        self.polls = 0;
        self.waiting_since = None;
        self.cost = None;
    }

    #[inline]
    pub fn heartbeat(&self) -> u64 {
        self.target.heartbeat[0].load(Relaxed)
    }

    #[inline]
    pub fn is_target_absent(&mut self) -> bool {
        self.absent_at = self.absent_at.filter(|&beat| beat == self.heartbeat());
        self.absent_at.is_some()
    }

    /// Makes the next poll read the clock. Only a caller that spins polls often enough to skip readings.
    #[inline]
    pub fn read_clock_next(&mut self) {
        self.polls = Tuning::POLLS_PER_CLOCK_READING - 1;
    }

    /// Returns how long the origin has waited for the oldest slot, if that is too long.
    #[inline]
    pub fn overdue_wait(&mut self) -> Option<u64> {
        self.polls = self.polls.wrapping_add(1);
        let is_absent = self.is_target_absent();
        if !is_absent && !self.polls.is_multiple_of(Tuning::POLLS_PER_CLOCK_READING) {
            return None;
        }
        let now = (self.target.clock)();
        Some(now - *self.waiting_since.get_or_insert(now))
            .filter(|&waited| is_absent || waited > self.target.patience_ns)
    }

    /// Takes the oldest slot over, wakes the ring thread, or goes on waiting. `window` is the slot's window, if the
    /// origin may take the slot over.
    #[cold]
    pub fn act(&mut self, writer: &Writer, window: Option<u32>, waited: u64) -> Attempt {
        if !writer.is_oldest_unread() {
            return Attempt::Left;
        }
        self.target.doorbell.ring();
        let window = window.filter(|_| self.target.memory.is_some());
        let is_absent = self.absent_at.is_some();
        let cost =
            window.map_or(u64::MAX, |_| *self.cost.get_or_insert_with(|| cost_of_batch(writer.oldest_records())));
        let waited = waited.saturating_sub(self.target.patience_ns);
        let is_woken = cost > Tuning::WAKE_NS && (is_absent || waited > 2 * Tuning::WAKE_NS) && (self.target.wake)();
        if is_woken && !is_absent {
            self.absent_at = Some(self.heartbeat());
        }
        match window {
            Some(window) if is_absent && !is_woken || waited / 2 >= cost => self.attempt(writer, window),
            _ => Attempt::Left,
        }
    }

    /// Applies the oldest slot, which is for `window`, by cross-memory attach.
    fn attempt(&mut self, writer: &Writer, window: u32) -> Attempt {
        let (Some(reach), Some(memory)) = (self.windows.get(&window), &self.target.memory) else {
            return Attempt::Left;
        };
        let beat = self.heartbeat();
        let mut outcome = Outcome::default();
        if writer.apply_oldest(&Reached(reach, &**memory), &mut outcome) {
            self.absent_at = Some(beat);
            self.is_unreliable = true;
            Attempt::Applied
        } else if outcome.stop.is_some() {
            self.absent_at = None;
            Attempt::Refused
        } else {
            Attempt::Left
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

    fn notify(&self, counter: u32) -> bool {
        self.0.counters.as_ref().is_some_and(|counters| counters.add(counter))
    }
}
