//! A batch that a call on any window can wait for.

use super::outbox::Outbox;
use super::sender::{Carrier, Destination};
use std::sync::Arc;

/// An outbox, whatever its carrier.
trait AnyOutbox: Send + Sync {
    fn ask_for(&self, to: Destination, ticket: u64);
    fn is_done(&self, ticket: u64) -> bool;
}

impl<C: Carrier> AnyOutbox for Outbox<C> {
    fn ask_for(&self, to: Destination, ticket: u64) {
        self.ask_for(to, ticket);
    }

    fn is_done(&self, ticket: u64) -> bool {
        self.is_done(ticket)
    }
}

/// A ticket with its outbox.
#[derive(Clone)]
pub(crate) struct Ticket {
    outbox: Arc<dyn AnyOutbox>,
    to: Destination,
    pub number: u64,
}

impl Ticket {
    pub fn new(outbox: Arc<Outbox<impl Carrier>>, to: Destination, number: u64) -> Self {
        Self { outbox, to, number }
    }

    /// Sends what is needed for the ticket to get done.
    pub fn pursue(&self) {
        self.outbox.ask_for(self.to, self.number);
    }

    pub fn is_done(&self) -> bool {
        self.outbox.is_done(self.number)
    }
}
