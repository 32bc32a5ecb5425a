//! What the model knows: of all ranks together, and of each on its way through its script.

use crate::cluster::Cluster;
use crate::memory::Memory;
use crate::program::Map;
use osc_proto::epoch::Completion;
use osc_proto::sync::LockKind;
use osc_proto::window::Window;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::rc::Rc;

/// A bad access that its own call has not refused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Debt {
    Owed,
    Reported,
}

/// The truth about one target.
#[derive(Default)]
pub(super) struct Contested {
    /// How many counters each increment has covered.
    pub(super) increments: RefCell<Vec<usize>>,
    /// Each counter and value that an increment has fetched.
    pub(super) tickets: RefCell<BTreeSet<(usize, u64)>>,
    /// What every word of the record holds once its last writer has unlocked.
    pub(super) version: Cell<u64>,
    pub(super) readers: Cell<u32>,
    pub(super) has_writer: Cell<bool>,
    pub(super) grants: Cell<u64>,
}

/// What the result of an operation must be.
pub(super) enum Expected {
    Bytes(Vec<u8>),
    /// Values of the counters that no other increment has seen.
    Tickets,
    /// As `Tickets`, if the first counter had this value.
    TicketIf(u64),
    /// A whole version of the record, and none older than this.
    Record(u64),
}

pub(super) struct InFlight {
    pub window: usize,
    pub target: u32,
    pub(super) source: Memory,
    pub(super) result: Memory,
    pub(super) expected: Expected,
    pub(super) step: usize,
    /// Some if there is a request; that holds None if it was complete from the start.
    pub(super) request: Option<Option<Completion>>,
}

/// What is known of all ranks together.
pub(super) struct Model {
    pub(super) maps: Vec<Map>,
    /// By window, then by target.
    pub(super) contested: Vec<Vec<Contested>>,
    pub(super) reliefs: Vec<Cell<u32>>,
    pub(super) barrier_arrivals: Cell<u32>,
    /// The poisoned buffers of operations that are complete at their origin.
    pub(super) released: RefCell<Vec<Memory>>,
}

/// One rank on its way through its script.
pub(super) struct Rank<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) model: &'a Model,
    pub(super) rank: u32,
    /// The number of the current step, and its window.
    pub(super) step: usize,
    pub(super) window: usize,
    pub(super) barriers: u32,
    pub(super) in_flight: Vec<InFlight>,
    /// By window and target, as is `held`.
    pub(super) debts: BTreeMap<(usize, u32), Debt>,
    /// The locks that are known to be granted.
    pub(super) held: BTreeMap<(usize, u32), LockKind>,
}

impl<'a> Rank<'a> {
    pub(super) fn serve_until(&self, is_over: impl FnMut() -> bool) {
        self.cluster.process(self.rank).serve_until(self.cluster, is_over);
    }

    pub(super) fn window(&self) -> Rc<Window> {
        self.cluster.process(self.rank).window(self.window)
    }

    pub(super) fn memory(&self, rank: u32) -> &Memory {
        &self.cluster.site(self.window, rank).memory
    }

    pub(super) fn compare(&self, found: &[u8], expected: &[u8], what: impl Display) {
        if found != expected {
            let at = found.iter().zip(expected).position(|(found, expected)| found != expected).unwrap_or(0);
            self.fail(format_args!("wrong value: {what} differs at byte {at}"));
        }
    }

    pub(super) fn demand(&self, holds: bool, complaint: impl Display) {
        if !holds {
            self.fail(complaint);
        }
    }

    pub(super) fn fail(&self, complaint: impl Display) -> ! {
        panic!("{complaint} (rank {}, step {})", self.rank, self.step)
    }
}
