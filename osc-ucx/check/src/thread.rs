//! What the checker keeps for each thread of the program, and the order among those threads.

use std::cell::{Cell, OnceCell, RefCell};
use std::hash::Hash;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use call_site::Site;
use osc_race::{Blocks, Kind, Limit, Slot, Thread, Threads, Touch, hash_of};
use rustc_hash::FxHashSet;

use crate::checker::Checker;
use crate::log::Instruction;
use crate::own_log::{self, OwnLog};

/// Whether two threads may be running, for hooks that take no lock.
static ARE_SEVERAL: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    static STATE: State = const { State::new() };
}

/// While it lives, this thread is inside the checker or MPI, and what it does there is not the program's.
pub struct Inside(());

impl Inside {
    /// `None` if the thread is inside already.
    #[inline]
    pub fn enter() -> Option<Self> {
        (!IS_INSIDE.replace(true)).then(|| Self(()))
    }
}

impl Drop for Inside {
    #[inline]
    fn drop(&mut self) {
        IS_INSIDE.set(false);
    }
}

/// Where threads meet: the address of a mutex, the number of a team, and the like.
#[derive(Clone, Copy)]
pub struct Point(u64);

impl Point {
    pub fn of(name: impl Hash) -> Self {
        Self(hash_of(name))
    }
}

pub struct State {
    lane: Cell<Option<Thread>>,
    /// Where the thread's parent has left its clock, and where it will look for this one's.
    family: Cell<Option<[Point; 2]>>,
    log: OnceCell<OwnLog>,
    /// The flags' slot, if the thread's last call was `MPI_Win_sync`.
    synced: Cell<Option<Slot>>,
    /// The loads that have been followed by `MPI_Win_sync`.
    polls: RefCell<Option<FxHashSet<Instruction>>>,
}

impl State {
    const fn new() -> Self {
        Self {
            lane: Cell::new(None),
            family: Cell::new(None),
            log: OnceCell::new(),
            synced: Cell::new(None),
            polls: RefCell::new(None),
        }
    }

    fn lane(&self, checker: &Checker) -> Thread {
        if let Some(lane) = self.lane.get().or((!checker.follows_threads).then(Thread::default)) {
            return lane;
        }
        let mut tracker = checker.tracker();
        let (lane, is_alone) = tracker.threads.enter();
        self.lane.set(Some(lane));
        match self.family.get() {
            Some([Point(birth), _]) => tracker.threads.acquire(lane, birth),
            None => {
                tracker.threads.learn_everything(lane);
                change_count(&mut tracker.threads, Threads::fork);
            }
        }
        if !is_alone {
            tracker.admit(Limit::SharedLanes);
        }
        lane
    }

    /// Hands the thread's loads and stores to the tracker. That must be done before its clock changes or is handed on.
    ///
    /// A load of one word is taken for polling if `MPI_Win_sync` follows it, or precedes it and has followed it before.
    fn settle(&self, checker: &Checker, sync_follows: bool) -> Thread {
        let lane = self.lane(checker);
        let mut synced = self.synced.take();
        let was_synced = synced.is_some();
        // A flag may have changed between MPI_Win_sync and the load that saw it.
        let mut sync_again = || {
            if let Some(clock) = synced.take().map(|slot| checker.board.read(&[slot])) {
                checker.tracker().threads.learn(lane, &clock);
            }
        };
        let ranges = self.log.get().map(|log| log.take(are_several())).unwrap_or_default();
        let mut touches = Vec::new();
        for ranges in ranges.chunk_by(|one, other| one.0 == other.0) {
            let instruction = ranges[0].0;
            let blocks: Blocks = ranges.iter().map(|(_, range)| range.clone()).collect();
            if !checker.tracker().watches(&blocks.span()) {
                continue;
            }
            let mut polls = self.polls.borrow_mut();
            let polls = polls.get_or_insert_default();
            let may_poll = !instruction.stores() && blocks.is_word();
            let is_poll = may_poll && (sync_follows || was_synced && polls.contains(&instruction));
            if is_poll && sync_follows {
                polls.insert(instruction);
            } else if is_poll {
                sync_again();
            }
            let (call, kind) = if instruction.stores() { ("a store", Kind::Store) } else { ("a load", Kind::Load) };
            touches.push(Touch { call, site: Site::returning_to(instruction.return_address()), kind, blocks, is_poll });
        }
        touches.sort_by_key(|touch| !touch.is_poll);
        touches.into_iter().for_each(|touch| checker.tracker().touch(lane, touch));
        sync_again();
        lane
    }
}

