//! A target as its network adapter reaches it.

use super::writes::Writes;
use crate::memory::{Backing, Block, NativeMemory, NativeRegions, ReadWords, Trip};
use crate::policy::Domain;
use crate::route::counters::{CounterPlace, NativeCounters};
use crate::route::origin::Origin;
use crate::route::regions::TargetRegions;
use crate::step::Step;
use crate::sync::State;
use crate::sync::word::HOST;
use crate::transport::NativeAccess;
use crate::{Operation, Result};
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::Arc;

pub(in crate::route) struct NativeTarget {
    pub rank: u32,
    /// The window's address in the target.
    pub address: u64,
    pub access: NativeAccess,
    /// The target's integers are changed by the adapter's atomics.
    pub uses_intrinsics: bool,
    /// This is false in the cpu domain, where no adapter may change a lock word.
    pub(super) uses_atomics: bool,
    /// The words of its state region that hold stripe locks.
    pub(super) stripe_words: Range<usize>,
    pub(super) writes: Writes,
    /// None for a dynamic window, where each region has its own.
    pub(super) backing: Option<Backing>,
    regions: TargetRegions,
    /// The state region, if it is mapped too.
    mapped: Option<State>,
    counters: Mutex<Option<Box<NativeCounters>>>,
}

impl NativeTarget {
    pub fn open(origin: &Origin, rank: u32, backing: Backing, mapped: Option<State>) -> Result<Self> {
        let part = origin.platform.part(rank);
        Ok(Self {
            rank,
            address: part.address,
            access: origin.platform.open_native(rank)?,
            uses_intrinsics: origin.plan.uses_intrinsics(part.size),
            uses_atomics: origin.plan.domain != Domain::Cpu,
            stripe_words: origin.platform.exclusion(rank).stripe_words(),
            writes: Writes::default(),
            backing: (!origin.plan.is_dynamic()).then_some(backing),
            regions: TargetRegions::new(rank, None),
            mapped,
            counters: Mutex::default(),
        })
    }

    pub(super) fn open_counters(&self, origin: &Origin, place: &CounterPlace) -> Result<()> {
        *self.counters.lock() = Some(NativeCounters::open(origin, self.rank, &*self.access.peer, place)?.into());
        Ok(())
    }

    /// See [`NativeCounters::start_add`].
    pub(super) fn start_add(&self, counter: u32, amount: u64) -> Result<()> {
        self.counters.lock().as_mut().expect("the counters were opened").start_add(counter, amount)?;
        self.count_word();
        Ok(())
    }

    /// Pauses until the operations that `start` starts are complete.
    pub(super) async fn trip<'a>(&'a self, start: impl FnOnce(&mut Trip<'a, Self>) -> Result<()>) -> Result<()> {
        Trip::run(self, &self.access.state, start).await
    }

    /// Times a round trip, unless one has been timed. It takes two, because the first may wait for the connection.
    pub(super) async fn measure_trip(&self, origin: &Origin) -> Result<()> {
        for _ in 0..if self.access.contact.trip_ns().is_none() { 2 } else { 0 } {
            let start = origin.wire().now();
            self.access.state.read(HOST, 1).await?;
            self.access.contact.note_trip(origin.wire().now() - start);
        }
        Ok(())
    }

    /// Nobody waits for the release of a lock when it is sent, so the end of the window has to.
    pub async fn finish_releases(&self) -> Result<()> {
        self.access.state.settle().await.and(self.land_words().await)
    }

    /// Gives the backing of the operation's target. On a dynamic window it fails unless all of that is attached.
    pub fn check<'a>(&'a self, origin: &'a Origin, operation: &'a Operation) -> Step<'a, Backing> {
        match (self.backing, &self.mapped) {
            (Some(backing), _) => Step::done(backing),
            (None, Some(state)) => self.regions.check_mapped(origin, state, operation).map(|(backing, _)| backing),
            (None, None) => self.regions.check_natively(origin, self, operation),
        }
    }
}

impl NativeRegions for NativeTarget {
    #[inline]
    fn whole(&self) -> Option<&Arc<dyn NativeMemory>> {
        self.access.data.as_ref()
    }

    fn open(&self, block: Block) -> Result<(usize, Arc<dyn NativeMemory>)> {
        match &self.access.data {
            Some(memory) => Ok((block.bytes, memory.clone())),
            None => self.regions.open(block, &*self.access.peer),
        }
    }

    #[inline]
    fn note_put(&self, memory: &Arc<dyn NativeMemory>, address: u64) {
        self.count_put(memory, address);
    }
}
