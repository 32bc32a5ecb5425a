//! How accesses reach their owners, and how the owners keep their histories small.

use std::collections::BTreeMap;

use super::Tracker;
use crate::access::Access;
use crate::batch::Batch;
use crate::clock::Clock;
use crate::finding::Limit;
use crate::threads::Thread;

/// So many blocks wait for their owners before they are sent unasked.
const BLOCKS_TO_SEND: usize = 1024;
/// A history of more instances, some hundreds of MiB, is given up.
const MOST_INSTANCES: usize = 1 << 21;

/// A [round](crate::history::History) that waits for answers.
pub struct Round {
    missing: usize,
    floor: Clock,
}

impl Tracker {
    pub(super) fn deliver(&mut self, owner: u32, access: Access) {
        if owner != self.rank {
            self.outgoing_blocks += access.blocks.len();
            return self.outgoing.entry(owner).or_default().push(access);
        }
        self.exposed.admit(self.rank, &access, &mut self.findings);
        if self.exposed.len() > MOST_INSTANCES {
            self.exposed.clear();
            self.admit(Limit::Overflow);
        }
    }

    pub(super) fn keep_private(&mut self, thread: Thread, access: &Access) {
        if !self.threads.are_several() {
            return self.private.clear();
        }
        self.private.admit(self.rank, access, &mut self.findings);
        if self.private.wants_round() {
            let floor = self.floor(thread);
            self.private.begin_round();
            self.private.end_round(&floor);
        }
        if self.private.len() > MOST_INSTANCES {
            self.private.clear();
            self.admit(Limit::Overflow);
        }
    }

    pub(super) fn has_much_to_send(&self) -> bool {
        self.outgoing_blocks >= BLOCKS_TO_SEND || (self.round.is_none() && self.exposed.wants_round())
    }

    /// The completed accesses to other ranks, by owner. They must arrive in the order in which they are taken.
    pub fn take_outgoing(&mut self) -> BTreeMap<u32, Batch> {
        self.outgoing_blocks = 0;
        std::mem::take(&mut self.outgoing)
    }

    /// Accesses of another rank have arrived.
    pub fn receive(&mut self, batch: Batch) {
        batch.into_accesses().for_each(|access| self.deliver(self.rank, access));
    }

    /// A clock that every access of this rank knows, unless it is complete by now.
    pub fn floor(&self, caller: Thread) -> Clock {
        let mut floor = self.threads.floor(caller);
        let is_exposed = |span| self.regions.overlapping(span).next().is_some();
        for window in self.windows.values() {
            let at_origin =
                window.at_origin.values().filter(|open| self.threads.are_several() || open.spans().any(is_exposed));
            let at_origin = at_origin.map(|open| &open.start);
            let starts = window.at_target.values().map(|open| &open.start).chain(at_origin).chain(&window.posted);
            starts.for_each(|start| start.lower(&mut floor));
        }
        floor
    }

    /// Begins a round if one is due. Returns the ranks to ask, each of which must send its accesses and then its floor.
    pub fn begin_round(&mut self, caller: Thread) -> Vec<u32> {
        if self.round.is_some() || !self.exposed.wants_round() {
            return Vec::new();
        }
        self.exposed.begin_round();
        let floor = self.floor(caller);
        self.round = Some(Round { missing: self.partners.len() + 1, floor: floor.clone() });
        self.hear_floor(&floor);
        self.partners.iter().copied().collect()
    }

    /// A rank has answered.
    pub fn hear_floor(&mut self, floor: &Clock) {
        let Some(round) = &mut self.round else { return };
        round.floor.meet(floor);
        round.missing -= 1;
        if round.missing == 0 {
            self.exposed.end_round(&round.floor);
            self.round = None;
        }
    }
}
