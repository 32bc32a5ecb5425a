//! What an origin that bypasses the target's CPU knows of the target's memory.

use super::origin::Origin;
use crate::memory::{Backing, Block, NativeMemory, ReadWords};
use crate::regions::{LogSource, RecentRegion, Replica};
use crate::sync::State;
use crate::transport::{Cause, NativePeer};
use crate::{Error, Operation, Result, error};
use osc_data::Runs;
use parking_lot::Mutex;
use std::sync::Arc;

/// The regions of one target of a dynamic window.
pub(super) struct TargetRegions {
    rank: u32,
    /// Whether it matters that cross-memory attach may not reach a region.
    uses_cross_memory: bool,
    replica: Mutex<Replica>,
    recent: RecentRegion,
}

impl TargetRegions {
    pub fn new(rank: u32, uses_cross_memory: bool) -> Self {
        Self { rank, uses_cross_memory, replica: Mutex::default(), recent: RecentRegion::default() }
    }

    /// As [`Self::check`], where the state region is mapped.
    #[inline]
    pub fn check_mapped(&self, origin: &Origin, state: &State, operation: &Operation) -> Result<Backing> {
        if !origin.is_threaded && self.recent.holds(state, operation.target.at, &operation.piece()) {
            return Ok(Backing::Private);
        }
        self.check(origin, state.words(), operation)
    }

    /// The range check. It catches up with the target's log first, and returns the backing that is hardest to reach.
    pub fn check(&self, origin: &Origin, state: &impl ReadWords, operation: &Operation) -> Result<Backing> {
        let (at, piece) = (operation.target.at, operation.piece());
        let found = origin.wait_for(Cause::RegionLog, Some(self.rank), || {
            let mut replica = self.replica.lock();
            let is_current = replica.refresh(state, &(self, origin));
            is_current.map(|is| is.then(|| replica.cover(at, &piece, &self.recent))).transpose()
        });
        found?.ok_or_else(|| unattached(operation))
    }

    pub fn open(&self, block: Block, peer: &dyn NativePeer) -> Result<(usize, Arc<dyn NativeMemory>)> {
        self.replica.lock().open(block, peer)
    }
}

impl LogSource for (&TargetRegions, &Origin) {
    fn rank(&self) -> u32 {
        self.0.rank
    }

    fn open(&self, locator: &[u8]) -> Result<Box<dyn ReadWords>> {
        self.1.platform.open_log(self.0.rank, locator)
    }

    fn backing_at(&self, address: u64) -> Backing {
        let is_hidden = self.0.uses_cross_memory && self.1.platform.is_hidden(self.0.rank, address);
        if is_hidden { Backing::Driver } else { Backing::Private }
    }
}

#[cold]
pub(super) fn unattached(operation: &Operation) -> Error {
    let span = operation.piece().span();
    let [start, end] = [span.start, span.end].map(|edge| operation.target.at.wrapping_add_signed(edge));
    error!(Range, "the addresses {start:#x}..{end:#x} are not all attached")
}