impl Drop for State {
    fn drop(&mut self) {
        let checker = Checker::running().filter(|checker| checker.follows_threads && self.is_of_program());
        let (Some(checker), Some(_inside)) = (checker, Inside::enter()) else { return };
        let lane = self.settle(checker, false);
        let threads = &mut checker.tracker().threads;
        threads.release(lane, self.family.get().map_or(UNKNOWN_END, |[_, end]| end).0);
        threads.leave(lane);
    }
}

/// Where a thread leaves its last clock if its start was not seen.
pub const UNKNOWN_END: Point = Point(0);

impl State {
    /// The threads of MPI and of other libraries wait for conditions too, which would only hide races.
    fn is_of_program(&self) -> bool {
        self.log.get().is_some() || self.family.get().is_some() || self.lane.get().is_some()
    }
}

fn change_count(threads: &mut Threads, change: fn(&mut Threads)) {
    change(threads);
    ARE_SEVERAL.store(threads.are_several(), Relaxed);
}

#[inline]
pub fn are_several() -> bool {
    ARE_SEVERAL.load(Relaxed)
}

/// Records a load or a store of the program.
#[inline(always)]
pub fn access(instruction: Instruction, start: u64, size: u64) {
    let end = start.wrapping_add(size);
    if !own_log::extend(instruction, start, end) {
        begin_range(instruction, start, end);
    }
}

/// `extern "C"` cannot unwind, so the fast path can end in a jump here, and needs no stack frame.
#[inline(never)]
extern "C" fn begin_range(instruction: Instruction, start: u64, end: u64) {
    if let Some(_inside) = Inside::enter() {
        _ = STATE.try_with(|state| state.log.get_or_init(OwnLog::new).begin(instruction, start..end));
    }
}

/// Begins an MPI call of this thread, and returns its lane.
pub fn settle(checker: &Checker, _: &Inside, sync_follows: bool) -> Thread {
    // An exit handler may call MPI after the thread's state is gone.
    STATE.try_with(|state| state.settle(checker, sync_follows)).unwrap_or_default()
}

/// What this thread has done to a block must be on record before that is forgotten, if another thread may get it next.
pub fn before_free(checker: &Checker, _: &Inside) {
    if are_several() {
        _ = STATE.try_with(|state| state.is_of_program().then(|| state.settle(checker, false)));
    }
}

/// This thread has started MPI, so it has the first lane.
pub fn claim_first_lane() {
    _ = STATE.try_with(|state| state.lane.set(Some(Thread::default())));
}

/// This thread has called `MPI_Win_sync`, which has learned that slot.
pub fn note_sync(slot: Slot) {
    _ = STATE.try_with(|state| state.synced.set(Some(slot)));
}

/// The start of this thread, or its first work in a team, comes after `birth`.
pub fn note_birth(birth: Point, end: Point) {
    _ = STATE.try_with(|state| state.family.set(state.family.get().or(Some([birth, end]))));
}

/// Runs `action` if this is a thread of the program, and the order among those is followed. Tells whether it did.
#[inline]
pub fn synchronise(action: impl FnOnce(&Checker, Thread)) -> bool {
    let Some(checker) = Checker::running().filter(|checker| checker.follows_threads) else { return false };
    let Some(_inside) = Inside::enter() else { return false };
    let run = |state: &State| state.is_of_program().then(|| action(checker, state.settle(checker, false))).is_some();
    STATE.try_with(run).unwrap_or(false)
}

pub fn release(point: Point) {
    synchronise(|checker, lane| checker.tracker().threads.release(lane, point.0));
}

pub fn acquire(point: Point) {
    synchronise(|checker, lane| checker.tracker().threads.acquire(lane, point.0));
}

/// A thread or a team is about to start after `birth`. Tells whether that is followed.
pub fn fork(birth: Point) -> bool {
    synchronise(|checker, lane| {
        let threads = &mut checker.tracker().threads;
        threads.release(lane, birth.0);
        change_count(threads, Threads::fork);
    })
}

/// It has ended, and has left its clock at these points.
pub fn join(ends: [Point; 2]) {
    synchronise(|checker, lane| {
        let threads = &mut checker.tracker().threads;
        ends.iter().for_each(|end| threads.acquire(lane, end.0));
        change_count(threads, Threads::join);
    });
}
