//! The order that window locks, and post, start, complete and wait give.
//!
//! A lock does not order its epochs by itself: the next run may grant it the other way round. Accesses under one lock
//! exclude each other. Beyond that, an epoch comes after another only if it can read what that has written, or if that
//! has done more than use its target, so that the program may rely on the lock as a gate.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::Tracker;
use super::operations::Targets;
use crate::access::Guard;
use crate::batch::Batch;
use crate::clock::{Clock, Stamp};
use crate::slot::{Slot, Subject};
use crate::threads::Thread;

/// How a target is locked.
#[derive(Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub enum Lock {
    Exclusive,
    Shared,
    /// With `MPI_MODE_NOCHECK`, which keeps nobody out.
    Unchecked,
}

/// What a lock epoch has done to one target.
#[derive(Default)]
struct Use {
    has_written: bool,
    has_read: bool,
    /// Whether it has learned of earlier epochs since the lock was granted, and whether it had read by then.
    has_learned: Option<bool>,
}

struct Held {
    lock: Lock,
    /// The rank's deeds before the epoch, plus the epoch's operations.
    expected_deeds: u64,
}

#[derive(Default)]
pub struct Locks {
    /// By target. `None` stands for `MPI_Win_lock_all`.
    held: BTreeMap<Option<u32>, Held>,
    uses: BTreeMap<u32, Use>,
}

/// The slots of the epochs that an epoch has had to wait for.
fn earlier_epochs(lock: Lock, reads: bool, window: u64, rank: u32) -> SmallVec<[Slot; 4]> {
    let excluded: &[bool] = match lock {
        Lock::Exclusive => &[true, false],
        Lock::Shared => &[true],
        Lock::Unchecked => &[],
    };
    let subjects = excluded.iter().flat_map(|&are_exclusive| {
        [Some(Subject::GatingEpochs { are_exclusive }), reads.then_some(Subject::WritingEpochs { are_exclusive })]
    });
    subjects.flatten().map(|subject| subject.slot(window, rank)).collect()
}

impl Locks {
    fn lock_of(&self, target: u32) -> Option<Lock> {
        self.held.get(&None).or_else(|| self.held.get(&Some(target))).map(|held| held.lock)
    }

    pub fn covers(&self, target: u32) -> bool {
        self.lock_of(target).is_some()
    }

    pub fn guard(&self, window: u64, target: u32) -> Option<Guard> {
        let lock = self.lock_of(target).filter(|&lock| lock != Lock::Unchecked)?;
        Some(Guard { window, is_exclusive: lock == Lock::Exclusive })
    }

    pub fn note_operation(&mut self, target: u32, writes: bool, reads: bool) {
        let key = Some(target).filter(|_| !self.held.contains_key(&None));
        let Some(held) = self.held.get_mut(&key) else { return };
        held.expected_deeds += 1;
        if held.lock != Lock::Unchecked {
            let used = self.uses.entry(target).or_default();
            used.has_written |= writes;
            used.has_read |= reads;
        }
    }

    /// The slots to learn once an operation is complete, which shows that the lock has been granted.
    pub fn take_news(&mut self, window: u64, target: u32, rank: u32) -> SmallVec<[Slot; 4]> {
        match (self.lock_of(target), self.uses.get_mut(&target)) {
            (Some(lock), Some(used)) if used.has_learned != Some(used.has_read) => {
                used.has_learned = Some(used.has_read);
                earlier_epochs(lock, used.has_read, window, rank)
            }
            _ => SmallVec::new(),
        }
    }
}

impl Tracker {
    /// The clock of a thread, for another rank.
    pub fn hand_over(&mut self, thread: Thread) -> Clock {
        self.deeds += 1;
        self.threads.clock(thread)
    }

