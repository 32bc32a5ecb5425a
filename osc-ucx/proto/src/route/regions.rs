//! What an origin that bypasses the target's CPU knows of the target's memory.

use super::native::NativeTarget;
use super::origin::Origin;
use crate::format::log::Change;
use crate::memory::{Area, Backing, Block, Location, NativeMemory, ReadWords};
use crate::policy::Domain;
use crate::regions::{LogSource, RecentMapping, RecentRegion, Replica, Sharing, read_version};
use crate::step::{Cause, Step, Wait};
use crate::sync::State;
use crate::sync::word::peer;
use crate::transport::NativePeer;
use crate::{Error, Operation, Result, error};
use osc_data::Runs;
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst, fence};

/// The regions of one target of a dynamic window.
pub(super) struct TargetRegions {
    rank: u32,
    /// This is set on the ring route, which maps the regions that it can, and tries cross-memory attach on the rest.
    pub mapping: Option<Arc<RecentMapping>>,
    replica: Mutex<Replica>,
    recent: RecentRegion,
}

impl TargetRegions {
    pub fn new(rank: u32, mapping: Option<Arc<RecentMapping>>) -> Self {
        Self { rank, replica: Replica::new(mapping.as_ref()).into(), mapping, recent: RecentRegion::default() }
    }

    /// Says whether the target lies in the private region that the last operation has used. This takes no lock.
    #[inline(always)]
    pub fn is_in_recent(&self, origin: &Origin, state: &State, operation: &Operation) -> bool {
        !origin.is_threaded && self.recent.holds(state, operation.target.at, &operation.piece())
    }

    /// Checks an operation's range where the target's state region is mapped. It gives the backing that is hardest to reach.
    pub fn check_mapped<'a>(
        &'a self,
        origin: &'a Origin,
        state: &'a State,
        operation: &'a Operation,
    ) -> Step<'a, (Backing, Sharing)> {
        if self.is_in_recent(origin, state, operation) {
            return Step::done((Backing::Private, Sharing::Apart));
        }
        self.check(origin, state.words(), operation)
    }

    /// Checks a range through the adapter. In the mixed domain that needs no read until the target detaches a region,
    /// because the target then clears a flag in this rank's state region.
    pub fn check_natively<'a>(
        &'a self,
        origin: &'a Origin,
        target: &'a NativeTarget,
        operation: &'a Operation,
    ) -> Step<'a, Backing> {
        let own = origin.state().peer(origin.inbox.ranks, self.rank).filter(|_| origin.plan.domain == Domain::Mixed);
        let Some(is_current) = own.map(|words| &words[peer::IS_CURRENT]) else {
            return self.check(origin, &target.access.state, operation).map(|(backing, _)| backing);
        };
        let replica = self.replica.lock();
        let is_trusted = is_current.load(SeqCst) != 0 && replica.is_complete();
        if let Some(backing) =
            replica.cover(operation.target.at, &operation.piece(), &self.recent).filter(|_| is_trusted)
        {
            return Step::done(backing);
        }
        let watch = async move || watch(origin, target, is_current).await;
        Step::later(self.catch_up(origin, &target.access.state, operation, watch)).map(|(backing, _)| backing)
    }

    #[inline]
    fn check<'a>(
        &'a self,
        origin: &'a Origin,
        state: &'a impl ReadWords,
        operation: &'a Operation,
    ) -> Step<'a, (Backing, Sharing)> {
        read_version(state).then(move |latest| {
            let mut replica = self.replica.lock();
            if replica.is_at(latest) {
                return Step::Done(self.locate(origin, &mut replica, operation));
            }
            Step::later(self.catch_up(origin, state, operation, async || Ok(())))
        })
    }

    /// Reads what is new in the target's log, and then checks the range. `prepare` runs before each read.
    #[expect(clippy::await_holding_lock, reason = "the section keeps this thread from asking for the lock again")]
    async fn catch_up(
        &self,
        origin: &Origin,
        state: &dyn ReadWords,
        operation: &Operation,
        prepare: impl AsyncFn() -> Result<()>,
    ) -> Result<(Backing, Sharing)> {
        let mut wait = Wait::new(Cause::RegionLog, self.rank);
        loop {
            {
                let mut replica = self.replica.lock();
                let _section = origin.worklist().begin_section();
                prepare().await?;
                if replica.refresh(state, &(self, origin)).await? {
                    wait.end().await;
                    return self.locate(origin, &mut replica, operation);
                }
            }
            wait.pause().await;
        }
    }

    fn locate(&self, origin: &Origin, replica: &mut Replica, operation: &Operation) -> Result<(Backing, Sharing)> {
        let (at, piece) = (operation.target.at, operation.piece());
        if let Some(address) = self.mapping.as_ref().and_then(|_| lowest_offset(operation)) {
            replica.try_cross_memory(address, || origin.platform.is_hidden(self.rank, address));
        }
        let backing = replica.cover(at, &piece, &self.recent).ok_or_else(|| unattached(operation))?;
        Ok((backing, replica.sharing(at, &piece, &(self, origin))))
    }

    pub fn is_mapped(&self, addresses: Range<u64>) -> bool {
        self.replica.lock().is_mapped(addresses)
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

    fn backing_of(&self, region: &Change<Vec<u8>>) -> (Backing, bool) {
        let is_mappable = self.0.mapping.is_some() && region.location.is_some();
        let backing = match self.0.mapping {
            None if region.key.is_empty() => Backing::Driver,
            _ if region.on_device => Backing::Device,
            Some(_) if is_mappable => Backing::Shared,
            _ => Backing::Private,
        };
        (backing, is_mappable)
    }

    fn map(&self, location: Location, bytes: u64, backing: Backing) -> Result<Area> {
        let platform = &self.1.platform;
        if backing == Backing::Device {
            platform.map_device(location, bytes)
        } else {
            platform.map_region(location, bytes)
        }
    }
}

