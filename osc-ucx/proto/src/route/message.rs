//! The message route: the target's CPU applies batches that come in active messages, and takes its own locks.

use super::counters::CounterPlace;
use super::interface::{Completion, Data, LockWords, Mark, Route, Shortcut, Synchronisation};
use super::lock_messages::LockMessages;
use super::origin::Origin;
use super::staged;
use super::window_outbox::WindowOutbox;
use crate::channel::{Intent, Level, Outbox, Stream, Ticket};
use crate::format::{Flags, Header, kind};
use crate::memory::{Backing, Contiguous};
use crate::policy::RouteKind;
use crate::protocol::{Epoch, Facts, Protocol, select};
use crate::step::{Cause, Step};
use crate::sync::{Arrival, Signal};
use crate::transport::Payload;
use crate::{Operation, Result};
use std::sync::atomic::Ordering::Relaxed;
use zerocopy::IntoBytes;

pub(super) struct MessageRoute {
    queue: WindowOutbox<Stream>,
    /// Only the target knows its regions, so only it can check a range.
    is_dynamic: bool,
    locks: LockMessages,
}

impl MessageRoute {
    pub fn open(origin: &Origin, rank: u32) -> Self {
        let outbox = Outbox::new(Stream::new(origin.inbox.wire.clone(), rank, origin.rank(), origin.window()));
        let queue = WindowOutbox { outbox, rank, window: origin.platform.part(rank).window, is_reachable: false };
        let locks = LockMessages::new(rank, queue.outbox.clone(), queue.destination());
        Self { queue, is_dynamic: origin.plan.is_dynamic(), locks }
    }

    /// Queues an operation on host buffers, with its notification. `is_checked` says that its range is attached.
    #[inline(always)]
    pub fn push<'a>(&'a self, origin: &'a Origin, operation: &Operation, epoch: Epoch, is_checked: bool) -> Step<'a> {
        // A large source needs no acknowledgement if a signal or a notification follows it. But a transport that counts
        // as drained may still hold the tail of a long message, and only a progress thread would send that.
        let is_followed = epoch.ends_with_signal() || operation.counter.is_some();
        let is_signalled = is_followed && origin.worklist().has_thread.load(Relaxed);
        let intent = Intent { is_unchecked: self.is_dynamic && !is_checked, is_signalled };
        let pushed = self.queue.push(origin, operation, false, intent);
        if !is_signalled || operation.counter.is_none() || self.queue.outbox.is_settled(Level::Results) {
            return pushed;
        }
        pushed.map(|()| self.queue.outbox.release_sources(|| origin.wire().is_drained(self.queue.rank)))
    }

    /// See [`Outbox::signal_with`].
    pub fn signal_with(&self, origin: &Origin, records: &[u8], signal: Flags) -> Option<u64> {
        self.queue.outbox.signal_with(self.queue.destination(), records, signal, origin.worklist())
    }

    #[inline]
    pub fn is_applied(&self, batch: u64) -> bool {
        self.queue.outbox.is_done(batch)
    }

    /// As [`Completion::mark`], which on this route is always done at once.
    #[inline]
    pub fn mark_now(&self, level: Level) -> Option<Mark> {
        self.queue.mark(level)
    }
}

/// Sends a post or a round of a barrier. That needs no route, so a barrier connects to nobody.
pub(crate) fn send_signal(origin: &Origin, rank: u32, signal: Signal) {
    let (kind, sequence, cursor) = match signal {
        Signal::Round(round, Arrival(arrival)) => (kind::ROUND, round.into(), arrival),
        _ => (kind::POST, 0, 0),
    };
    let (window, source) = (origin.platform.part(rank).window, origin.rank());
    let header = Header { kind, sequence, cursor, window, source, ..Header::default() };
    origin.wire().send(rank, header.as_bytes(), Payload::Copied(&[]));
}

impl Route for MessageRoute {
    fn rank(&self) -> u32 {
        self.queue.rank
    }

