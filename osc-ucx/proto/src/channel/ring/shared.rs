//! The origin's end of a ring, which all of its windows with that neighbour share.

use super::choice::CopyChoice;
use super::producer::Producer;
use super::slots::Ring;
use super::takeover::{Reach, RingTarget};
use crate::channel::outbox::Outbox;
use crate::memory::Remote;
use std::sync::Arc;

/// Sends to one neighbour.
pub struct RingSender {
    pub(crate) outbox: Arc<Outbox<Producer>>,
    /// The neighbour's memory, where cross-memory attach reaches it.
    pub(crate) cross_memory: Option<Arc<dyn Remote>>,
    pub(crate) choice: CopyChoice,
}

impl RingSender {
    /// The sender on `ring`.
    pub fn new(ring: Ring, target: RingTarget) -> Arc<Self> {
        let cross_memory = target.memory.clone();
        Arc::new(Self { outbox: Outbox::new(Producer::new(ring, target)), cross_memory, choice: CopyChoice::default() })
    }

    /// Lets the origin take over batches for the target's window of this number.
    pub(crate) fn add_window(&self, window: u32, reach: Reach) {
        self.outbox.with_carrier(|producer| producer.takeover.windows.insert(window, reach));
    }

    pub(crate) fn remove_window(&self, window: u32) {
        self.outbox.with_carrier(|producer| producer.takeover.windows.remove(&window));
    }

    /// Whether the target has not looked at its rings since it last left a batch unread.
    pub(crate) fn is_target_absent(&self) -> bool {
        self.outbox.with_carrier(|producer| producer.takeover.is_target_absent())
    }
}