/// Asks the target to clear `is_current` at its next detach, unless it has been asked since its last one.
async fn watch(origin: &Origin, target: &NativeTarget, is_current: &AtomicU64) -> Result<()> {
    if is_current.swap(1, SeqCst) != 0 {
        return Ok(());
    }
    let first = State::first_word_of_peer(origin.inbox.ranks as usize, origin.rank() as usize);
    let state = &target.access.state;
    state.start_flag(first + peer::IS_WATCHING, true).and(state.settle().await)?;
    target.land_words().await
}

/// Tells the origins that watch this rank's region log that a region has gone. They know once the future is ready.
pub(crate) async fn tell_watchers(origin: &Origin) -> Result<()> {
    if origin.plan.domain != Domain::Mixed {
        return Ok(());
    }
    // An origin sets its flag and then reads the log, so one of the two sees the other.
    fence(SeqCst);
    let ranks = origin.inbox.ranks;
    let is_watching = |rank: &u32| {
        let flag = origin.state().peer(ranks, *rank).map(|words| &words[peer::IS_WATCHING]);
        flag.is_some_and(|flag| flag.load(SeqCst) != 0 && flag.swap(0, SeqCst) != 0)
    };
    let word = State::first_word_of_peer(ranks as usize, origin.rank() as usize) + peer::IS_CURRENT;
    let tell = |rank| origin.platform.open_native(rank).and_then(|to| to.state.start_flag(word, false).map(|()| to));
    let told: Vec<_> = (0..ranks).filter(is_watching).map(tell).collect();
    for to in told {
        let to = to?;
        to.state.settle().await?;
        if to.lets_puts_be_passed() {
            to.start_read_behind_puts().and(to.state.settle().await)?;
        }
    }
    Ok(())
}

/// The lowest byte of its target that an operation reaches, if it reaches any. Cross-memory attach is tried there, since
/// a read of any other byte could give the target a page that the program has not touched.
pub(super) fn lowest_offset(operation: &Operation) -> Option<u64> {
    (!operation.range.is_empty()).then(|| operation.target.at.wrapping_add_signed(operation.piece().span().start))
}

#[cold]
pub(super) fn unattached(operation: &Operation) -> Error {
    let span = operation.piece().span();
    let [start, end] = [span.start, span.end].map(|edge| operation.target.at.wrapping_add_signed(edge));
    error!(Range, "the addresses {start:#x}..{end:#x} are not all attached")
}