    fn shortcut(&self) -> Shortcut {
        Shortcut { outbox: Some(self.queue.outbox.clone()), ..Shortcut::default() }
    }
}

impl Data for MessageRoute {
    fn issue<'a>(&'a self, origin: &'a Origin, operation: &'a Operation, epoch: Epoch) -> Step<'a, Protocol> {
        match select(RouteKind::Message, origin.plan.domain, &Facts::of(operation, epoch, Backing::Private)) {
            Protocol::Staged => staged::issue(self, origin, operation, epoch).then_notify(self, origin, operation),
            _ => self.push(origin, operation, epoch, false).map(|()| Protocol::Stream),
        }
    }

    fn try_plain(&self, origin: &Origin, data: &Contiguous, offset: u64, _: Epoch) -> Option<Result<Protocol>> {
        let is_queued = data.by_action(
            offset,
            #[inline(always)]
            |operation| self.queue.outbox.try_append(self.queue.destination(), operation, origin.wire()),
        );
        is_queued.then_some(Ok(Protocol::Stream))
    }

    fn notify<'a>(&'a self, origin: &'a Origin, counter: u32) -> Step<'a> {
        self.queue.notify(origin, counter)
    }

    fn check_attached<'a>(&'a self, origin: &'a Origin, operation: &'a Operation) -> Step<'a> {
        let WindowOutbox { outbox, rank, .. } = &self.queue;
        let inquiry = outbox.inquire(self.queue.destination(), operation, origin.worklist());
        Step::when(Cause::Completion, *rank, move || outbox.is_done(inquiry)).then(move |()| {
            Step::Done(outbox.take_verdict(inquiry).map_or(Ok(()), |fault| Err(fault.into_error(*rank))))
        })
    }

    fn open_counters(&self, _: &Origin, _: &CounterPlace) -> Result<()> {
        Ok(())
    }
}

impl Completion for MessageRoute {
    fn mark<'a>(&'a self, _: &'a Origin, level: Level) -> Step<'a, Option<Mark>> {
        Step::done(self.queue.mark(level))
    }

    fn poll<'a>(&'a self, _: &'a Origin, mark: &'a mut Mark) -> Step<'a, bool> {
        Step::done(self.is_applied(mark.batch))
    }

    fn take_error(&self) -> Result<()> {
        self.queue.take_error()
    }

    fn is_busy(&self) -> bool {
        self.queue.outbox.is_busy()
    }

    fn unapplied(&self, known: u64) -> Option<Ticket> {
        self.queue.unapplied(known)
    }

    fn receive_reply(&self, origin: &Origin, header: Header, body: &[u8]) -> bool {
        if header.kind != kind::REPLY {
            return self.locks.receive(header, body);
        }
        self.queue.outbox.receive_reply(header, body, origin.worklist());
        true
    }
}

impl Synchronisation for MessageRoute {
    fn lock_words(&self) -> LockWords<'_> {
        LockWords::ByMessage(&self.locks)
    }

    fn level_before_unlock(&self) -> Option<Level> {
        None
    }

    fn signal(&self, origin: &Origin, signal: Signal) {
        send_signal(origin, self.queue.rank, signal);
    }

    /// Only an acknowledgement can report memory that is not attached.
    fn level_before_signal(&self) -> Option<Level> {
        self.is_dynamic.then_some(Level::Remote)
    }

    fn signal_behind_operations<'a>(&'a self, origin: &'a Origin, signal: Flags) -> Step<'a> {
        self.queue.outbox.after_lent_replies(self.queue.rank).map(move |()| self.queue.signal(origin, signal))
    }

    fn finish_signals<'a>(&'a self, origin: &'a Origin) -> Step<'a> {
        let rank = self.queue.rank;
        self.queue
            .finish_signals()
            .then(move |()| Step::when(Cause::Send, rank, move || origin.wire().is_drained(rank)))
    }
}
