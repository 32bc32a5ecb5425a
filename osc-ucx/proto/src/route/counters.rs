//! The ways to the counters of a target, to which notifications add.

use super::origin::Origin;
use crate::Result;
use crate::format::log::Change;
use crate::memory::NativeWords;
use crate::policy::Domain;
use crate::statistics::Statistic;
use crate::sync::{CounterLayout, NotifyCounters};
use crate::transport::NativePeer;
use parking_lot::RwLock;
use std::collections::BTreeMap;

/// This says where a rank's counters are, in the format of an entry in a dynamic window's region log.
pub(crate) type CounterPlace = Change<Vec<u8>>;

impl Origin {
    /// Says whether origins put their totals, since they may use the adapters but not their atomics.
    fn puts_totals(&self) -> bool {
        self.plan.is_native && self.plan.domain == Domain::Cpu
    }

    pub fn counter_layout(&self) -> CounterLayout {
        let streams = if self.plan.has_device_memory() { self.platform.topology().seats } else { 0 };
        CounterLayout::new(if self.puts_totals() { self.inbox.ranks as usize } else { 1 }, streams)
    }
}

/// The counters of this rank or of a neighbour.
#[derive(Default)]
pub(super) struct MappedCounters(RwLock<Option<Box<NotifyCounters>>>);

impl MappedCounters {
    pub fn open(&self, origin: &Origin, rank: u32, place: &CounterPlace) -> Result<NotifyCounters> {
        let own = origin.inbox.exposure.counters.read().as_deref().filter(|_| rank == origin.rank()).cloned();
        let counters = match (own, place.location) {
            (Some(own), _) => own,
            (None, Some(location)) => {
                let area = origin.platform.map_region(location, place.end - place.base)?;
                NotifyCounters::new(area.words(), origin.counter_layout())
            }
            (None, None) => return Err(crate::error!(Shared, "its counters cannot be mapped")),
        };
        *self.0.write() = Some(counters.clone().into());
        Ok(counters)
    }

    pub fn get(&self) -> Option<NotifyCounters> {
        self.0.read().as_deref().cloned()
    }

    /// The caller's earlier operations must be applied.
    #[inline]
    pub fn add(&self, counter: u32) {
        assert!(self.0.read().as_ref().is_some_and(|counters| counters.add(counter)), "the counter is mapped");
    }
}

/// A target's counters, as its adapter reaches them.
pub(super) struct NativeCounters {
    words: NativeWords,
    layout: CounterLayout,
    /// In the cpu domain, the origin puts its total for each counter into a word of its own. This holds its rank and
    /// those totals.
    totals: Option<(u32, BTreeMap<u32, u64>)>,
}

impl NativeCounters {
    pub fn open(origin: &Origin, rank: u32, peer: &dyn NativePeer, place: &CounterPlace) -> Result<Self> {
        let words = NativeWords { memory: peer.open(&place.key)?, address: place.base, rank };
        let totals = origin.puts_totals().then(|| (origin.rank(), BTreeMap::new()));
        Ok(Self { words, layout: origin.counter_layout(), totals })
    }

    /// Starts to add. In the cpu domain, a flush of the peer must come before the next call for the same counter: the
    /// put of a total could overtake the one before.
    pub fn start_add(&mut self, counter: u32, amount: u64) -> Result<()> {
        let Some((rank, totals)) = &mut self.totals else {
            Statistic::NicAtomics.add(1);
            return self.words.start_add(self.layout.adapter_word(counter, 0), amount);
        };
        let total = totals.entry(counter).or_default();
        *total += amount;
        self.words.memory.start_put_word(self.words.address_of(self.layout.adapter_word(counter, *rank)), *total)
    }
}
