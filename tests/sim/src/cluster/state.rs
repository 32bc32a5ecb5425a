//! Everything that a running cluster consists of, and its random delays.

use super::device::Queues;
use super::machine::{Machine, Timing, WindowSpec};
use super::pcie::Posted;
use super::scheduler::Scheduler;
use crate::memory::Memory;
use fastrand::Rng;
use osc_proto::Contact;
use osc_proto::channel::{Inbox, RingSender};
use osc_proto::epoch::PendingLocks;
use osc_proto::policy::{Domain, Flavor, PartFlags, Plan};
use osc_proto::sync::{Exclusion, State, Topology};
use osc_proto::transport::Cause;
use osc_proto::window::Window;
use osc_proto::worklist::Worklist;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

/// The length of a step under [`Timing::Lockstep`].
pub const STEP_NS: u64 = 1000;
pub(super) const MOST_SKIPPED_POLLS: u64 = 3;
pub(super) const LONGEST_TURN_NS: u64 = 1_000_000;

/// One rank's side of one window. All origins share these descriptors.
pub struct Site {
    pub memory: Memory,
    pub state: Memory,
    pub exclusion: Exclusion,
    pub(super) logs: RefCell<Vec<Memory>>,
    pub(super) counters: RefCell<Vec<Memory>>,
    pub(super) is_freed: Cell<bool>,
}

pub(super) enum Body {
    Copied(Vec<u8>),
    /// Read late, so that early reuse shows.
    Lent(*const [u8]),
}

pub(super) struct Message {
    pub to: u32,
    pub header: Vec<u8>,
    pub(super) body: Body,
}

#[derive(Clone)]
pub(super) struct Registered {
    pub(super) window: Rc<Window>,
    pub(super) inbox: Arc<Inbox>,
}

pub struct Process {
    pub(super) rank: u32,
    pub(super) worklist: Arc<Worklist>,
    pub(super) pending_locks: Arc<PendingLocks>,
    pub(super) windows: RefCell<Vec<Option<Registered>>>,
    pub(super) arrived: RefCell<VecDeque<Message>>,
    pub(super) held_back: RefCell<VecDeque<Message>>,
    pub(super) outgoing_rings: RefCell<BTreeMap<u32, Arc<RingSender>>>,
    pub(super) incoming_rings: RefCell<Vec<Memory>>,
    pub(super) contacts: RefCell<BTreeMap<u32, Arc<Contact>>>,
    pub(super) heartbeat: Memory,
    /// The messages that it has received.
    pub handled: Cell<u64>,
    pub(super) thread_is_due: Cell<bool>,
    pub(super) ring_thread_is_due: Cell<bool>,
    pub(super) serves_rings: Cell<bool>,
    pub(super) queues: Queues,
    /// The windows whose helper for streams is awake.
    pub(super) stream_helpers: RefCell<BTreeSet<usize>>,
    pub(super) nic_is_busy: Cell<bool>,
    pub(super) posted: Posted,
    pub(super) waits_for: Cell<Option<(Cause, Option<u32>)>>,
}

pub struct Cluster {
    pub machine: Machine,
    pub specs: Vec<WindowSpec>,
    /// The messages that each rank has sent.
    pub sent: Vec<Cell<u64>>,
    pub connections: Cell<u64>,
    pub(super) topology: Arc<Topology>,
    /// By window, then by rank.
    pub(super) sites: Vec<Vec<Site>>,
    pub(super) processes: Vec<Process>,
    pub(super) scheduler: Scheduler,
    pub(super) rng: RefCell<Rng>,
    /// Whether each registration of an attached region still exists.
    pub(super) pins: RefCell<Vec<bool>>,
    pub(super) has_started: Cell<bool>,
}

thread_local!(pub(super) static CLUSTER: RefCell<Option<Rc<Cluster>>> = const { RefCell::new(None) });

/// The protocol's traits demand `Send`, so what implements them holds numbers and finds the rest here.
pub fn cluster() -> Rc<Cluster> {
    CLUSTER.with_borrow(|cluster| cluster.clone().expect("a simulation is running"))
}

impl Site {
    pub(super) fn new(machine: &Machine, spec: WindowSpec, plan: &Plan) -> Self {
        let words = if plan.domain == Domain::Mixed { State::words_with_peers } else { State::words_for };
        let (words, size) = (words(machine.ranks() as usize), spec.bytes as u64);
        let is_mapped = spec.flavor == Flavor::Allocate && machine.shared_memory;
        let flags = if is_mapped { plan.choose_exclusion(size, spec.single_intrinsic) } else { PartFlags::empty() };
        let exclusion = flags.exclusion(size, words);
        let state = Memory::zeroed(8 * words.max(exclusion.stripe_words().end));
        let (logs, counters) = Default::default();
        Self {
            memory: Memory::zeroed(spec.bytes).on_device(spec.is_on_device),
            state,
            exclusion,
            logs,
            counters,
            is_freed: Cell::new(false),
        }
    }

    pub fn state(&self) -> State {
        State::new(self.state.words()).with_exclusion(self.exclusion)
    }

    pub fn state_bytes(&self) -> usize {
        self.state.len()
    }

    pub(super) fn free(&self) {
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

    pub fn messages(&self) -> u64 {
        self.sent.iter().map(Cell::get).sum()
    }

    pub fn chance(&self, percent: u8) -> bool {
        percent != 0 && self.below(100) < percent.into()
    }

    pub fn below(&self, bound: u64) -> u64 {
        self.rng.borrow_mut().u64(..bound)
    }

    /// The time that one message or native operation takes.
    pub(super) fn latency(&self) -> u64 {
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

    pub(super) fn delay(&self, usual: u64) -> u64 {
        1 + self.below(if self.chance(3) { 40 * usual } else { usual })
    }
}
