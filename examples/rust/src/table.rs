//! A hash table of counters, spread over all ranks, with open addressing and no locks.

use std::num::NonZeroU64;

use mpi::{Rank, topology::SimpleCommunicator, traits::Communicator};

use crate::window::{Address, Window};

/// A slot is a key and then its count.
const SLOT_WORDS: usize = 2;
const EMPTY: u64 = 0;

pub struct Table {
    pub window: Window,
    slots_per_rank: usize,
    slots: usize,
}

impl Table {
    /// Collective.
    pub fn new(world: &SimpleCommunicator, slots_per_rank: usize) -> Self {
        let window = Window::new(world, slots_per_rank * SLOT_WORDS);
        Self { window, slots_per_rank, slots: slots_per_rank * world.size() as usize }
    }

    /// Adds to the key's count. Any ranks may do so at once, for the same key too.
    pub fn add(&self, key: NonZeroU64, amount: u64) {
        let claims =
            |slot: &Address| [EMPTY, key.get()].contains(&self.window.compare_and_swap(*slot, EMPTY, key.get()));
        let slot = self.probe_sequence(key).find(claims).expect("the table has a free slot");
        self.window.add(Address { word: slot.word + 1, ..slot }, amount);
    }

    /// The key's count, once no rank is adding.
    pub fn count(&self, key: NonZeroU64) -> Option<u64> {
        self.probe_sequence(key)
            .map(|slot| self.window.get::<SLOT_WORDS>(slot))
            .take_while(|&[found, _]| found != EMPTY)
            .find_map(|[found, count]| (found == key.get()).then_some(count))
    }

    fn probe_sequence(&self, key: NonZeroU64) -> impl Iterator<Item = Address> {
        let first = (key.get().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % self.slots;
        (first..self.slots).chain(0..first).map(|slot| Address {
            rank: (slot / self.slots_per_rank) as Rank,
            word: slot % self.slots_per_rank * SLOT_WORDS,
        })
    }
}
