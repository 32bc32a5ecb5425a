//! One rank's view of the job: its windows, its open operations, and the history of its memory.

mod epochs;
mod memory;
mod operations;
mod rounds;
#[cfg(test)]
mod tests;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::access::Source;
use crate::batch::Batch;
use crate::finding::{Finding, Findings, Limit};
use crate::history::History;
use crate::intervals::{ByKind, Intervals};
use crate::threads::Threads;
pub use epochs::Lock;
use memory::Region;
pub use memory::{Reservation, Touch};
pub use operations::{Buffer, Completed, Issued, Level, Operation, OperationId, Targets};
pub use window::Member;
use window::Window;

/// All that one rank knows. Windows are named by a number that their ranks share, and ranks by their number in the job,
/// except for *targets*, which are numbers in a window.
pub struct Tracker {
    rank: u32,
    /// The clocks of this rank's threads.
    pub threads: Threads,
    windows: FxHashMap<u64, Window>,
    /// The ranks that have shared a window with this one.
    partners: BTreeSet<u32>,
    /// The window memory that this rank can load from, tagged with its window.
    regions: Intervals<Region>,
    /// The buffers of calls that are not complete, tagged with a serial number.
    open_buffers: ByKind<Arc<Source>>,
    /// Accesses to this rank's windows.
    exposed: History,
    /// Accesses to its other memory, which only its own threads can race on.
    private: History,
    round: Option<rounds::Round>,
    outgoing: BTreeMap<u32, Batch>,
    outgoing_blocks: usize,
    /// The words that this rank has polled lately, by owner and address.
    polled: FxHashSet<(u32, u64)>,
    /// Counts operations, uses of window memory and hand-overs of the clock. It shows what else a lock epoch has done.
    deeds: u64,
    operations: u64,
    /// How many of them are not complete at the origin.
    unfinished: usize,
    findings: Findings,
}

impl Tracker {
    /// `threads` is the number of lanes for threads, which is the same on all ranks.
    pub fn new(rank: u32, ranks: u32, threads: u32) -> Self {
        Self {
            rank,
            threads: Threads::new(rank, ranks, threads),
            windows: FxHashMap::default(),
            partners: BTreeSet::new(),
            regions: Intervals::default(),
            open_buffers: ByKind::default(),
            exposed: History::default(),
            private: History::default(),
            round: None,
            outgoing: BTreeMap::new(),
            outgoing_blocks: 0,
            polled: FxHashSet::default(),
            deeds: 0,
            operations: 0,
            unfinished: 0,
            findings: Findings::default(),
        }
    }

    /// Notes something that cannot be checked.
    pub fn admit(&mut self, limit: Limit) {
        self.findings.admit(limit);
    }

    /// Whether there is something to tell the user, or much to send.
    pub fn is_urgent(&self) -> bool {
        !self.findings.new.is_empty() || !self.findings.new_limits.is_empty() || self.has_much_to_send()
    }

    /// What there is to tell the user. Nothing is returned twice.
    pub fn take_news(&mut self) -> (Vec<Finding>, Vec<Limit>) {
        (std::mem::take(&mut self.findings.new), std::mem::take(&mut self.findings.new_limits))
    }

    /// Whether a local flush has any operation to complete.
    pub fn has_unfinished(&self) -> bool {
        self.unfinished > 0
    }

    /// How many operations this rank has made.
    pub fn operations(&self) -> u64 {
        self.operations
    }
}
