//! One window's use of an outbox: what the ring route and the message route have in common.

use super::interface::Flush;
use super::origin::Origin;
use crate::channel::{Carrier, Destination, Intent, Level, Outbox, Ticket};
use crate::format::Flags;
use crate::transport::Cause;
use crate::{Operation, Result};
use std::sync::Arc;

pub(super) struct Queue<C> {
    pub outbox: Arc<Outbox<C>>,
    pub rank: u32,
    /// The target's number for the window.
    pub window: u32,
    /// Whether the origin may apply a batch itself, unless one of its operations rules that out.
    pub is_reachable: bool,
}

impl<C: Carrier> Queue<C> {
    #[inline]
    pub fn destination(&self) -> Destination {
        Destination { window: self.window, is_reachable: self.is_reachable }
    }

    /// Waits while too much is queued.
    #[inline]
    pub fn push(&self, origin: &Origin, operation: &Operation, is_reachable: bool, intent: Intent) {
        let to = Destination { window: self.window, is_reachable };
        if self.outbox.push(to, operation, intent, origin.worklist()) {
            self.await_room(origin);
        }
    }

    /// As [`Self::push`], with a notification or for one alone, and it leaves at once if there is room.
    #[inline]
    pub fn push_notified(
        &self,
        origin: &Origin,
        operation: Option<(&Operation, Intent)>,
        is_reachable: bool,
        counter: u32,
    ) {
        let to = Destination { window: self.window, is_reachable };
        if !self.outbox.push_notified(to, operation, counter, origin.worklist()) {
            // The answer that makes room may have come since this rank was last inside MPI.
            origin.look(Cause::Credit);
            self.outbox.send();
            self.await_room(origin);
        }
    }

    fn await_room(&self, origin: &Origin) {
        origin.wait(Cause::Credit, Some(self.rank), || !self.outbox.is_backlogged());
    }

    #[inline]
    pub fn begin_flush(&self, level: Level) -> Option<Flush> {
        let flush = || Flush { ticket: self.outbox.flush(self.destination(), level), ..Flush::default() };
        (!self.outbox.is_settled(level)).then(flush)
    }

    pub fn ticket(&self, number: u64) -> Ticket {
        Ticket::new(self.outbox.clone(), self.destination(), number)
    }

    #[inline]
    pub fn unapplied(&self, known: u64) -> Option<Ticket> {
        self.outbox.last_unapplied().filter(|&number| number > known).map(|number| self.ticket(number))
    }

    #[inline]
    pub fn take_fault(&self) -> Result<()> {
        self.outbox.take_fault(self.window).map_or(Ok(()), |fault| Err(fault.into_error(self.rank)))
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.outbox.is_settled(Level::Drained)
    }

    pub fn signal(&self, origin: &Origin, signal: Flags) {
        self.outbox.signal(self.destination(), signal, origin.worklist());
    }

    pub fn await_signals_sent(&self, origin: &Origin) {
        origin.wait(Cause::Credit, Some(self.rank), || self.outbox.are_signals_sent());
    }
}
