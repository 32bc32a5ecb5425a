//! Making and freeing windows.

use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};

use osc_race::{Clock, Level, Limit, Member, Targets};
use rustc_hash::FxHashMap;

use super::{Call, lock};
use crate::communicator::unique_number;
use crate::mail::Channel;
use crate::mpi::{Comm, Win};
use crate::pages;

static WINDOWS: LazyLock<Mutex<FxHashMap<Win, Arc<Window>>>> = LazyLock::new(Mutex::default);

pub struct Window {
    pub(super) id: u64,
    pub(super) members: Vec<Member>,
    own: usize,
    pub(super) is_shared: bool,
    /// Whether results are there when their calls return.
    pub(super) is_synchronous: bool,
    pub(super) has_stream_calls: AtomicBool,
    pub(super) counter_generation: AtomicU64,
    /// The targets of its access epoch, each with the clock of its post once that has been awaited.
    pub(super) started: Mutex<Vec<(u32, Option<Clock>)>>,
    /// The origins of its exposure epoch.
    pub(super) posted: Mutex<Vec<u32>>,
}

impl Window {
    pub(super) fn rank_of(&self, target: u32) -> u32 {
        self.members[target as usize].rank
    }

    /// `None` for `MPI_PROC_NULL`, and for a rank that MPI will refuse.
    pub(super) fn target(&self, rank: c_int) -> Option<u32> {
        u32::try_from(rank).ok().filter(|&target| (target as usize) < self.members.len())
    }
}

impl Call {
    pub(super) fn window(&self, win: Win) -> Option<Arc<Window>> {
        lock(&WINDOWS).get(&win).cloned()
    }

    /// A window has been made over `part`. Collective.
    pub fn open_window(&self, win: Win, comm: Comm, part: Range<u64>, unit: u64, is_shared: bool) {
        let Some(communicator) = self.communicator(comm) else { return };
        let parts = comm.gather([part.start, unit, unique_number(self.checker.rank)]);
        let members =
            communicator.peers.iter().zip(&parts).map(|(&rank, &[base, unit, _])| Member { rank, base, unit });
        let (id, own) = (parts[0][2], comm.rank());
        let window = Window {
            id,
            members: members.collect(),
            own: own as usize,
            is_shared,
            is_synchronous: win.has_hint(c"osc_ucx_synchronous"),
            has_stream_calls: false.into(),
            counter_generation: 0.into(),
            started: Mutex::default(),
            posted: Mutex::default(),
        };
        let label = format!("the window made at {}", self.site().short());
        self.tracker().open_window(id, label, window.members.clone(), own, is_shared);
        self.add_memory(id, own, part);
        if is_shared && self.checker.follows_threads {
            self.tracker().admit(Limit::SharedWindow);
        }
        for target in (0..window.members.len() as u32).filter(|&target| is_shared && target != own) {
            self.add_memory(id, target, win.shared_part(target));
        }
        lock(&WINDOWS).insert(win, Arc::new(window));
    }

    fn add_memory(&self, id: u64, target: u32, range: Range<u64>) {
        pages::mark(&range);
        self.tracker().add_memory(id, target, range);
    }

    pub fn attach(&self, win: Win, region: Range<u64>) {
        self.window(win).inspect(|window| self.add_memory(window.id, window.own as u32, region));
    }

    pub fn detach(&self, win: Win, start: u64) {
        self.window(win).inspect(|window| self.tracker().remove_memory(window.id, start));
    }

    pub fn name_window(&self, win: Win, name: &str) {
        self.window(win).inspect(|window| self.tracker().label_window(window.id, format!("window {name:?}")));
    }

    /// A stream orders and completes this window's operations, unseen.
    pub fn note_stream_call(&self, win: Win) {
        self.window(win).inspect(|window| window.has_stream_calls.store(true, Relaxed));
        self.tracker().admit(Limit::Streams);
    }

    /// Comes before `free`, which frees the window if it succeeds. Collective.
    pub fn close_window(&self, win: Win, free: impl FnOnce() -> bool) {
        let Some(window) = lock(&WINDOWS).remove(&win) else {
            free();
            return;
        };
        self.complete(window.id, Targets::All, Level::Epoch);
        self.barrier(&window);
        if free() {
            self.tracker().close_window(window.id);
            self.checker.mailbox().counters.retain(|counter, _| counter.window != window.id);
        } else {
            lock(&WINDOWS).insert(win, window);
        }
    }

    /// Hands the clock of each rank of a window to all, in rounds of doubling distance. That needs no communicator.
    pub(super) fn barrier(&self, window: &Window) {
        self.checker.send_accesses();
        let (size, channel) = (window.members.len(), Channel::Barrier { window: window.id });
        for distance in (0..).map(|round| 1 << round).take_while(|&distance| distance < size) {
            self.send_clock(window.members[(window.own + distance) % size].rank, channel, self.hand_over());
            self.learn(&self.await_clock(window.members[(window.own + size - distance) % size].rank, channel).0);
        }
    }
}
