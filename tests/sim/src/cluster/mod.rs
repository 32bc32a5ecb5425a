//! The simulated cluster: everything that `osc_proto::platform` asks for, on one thread and in virtual time.

mod machine;
mod network;
mod nic;
mod platform;
mod process;
mod scheduler;

pub use machine::{Flavor, Machine, Route, Timing, Transport, WindowSpec};
pub use process::Process;
pub use scheduler::{now, pause};

use crate::memory::Memory;
use fastrand::Rng;
use osc_proto::sync::State;
use parking_lot::Mutex;
use scheduler::Scheduler;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// The length of a step under [`Timing::Lockstep`].
pub const STEP_NS: u64 = 1000;
const MOST_SKIPPED_POLLS: u64 = 3;
const LONGEST_TURN_NS: u64 = 1_000_000;

/// One rank's side of one window. All origins share these descriptors.
pub struct Site {
    pub memory: Memory,
    state: Memory,
    logs: RefCell<Vec<Memory>>,
    is_freed: Cell<bool>,
}

pub struct Cluster {
    pub machine: Machine,
    pub specs: Vec<WindowSpec>,
    pub messages: Cell<u64>,
    pub connections: Cell<u64>,
    /// By window, then by rank.
    sites: Vec<Vec<Site>>,
    processes: Vec<Process>,
    scheduler: Scheduler,
    rng: RefCell<Rng>,
    has_started: Cell<bool>,
}

thread_local!(static CLUSTER: RefCell<Option<Rc<Cluster>>> = const { RefCell::new(None) });

/// The protocol's traits demand `Send`, so what implements them holds numbers and finds the rest here.
pub fn cluster() -> Rc<Cluster> {
    CLUSTER.with_borrow(|cluster| cluster.clone().expect("a simulation is running"))
}

/// Builds a cluster with its windows, and hands it to `drive`, which must free them all.
pub fn simulate<T>(machine: Machine, specs: Vec<WindowSpec>, seed: u64, drive: impl FnOnce(&Cluster) -> T) -> T {
    // The protocol counts calls between polls in a static, which a second simulation would disturb.
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock();
    let ranks = machine.ranks();
    let cluster = Rc::new(Cluster {
        sites: specs.iter().map(|spec| (0..ranks).map(|_| Site::new(spec.bytes, ranks)).collect()).collect(),
        processes: (0..ranks).map(Process::new).collect(),
        scheduler: Scheduler::new(ranks),
        rng: RefCell::new(Rng::with_seed(seed)),
        has_started: Cell::new(false),
        messages: Cell::new(0),
        connections: Cell::new(0),
        machine,
        specs,
    });
    CLUSTER.set(Some(cluster.clone()));
    cluster.processes.iter().for_each(|process| process.create_windows(&cluster));
    // Runs down what an earlier simulation has left of that count.
    for window in 0..cluster.specs.len() {
        (0..MOST_SKIPPED_POLLS).for_each(|_| cluster.process(0).window(window).tick());
    }
    cluster.has_started.set(true);
    let outcome = drive(&cluster);
    cluster.processes.iter().for_each(Process::exit);
    for site in cluster.sites.iter().flatten() {
        assert!(site.memory.is_poisoned() && site.state.is_poisoned(), "a window was written after it was freed");
    }
    CLUSTER.set(None);
    outcome
}

impl Site {
    fn new(bytes: usize, ranks: u32) -> Self {
        let state = Memory::zeroed(8 * State::words_for(ranks as usize));
        Self { memory: Memory::zeroed(bytes), state, logs: RefCell::default(), is_freed: Cell::new(false) }
    }

    pub fn state_bytes(&self) -> usize {
        self.state.len()
    }

    fn free(&self) {
        self.is_freed.set(true);
        self.memory.poison();
        self.state.poison();
        self.logs.borrow().iter().for_each(Memory::poison);
    }
}

impl Cluster {
    pub fn site(&self, window: usize, rank: u32) -> &Site {
        &self.sites[window][rank as usize]
    }

    pub fn process(&self, rank: u32) -> &Process {
        &self.processes[rank as usize]
    }

    pub fn chance(&self, percent: u8) -> bool {
        percent != 0 && self.below(100) < percent.into()
    }

    pub fn below(&self, bound: u64) -> u64 {
        self.rng.borrow_mut().u64(..bound)
    }

    /// The time that one message or native operation takes.
    fn latency(&self) -> u64 {
        match self.machine.timing {
            Timing::Lockstep => STEP_NS - 1,
            Timing::Random { latency, .. } => self.delay(latency),
        }
    }

    /// The time until a rank runs again. It grows with `idle_turns`, so that long waits cost few events.
    pub fn turn(&self, idle_turns: u64) -> u64 {
        match self.machine.timing {
            Timing::Lockstep => STEP_NS << idle_turns.saturating_sub(16).min(12),
            Timing::Random { turn, .. } => {
                self.delay(turn) + self.below((turn << (idle_turns / 3).min(12)).min(LONGEST_TURN_NS))
            }
        }
    }

    fn delay(&self, usual: u64) -> u64 {
        1 + self.below(if self.chance(3) { 40 * usual } else { usual })
    }
}
