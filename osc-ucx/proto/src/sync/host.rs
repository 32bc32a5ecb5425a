//! The words by which the ranks of one host enter and leave a barrier. They all lie in the leader's state region.
//!
//! Arrivals combine in a tree of two levels. A node is one word, to which each child adds its calls in bits of its own.
//! The last child to come carries the union upwards, so no rank waits inside the tree.

use super::word::{self, host::*};
use super::{Arrival, Calls, State};
use crate::memory::SharedWords;
use std::sync::atomic::Ordering::*;

const _: () = assert!(FAN_IN as u32 * Arrival::NUMBER_SHIFT <= u64::BITS, "the calls of all children fit into a word");

/// These are the barrier words of one host.
pub(crate) struct HostWords {
    words: SharedWords<LEAVES>,
    members: usize,
}

impl HostWords {
    /// The tree has room for this many ranks. A larger host counts as several.
    pub const MOST_RANKS: usize = FAN_IN * FAN_IN;

    /// The window has `ranks`, of which `members` are on this host.
    pub fn new(leader: &State, ranks: u32, members: usize) -> Self {
        Self { words: leader.words().from(State::first_host_word(ranks as usize)).at_least(), members }
    }

    /// Enters barrier `number` for the member at `index`. That member must have seen the end of the barrier before.
    #[inline]
    pub fn arrive(&self, index: u32, number: u32, calls: Calls) {
        let (leaf, child) = (index as usize / FAN_IN, index as usize % FAN_IN);
        let leaves = self.members.div_ceil(FAN_IN);
        let of_leaf = self.join(LEAVES + leaf * word::LINE, child, (self.members - leaf * FAN_IN).min(FAN_IN), calls);
        let of_host =
            if leaves == 1 { of_leaf } else { of_leaf.and_then(|calls| self.join(ROOT, leaf, leaves, calls)) };
        if let Some(calls) = of_host {
            self.words.head()[GATHERED].store(Arrival::new(number, calls).0.into(), Release);
        }
    }

    /// Adds one child's calls to a node. The last child gets the calls of all, and clears the node for the next barrier.
    #[inline]
    fn join(&self, node: usize, child: usize, children: usize, calls: Calls) -> Option<Calls> {
        let shift = |child: usize| child as u32 * Arrival::NUMBER_SHIFT;
        let own = u64::from(calls.bits()) << shift(child);
        let all = self.words[node].fetch_add(own, SeqCst) | own;
        let calls_of =
            |child| Some(Calls::from_bits_truncate((all >> shift(child)) as u32)).filter(|it| !it.is_empty());
        let union = (0..children).map(calls_of).collect::<Option<Calls>>()?;
        self.words[node].store(0, Relaxed);
        Some(union)
    }

    /// Returns the calls of this host's ranks, once all of them have entered the barrier.
    #[inline]
    pub fn gathered(&self, number: u32) -> Option<Calls> {
        Arrival(self.words.head()[GATHERED].load(Acquire) as u32).calls_in(number)
    }

    /// Tells the members that the ranks of all hosts have entered the barrier, with these calls.
    pub fn release(&self, number: u32, calls: Calls) {
        self.words.head()[RELEASED].store(Arrival::new(number, calls).0.into(), Release);
    }

    /// Returns the calls of all ranks, once the leader has released the barrier.
    #[inline]
    pub fn released(&self, number: u32) -> Option<Calls> {
        Arrival(self.words.head()[RELEASED].load(Acquire) as u32).calls_in(number)
    }
}
