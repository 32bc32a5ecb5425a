//! A ring as a carrier.

use super::slots::{BATCH_BYTES, Ring, SLOTS, Writer};
use super::takeover::{Attempt, RingTarget, Takeover};
use crate::Tuning;
use crate::channel::sender::{Carrier, Limits, Outgoing, Receipt, Sender};
use crate::channel::sequence::Mailbox;
use crate::counters::Counter;

/// What the origin remembers of a published slot.
#[derive(Clone, Copy, Default)]
struct Published {
    /// The slot's window, if the origin may take the slot over.
    window: Option<u32>,
    operations: u32,
}

pub(crate) struct Producer {
    writer: Writer,
    slots: [Published; SLOTS as usize],
    pub(super) takeover: Takeover,
}

impl Producer {
    pub(super) fn new(ring: Ring, target: RingTarget) -> Self {
        Self { writer: Writer::new(ring), slots: Default::default(), takeover: Takeover::new(target) }
    }

    /// Returns whether the slot is applied now.
    #[inline]
    fn take_over_if_due(&mut self, index: usize) -> bool {
        let Published { window, operations } = self.slots[index];
        let window = window.filter(|_| self.takeover.is_due(operations));
        match window.map_or(Attempt::Blocked, |window| self.takeover.attempt(&self.writer, window)) {
            Attempt::Applied => return true,
            Attempt::Refused => self.slots[index].window = None,
            Attempt::Blocked => {}
        }
        false
    }
}

impl Carrier for Producer {
    const RECEIPT: Receipt = Receipt::Polled;

    fn limits(&self) -> Limits {
        Limits { inline_bytes: Tuning::RING_INLINE_BYTES, message_bytes: BATCH_BYTES, is_half_duplex: true }
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.writer.has_room()
    }

    #[inline]
    fn send(&mut self, message: Outgoing<'_>) {
        let index = self.writer.publish(&message, self.takeover.target.clock);
        let window = message.to.is_reachable.then_some(message.to.window);
        self.slots[index] = Published { window, operations: message.operations };
        Counter::RingMessages.add(1);
    }

    #[inline]
    fn collect(&mut self, sender: &mut Sender, _: &Mailbox) {
        while let Some(index) = self.writer.oldest() {
            if self.writer.collect(|results, fault| sender.land(results, fault, |_| fault.is_some())) {
                self.takeover.note_collected();
            } else if !self.take_over_if_due(index) {
                return;
            }
        }
    }
}
