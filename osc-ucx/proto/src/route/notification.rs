//! A notification, and the ways to a target's counters.

use super::origin::Origin;
use crate::Result;
use crate::counters::Counter;
use crate::format::log::Change;
use crate::memory::NativeWords;
use crate::policy::Domain;
use crate::sync::{CounterLayout, NotifyCounters};
use crate::transport::NativePeer;
use std::collections::BTreeMap;

/// Where a rank's counters are, told as for a region of a dynamic window.
pub(crate) type CounterPlace = Change<Vec<u8>>;

/// A counter of the target, whose number the window has checked.
#[derive(Clone, Copy)]
pub(crate) struct Notification<'a> {
    pub counter: u32,
    /// What [`Route::open_counters`](super::Route::open_counters) has returned.
    pub mapped: Option<&'a NotifyCounters>,
}

impl Notification<'_> {
    /// For a route that maps the counters, and has nothing under way.
    #[inline]
    pub fn add_in_place(self) {
        assert!(self.mapped.is_some_and(|counters| counters.add(self.counter)), "the counter is mapped");
    }
}

impl Origin {
    /// Whether origins put their totals, since they may use the adapters but not their atomics.
    fn puts_totals(&self) -> bool {
        self.plan.is_native && self.plan.domain == Domain::Cpu
    }

    pub fn counter_layout(&self) -> CounterLayout {
        CounterLayout::new(if self.puts_totals() { self.inbox.ranks as usize } else { 1 })
    }
}

/// The counters of this rank or of a neighbour.
pub(super) fn map_counters(origin: &Origin, rank: u32, place: &CounterPlace) -> Result<NotifyCounters> {
    let own = origin.inbox.exposure.counters.read().as_deref().filter(|_| rank == origin.rank()).cloned();
    own.map(Ok).unwrap_or_else(|| {
        let location = place.location.ok_or_else(|| crate::error!(Shared, "its counters cannot be mapped"))?;
        let area = origin.platform.map_region(location, place.end - place.base)?;
        Ok(NotifyCounters::new(area.words(), origin.counter_layout()))
    })
}

/// A target's counters, as its adapter reaches them.
pub(super) struct NativeCounters {
    words: NativeWords,
    layout: CounterLayout,
    /// This rank and what it has added to each counter, where it puts those totals.
    totals: Option<(u32, BTreeMap<u32, u64>)>,
}

impl NativeCounters {
    pub fn open(origin: &Origin, peer: &dyn NativePeer, place: &CounterPlace) -> Result<Self> {
        let words = NativeWords { memory: peer.open(&place.key)?, address: place.base };
        let totals = origin.puts_totals().then(|| (origin.rank(), BTreeMap::new()));
        Ok(Self { words, layout: origin.counter_layout(), totals })
    }

    /// Starts to add. In the cpu domain, a flush of the peer must come before the next call for the same counter: the
    /// put of a total could overtake the one before.
    pub fn start_add(&mut self, counter: u32, amount: u64) -> Result<()> {
        let Some((rank, totals)) = &mut self.totals else {
            Counter::NicAtomics.add(1);
            return self.words.start_add(self.layout.adapter_word(counter, 0), amount);
        };
        let total = totals.entry(counter).or_default();
        *total += amount;
        self.words.memory.start_put_word(self.words.address_of(self.layout.adapter_word(counter, *rank)), *total)
    }
}