    /// A target, or every target, has been locked. Returns the slots whose clocks the thread is to learn.
    pub fn lock(&mut self, thread: Thread, id: u64, target: Option<u32>, lock: Lock) -> Vec<Slot> {
        let Some(window) = self.windows.get_mut(&id) else { return Vec::new() };
        window.completions.iter().for_each(|&stamp| self.threads.now_mut(thread).learn_stamp(stamp));
        window.locks.held.insert(target, Held { lock, expected_deeds: self.deeds });
        let at_once = match target {
            None if window.is_shared => 0..=window.members.len() as u32 - 1,
            _ => Targets::One(target.unwrap_or(window.own)).ranks(),
        };
        let mut slots = Vec::new();
        for target in at_once.filter(|_| lock != Lock::Unchecked) {
            // Loads and stores may be unseen, so an epoch that allows them counts as reading and writing.
            let is_direct = target == window.own || window.is_shared;
            window.locks.uses.insert(target, Use { has_written: is_direct, has_read: is_direct, has_learned: None });
            slots.extend(earlier_epochs(lock, is_direct, id, window.members[target as usize].rank));
        }
        slots
    }

    /// Whether this rank holds that lock.
    pub fn holds(&self, id: u64, target: Option<u32>) -> bool {
        self.windows.get(&id).is_some_and(|window| window.locks.held.contains_key(&target))
    }

    /// Comes after the epoch's completion, and before the unlock. Returns the slots to leave the thread's clock in.
    pub fn unlock(&mut self, id: u64, target: Option<u32>) -> Vec<Slot> {
        let mut slots = Vec::new();
        let Some(window) = self.windows.get_mut(&id) else { return slots };
        let Some(held) = window.locks.held.remove(&target) else { return slots };
        let are_exclusive = held.lock == Lock::Exclusive;
        let uses = match target {
            Some(target) => window.locks.uses.remove_entry(&target).into_iter().collect(),
            None => std::mem::take(&mut window.locks.uses),
        };
        for (target, used) in uses {
            let subject = match self.deeds == held.expected_deeds {
                true => used.has_written.then_some(Subject::WritingEpochs { are_exclusive }),
                false => Some(Subject::GatingEpochs { are_exclusive }),
            };
            slots.extend(subject.map(|subject| subject.slot(id, window.members[target as usize].rank)));
        }
        slots
    }

    /// The slots that `MPI_Win_sync` learns: that of the rank's own flags, and in a shared window one that it also
    /// raises.
    pub fn sync_slots(&self, id: u64) -> Option<(Slot, Option<Slot>)> {
        let window = self.windows.get(&id)?;
        let shared = window.is_shared.then(|| Subject::SharedMemory.slot(id, window.members[0].rank));
        Some((Subject::AnyFlag.slot(id, self.rank), shared))
    }

    /// The window has been posted. Returns the clock for its origins.
    pub fn post(&mut self, thread: Thread, id: u64) -> Clock {
        if let Some(window) = self.windows.get_mut(&id) {
            window.posted = Some(self.threads.now(thread).clone());
        }
        self.hand_over(thread)
    }

    /// An access epoch has been started.
    pub fn start(&mut self, id: u64) {
        if let Some(window) = self.windows.get_mut(&id) {
            window.is_started = true;
        }
    }

    /// Ends that epoch at its targets, given the clock of each target's post. Returns for each the writes, which only
    /// its wait will end.
    pub fn complete_start(&mut self, thread: Thread, id: u64, posts: &[(u32, Clock)]) -> Vec<Batch> {
        let mut batches = Vec::new();
        for (target, post) in posts {
            let Some(window) = self.windows.get_mut(&id) else { break };
            let owner = window.members[*target as usize].rank;
            let accesses = Targets::One(*target).take(&mut window.at_target, |_| true);
            let end = self.threads.now_mut(thread).tick();
            let mut writes = Batch::default();
            for (_, mut access) in accesses {
                access.start.learn(post);
                match access.kind.writes() {
                    true => writes.push(access.ending(Stamp::default())),
                    false => self.deliver(owner, access.ending(end)),
                }
            }
            batches.push(writes);
        }

        posts.iter().for_each(|(_, post)| self.threads.learn(thread, post));
        if let Some(window) = self.windows.get_mut(&id) {
            window.is_started = false;
        }
        batches
    }

    /// The wait for the origins is over, and each has sent its clock and its writes.
    pub fn wait(&mut self, thread: Thread, id: u64, completes: Vec<(Clock, Batch)>) {
        let end = self.threads.now_mut(thread).tick();
        for (clock, writes) in completes {
            self.threads.learn(thread, &clock);
            for mut access in writes.into_accesses() {
                access.end = end;
                self.deliver(self.rank, access);
            }
        }
        if let Some(window) = self.windows.get_mut(&id) {
            window.posted = None;
        }
    }
}
