//! The clocks of a rank's threads, and of what they synchronise by.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::clock::{Clock, Moment, Stamp};

/// Mutexes, barriers and atomic variables share this many clocks, by a hash. Sharing can only hide a race.
const MOST_MEETING_POINTS: u64 = 1 << 12;

/// One of a rank's lanes. Threads that share one count as a single thread.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Thread(usize);

struct Lane {
    now: Moment,
    users: usize,
}

/// The lanes of one rank.
pub struct Threads {
    lanes: Vec<Lane>,
    notifications: Stamp,
    meeting_points: FxHashMap<u64, Clock>,
    /// How many threads and teams have been started and not joined.
    unjoined: usize,
}

impl Threads {
    /// Every rank has lanes for `threads` threads. The first is that of the thread that starts MPI.
    pub(crate) fn new(rank: u32, ranks: u32, threads: u32) -> Self {
        let heard = Arc::new(Clock::zero((ranks * (threads + 1)) as usize));
        let stamp = |index| Stamp { lane: rank * (threads + 1) + index, time: 0 };
        let lane = |index| Lane { now: Moment { heard: heard.clone(), own: stamp(index) }, users: (index == 0).into() };
        let lanes = (0..threads).map(lane).collect();
        Self { lanes, notifications: stamp(threads), meeting_points: FxHashMap::default(), unjoined: 0 }
    }

    /// Gives a new thread a lane, and tells whether it has that to itself.
    pub fn enter(&mut self) -> (Thread, bool) {
        let lanes = self.lanes.iter_mut().enumerate();
        let (index, lane) = lanes.min_by_key(|(_, lane)| (lane.users, lane.now.own.time)).expect("a rank has a lane");
        lane.users += 1;
        (Thread(index), lane.users == 1)
    }

    /// A thread has ended.
    pub fn leave(&mut self, thread: Thread) {
        self.lanes[thread.0].users -= 1;
    }

    /// A thread or a team of threads begins to run beside its parent.
    pub fn fork(&mut self) {
        self.unjoined += 1;
    }

    /// Its parent has waited for its end.
    pub fn join(&mut self) {
        self.unjoined = self.unjoined.saturating_sub(1);
    }

    /// Whether two threads may be running.
    pub fn are_several(&self) -> bool {
        self.unjoined > 0
    }

    /// What a thread knows now.
    pub fn clock(&self, thread: Thread) -> Clock {
        self.now(thread).clock()
    }

    /// Puts the thread after all that `clock` knows.
    pub fn learn(&mut self, thread: Thread, clock: &Clock) {
        self.now_mut(thread).learn(clock);
    }

    /// Puts a thread of unknown origin after all that the others have done.
    pub fn learn_everything(&mut self, thread: Thread) {
        for other in (0..self.lanes.len()).map(Thread) {
            self.learn(thread, &self.clock(other));
        }
    }

    /// Leaves the thread's clock at a meeting point, such as a mutex.
    pub fn release(&mut self, thread: Thread, point: u64) {
        let clock = self.clock(thread);
        self.meeting_points.entry(point % MOST_MEETING_POINTS).and_modify(|left| left.join(&clock)).or_insert(clock);
    }

    /// Puts the thread after all releases at a meeting point.
    pub fn acquire(&mut self, thread: Thread, point: u64) {
        if let Some(clock) = self.meeting_points.get(&(point % MOST_MEETING_POINTS)) {
            self.lanes[thread.0].now.learn(clock);
        }
    }

    pub(crate) fn now(&self, thread: Thread) -> &Moment {
        &self.lanes[thread.0].now
    }

    pub(crate) fn now_mut(&mut self, thread: Thread) -> &mut Moment {
        &mut self.lanes[thread.0].now
    }

    /// The end of the operations that a notification follows. Its target learns of it before its origin does.
    pub(crate) fn next_notification(&mut self) -> Stamp {
        self.notifications.time += 1;
        self.notifications
    }

    /// What every thread knows that may still start an access. A resting thread of a team wakes with its parent's
    /// clock.
    pub(crate) fn floor(&self, caller: Thread) -> Clock {
        let mut floor = self.clock(caller);
        for lane in self.lanes.iter().filter(|lane| lane.users > 0 && self.are_several()) {
            lane.now.lower(&mut floor);
        }
        floor
    }
}
