//! A producer is the carrier that sends batches through a ring.

use super::slots::{BATCH_BYTES, Ring, SLOTS, Writer};
use super::takeover::{Attempt, RingTarget, Takeover};
use crate::Tuning;
use crate::channel::sender::{Carrier, Limits, Outgoing, Receipt, Sender};
use crate::channel::sequence::Mailbox;
use crate::statistics::Statistic;

pub(crate) struct Producer {
    writer: Writer,
    /// Each published slot has its window here, if the origin may take the slot over.
    windows: [Option<u32>; SLOTS as usize],
    pub(super) takeover: Takeover,
}

impl Producer {
    pub(super) fn new(ring: Ring, target: RingTarget) -> Self {
        Self { writer: Writer::new(ring), windows: Default::default(), takeover: Takeover::new(target) }
    }

    /// Takes the slot over if the target is late. Returns whether the slot is applied now.
    #[inline]
    fn take_over_if_due(&mut self, index: usize) -> bool {
        let Some(waited) = self.takeover.overdue_wait() else { return false };
        match self.takeover.act(&self.writer, self.windows[index], waited) {
            Attempt::Applied => return true,
            Attempt::Refused => self.windows[index] = None,
            Attempt::Left => {}
        }
        false
    }

    #[inline]
    fn collect_slots(&mut self, sender: &mut Sender) {
        while let Some(index) = self.writer.oldest() {
            if self.writer.collect(|results, fault| sender.land(results, fault, |_| fault.is_some())) {
                self.takeover.note_collected();
            } else if !self.take_over_if_due(index) {
                return;
            }
        }
    }
}

impl Carrier for Producer {
    const RECEIPT: Receipt = Receipt::Polled;

    fn limits(&self) -> Limits {
        // Only the pages that batches touch take memory, so short batches bound what all rings of a target take.
        let share = Tuning::RING_MEMORY_BYTES / self.takeover.target.neighbours.max(1) / SLOTS as usize;
        let batch_bytes = share.clamp(Tuning::SMALLEST_MESSAGE_BYTES, BATCH_BYTES);
        Limits {
            inline_bytes: Tuning::RING_INLINE_BYTES,
            joined_bytes: Tuning::RING_JOINED_BYTES,
            batch_bytes,
            message_bytes: batch_bytes,
            overlapped_pieces: SLOTS as usize - 2,
            is_half_duplex: true,
        }
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.writer.has_room()
    }

    #[inline]
    fn send(&mut self, message: Outgoing<'_>) {
        let index = self.writer.publish(&message, self.takeover.target.clock);
        self.takeover.target.doorbell.ring();
        self.windows[index] = message.to.is_reachable.then_some(message.to.window);
        Statistic::RingMessages.add(1);
    }

    #[inline]
    fn collect(&mut self, sender: &mut Sender, _: &Mailbox) {
        self.collect_slots(sender);
    }

    fn rest(&mut self, sender: &mut Sender) {
        self.takeover.read_clock_next();
        self.collect_slots(sender);
    }
}
