//! Vector clocks.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A time on one lane.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Stamp {
    pub lane: u32,
    pub time: u64,
}

/// For each lane of the job, the latest time that is known to have passed.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Clock(pub Vec<u64>);

impl Clock {
    /// A clock of so many lanes that knows nothing.
    pub fn zero(lanes: usize) -> Self {
        Self(vec![0; lanes])
    }

    /// Adds what `other` knows.
    pub fn join(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own = (*own).max(*other));
    }

    /// Keeps only what `other` knows too.
    pub fn meet(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own = (*own).min(*other));
    }

    /// A number that is larger for a clock that knows more.
    pub fn weight(&self) -> u64 {
        self.0.iter().sum()
    }

    pub(crate) fn knows(&self, stamp: Stamp) -> bool {
        self.0[stamp.lane as usize] >= stamp.time
    }

    pub(crate) fn raise(&mut self, stamp: Stamp) {
        let time = &mut self.0[stamp.lane as usize];
        *time = stamp.time.max(*time);
    }
}

/// The clock of one thread at one time. Copies share what they have heard from other lanes, so they are cheap.
#[derive(Clone, Debug)]
pub struct Moment {
    pub(crate) heard: Arc<Clock>,
    pub(crate) own: Stamp,
}

impl Moment {
    pub(crate) fn knows(&self, stamp: Stamp) -> bool {
        if stamp.lane == self.own.lane { self.own.time >= stamp.time } else { self.heard.knows(stamp) }
    }

    /// As a clock that can be handed on.
    pub fn clock(&self) -> Clock {
        let mut clock = Clock::clone(&self.heard);
        clock.raise(self.own);
        clock
    }

    /// Leaves in `floor` only what this moment knows too.
    pub(crate) fn lower(&self, floor: &mut Clock) {
        let own = floor.0[self.own.lane as usize].min(self.own.time);
        floor.meet(&self.heard);
        floor.raise(Stamp { time: own, ..self.own });
    }

    pub(crate) fn tick(&mut self) -> Stamp {
        self.own.time += 1;
        self.own
    }

    pub(crate) fn learn(&mut self, clock: &Clock) {
        if !(0..).zip(&clock.0).all(|(lane, &time)| self.knows(Stamp { lane, time })) {
            Arc::make_mut(&mut self.heard).join(clock);
        }
    }

    pub(crate) fn learn_stamp(&mut self, stamp: Stamp) {
        if !self.knows(stamp) {
            Arc::make_mut(&mut self.heard).raise(stamp);
        }
    }
}
