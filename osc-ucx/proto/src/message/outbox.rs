//! A sender and its ring or stream, shared by all threads of the origin.

use super::Fault;
use super::ring::{self, Neighbour, Producer};
use super::sender::{Carrier, Destination, Limits, Outgoing, Sender};
use super::sequence::{Kept, Mailbox};
use super::stream::Stream;
use super::wire::{Flags, Header, Records};
use crate::Operation;
use crate::agenda::{Agenda, Task};
use crate::memory::Foreign;
use crate::platform::Wire;
use crate::route::Race;
use crate::sync::LockKind;
use spin::{Yield, mutex::SpinMutex};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};

/// How complete operations must be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Level {
    /// As `Local`, but a batch may stay open while others are in flight, so that a burst of requests shares messages.
    Request,
    /// The caller's buffers are free.
    Local,
    /// As `Local`, and the open batch leaves if there is room. Programs count on that after `MPI_Win_flush_local`.
    Sent,
    /// No reply is being sent from the target's window any more.
    Returned,
    /// Applied at the target.
    Remote,
    /// As `Remote`, also for operations whose completion was left to the target's own synchronisation.
    Drained,
}

enum Channel {
    Ring(Box<Producer>),
    Stream(Stream),
}

impl Carrier for Channel {
    #[inline]
    fn has_room(&self) -> bool {
        match self {
            Self::Ring(ring) => ring.has_room(),
            Self::Stream(stream) => stream.has_room(),
        }
    }

    #[inline]
    fn send(&mut self, message: Outgoing<'_>) {
        match self {
            Self::Ring(ring) => ring.send(message),
            Self::Stream(stream) => stream.send(message),
        }
    }

    #[inline]
    fn end_series(&mut self) {
        if let Self::Stream(stream) = self {
            stream.end_series();
        }
    }
}

struct Inner {
    sender: Sender,
    channel: Channel,
}

pub struct Outbox {
    /// Its release is a plain store, where a parking mutex needs a second atomic. No holder waits for a peer.
    inner: SpinMutex<Inner, Yield>,
    /// Copies of the sender's state, for those who only ask.
    done: AtomicU64,
    remote: AtomicU64,
    local: AtomicU64,
    signalled: AtomicU64,
    has_fault: AtomicBool,
    needs_progress: AtomicBool,
    holds_credit: AtomicBool,
    listed: AtomicBool,
    late_replies: Mailbox,
    neighbour: Option<Arc<Neighbour>>,
    pub(crate) race: Race,
}

impl Outbox {
    /// For all windows shared with one process on this host.
    pub fn for_ring(neighbour: Neighbour) -> Arc<Self> {
        let neighbour = Arc::new(neighbour);
        Self::new(Channel::Ring(Box::new(Producer::new(neighbour.clone()))), ring::LIMITS, Some(neighbour))
    }

    /// For one target of one window.
    pub(crate) fn for_stream(wire: Arc<dyn Wire>, target: u32, origin: u32, origin_window: u32) -> Arc<Self> {
        let (stream, limits) = Stream::new(wire, target, origin, origin_window);
        Self::new(Channel::Stream(stream), limits, None)
    }

    fn new(channel: Channel, limits: Limits, neighbour: Option<Arc<Neighbour>>) -> Arc<Self> {
        Arc::new(Self {
            inner: SpinMutex::new(Inner { sender: Sender::new(limits), channel }),
            done: AtomicU64::new(0),
            remote: AtomicU64::new(0),
            local: AtomicU64::new(0),
            signalled: AtomicU64::new(0),
            has_fault: AtomicBool::new(false),
            needs_progress: AtomicBool::new(false),
            holds_credit: AtomicBool::new(false),
            listed: AtomicBool::new(false),
            late_replies: Mailbox::default(),
            neighbour,
            race: Race::default(),
        })
    }

    #[inline]
    fn with<T>(&self, act: impl FnOnce(&mut Sender, &mut Channel) -> T) -> T {
        let mut inner = self.inner.lock();
        let Inner { sender, channel } = &mut *inner;
        let value = act(sender, channel);
        self.mirror(sender, channel);
        value
    }

    #[inline]
    fn mirror(&self, sender: &Sender, channel: &Channel) {
        // Set before the other flag is cleared, so that the agenda does not see a moment without work.
        if let Channel::Stream(stream) = channel
            && stream.holds_credit() != self.holds_credit.load(Relaxed)
        {
            self.holds_credit.store(stream.holds_credit(), SeqCst);
        }
        let tickets = &sender.tickets;
        self.has_fault.store(!sender.faults.is_empty(), Relaxed);
        self.remote.store(tickets.remote, Relaxed);
        self.local.store(tickets.local, Relaxed);
        self.done.store(tickets.done, Release);
        let needs_progress = tickets.issued != if self.neighbour.is_some() { tickets.done } else { tickets.sent };
        if needs_progress != self.needs_progress.load(Relaxed) {
            self.needs_progress.store(needs_progress, SeqCst);
        }
    }

    /// Queues an operation. Returns true if the caller should now wait until there is no backlog.
    #[inline]
    pub(crate) fn push(
        self: &Arc<Self>,
        to: Destination,
        operation: &Operation,
        is_unchecked: bool,
        agenda: &Agenda,
    ) -> bool {
        let is_backlogged = self.with(|sender, channel| {
            sender.push(to, operation, is_unchecked, channel);
            sender.is_backlogged()
        });
        agenda.enlist(self);
        is_backlogged
    }

    /// Has the target only check the operation's range. A flush reports what it finds.
    pub(crate) fn probe(self: &Arc<Self>, to: Destination, operation: &Operation, agenda: &Agenda) {
        self.with(|sender, channel| {
            sender.probe(to, operation.clone(), channel);
            sender.tickets.remote = sender.tickets.issued;
        });
        agenda.enlist(self);
    }

    pub(crate) fn is_backlogged(&self) -> bool {
        self.collect();
        self.inner.lock().sender.is_backlogged()
    }

    /// Has the lock request ride with the next message, and returns that message's ticket.
    pub(crate) fn request_lock(&self, kind: LockKind) -> u64 {
        self.with(|sender, _| {
            sender.leading = if kind == LockKind::Shared { Flags::LOCK_SHARED } else { Flags::LOCK_EXCLUSIVE };
            // The next ticket carries the request, so a flush waits for the grant even with no operation.
            sender.tickets.remote = sender.tickets.issued + 1;
            sender.tickets.remote
        })
    }

    /// Whether a flush would have nothing to wait for and nothing to report.
    #[inline]
    pub(crate) fn is_settled(&self, level: Level) -> bool {
        let wanted = match level {
            Level::Sent | Level::Drained if self.needs_progress.load(Acquire) => return false,
            Level::Request | Level::Local | Level::Sent | Level::Returned => &self.local,
            Level::Remote | Level::Drained => &self.remote,
        };
        wanted.load(Relaxed) <= self.done.load(Acquire) && !self.has_fault.load(Relaxed)
    }

    /// Sends what `level` needs, and returns the ticket to wait for.
    #[inline]
    pub(crate) fn flush(&self, to: Destination, level: Level) -> u64 {
        let is_ring = self.neighbour.is_some();
        self.with(|sender, channel| {
            if level == Level::Sent {
                self.send_open(sender, channel);
            }
            let ticket = match level {
                Level::Request | Level::Local | Level::Sent => sender.tickets.local,
                Level::Returned if is_ring => 0,
                Level::Returned => sender.tickets.lent,
                Level::Drained if is_ring => sender.tickets.issued,
                Level::Remote | Level::Drained => sender.tickets.remote,
            };
            let needs_asking = matches!(level, Level::Remote | Level::Drained) && !is_ring;
            if needs_asking && ticket > sender.tickets.asked.max(sender.tickets.done) {
                sender.finish(to, Flags::ACKNOWLEDGE, channel);
                // Even if an earlier answer covers the operations, this message must not outlive the window.
                sender.tickets.remote = sender.tickets.issued;
                return sender.tickets.issued;
            }
            if ticket > sender.tickets.sent && !(level == Level::Request && sender.has_flights()) {
                sender.seal(channel);
            }
            ticket
        })
    }

    /// Releases the lock behind all operations. A flush waits for that.
    pub(crate) fn unlock(self: &Arc<Self>, to: Destination, agenda: &Agenda) {
        self.with(|sender, channel| {
            sender.finish(to, Flags::UNLOCK | Flags::ACKNOWLEDGE, channel);
            sender.tickets.remote = sender.tickets.issued;
        });
        agenda.enlist(self);
    }

    /// Sends a signal behind all operations. The target's wait for it completes them, so no flush needs to.
    pub(crate) fn signal(self: &Arc<Self>, to: Destination, signal: Flags, agenda: &Agenda) {
        self.with(|sender, channel| {
            sender.finish(to, signal, channel);
            self.signalled.store(sender.tickets.issued, Relaxed);
            // A ring also carries other windows' operations.
            if matches!(channel, Channel::Stream(_)) {
                sender.tickets.remote = sender.tickets.local;
            }
        });
        agenda.enlist(self);
    }

    #[inline]
    pub(crate) fn is_done(&self, ticket: u64) -> bool {
        self.done.load(Acquire) >= ticket || {
            self.collect();
            self.done.load(Acquire) >= ticket
        }
    }

    #[inline]
    pub(crate) fn has_unread_signal(&self) -> bool {
        self.signalled.load(Relaxed) > self.done.load(Acquire)
    }

    pub(crate) fn are_signals_sent(&self) -> bool {
        let is_sent = || self.inner.lock().sender.tickets.sent >= self.signalled.load(Relaxed);
        is_sent() || {
            self.collect();
            is_sent()
        }
    }

    #[inline]
    pub(crate) fn take_fault(&self, window: u32) -> Option<Fault> {
        if self.has_fault.load(Relaxed) { self.with(|sender, _| sender.faults.remove(&window)) } else { None }
    }

    /// The target's memory, where cross-memory attach reaches it.
    #[inline]
    pub(crate) fn cross_memory(&self) -> Option<&dyn Foreign> {
        self.neighbour.as_ref()?.memory.as_deref()
    }

    /// Whether the target has not looked at its rings since it last left a batch unread.
    pub(crate) fn is_target_absent(&self) -> bool {
        match &mut self.inner.lock().channel {
            Channel::Ring(ring) => ring.is_target_absent(),
            Channel::Stream(_) => false,
        }
    }

    /// Takes in what the target has answered, and sends more.
    #[inline]
    fn collect(&self) {
        if self.neighbour.is_some() || self.late_replies.has_mail() {
            self.with(|sender, channel| self.exchange(sender, channel));
        }
    }

    #[inline]
    fn exchange(&self, sender: &mut Sender, channel: &mut Channel) {
        match channel {
            Channel::Ring(ring) => ring.collect(sender),
            Channel::Stream(stream) if self.late_replies.has_mail() => {
                self.late_replies.take().into_iter().for_each(|reply| stream.receive(reply.header, &reply.body, sender))
            }
            Channel::Stream(_) => {}
        }
        sender.pump(channel);
    }

    #[inline]
    fn send_open(&self, sender: &mut Sender, channel: &mut Channel) {
        self.exchange(sender, channel);
        // A batch that cannot leave yet had better go on filling.
        if channel.has_room() {
            sender.seal(channel);
        }
    }

    /// The handler for replies.
    pub(crate) fn receive(self: &Arc<Self>, header: Header, body: &[u8], agenda: &Agenda) {
        let Some(mut inner) = self.inner.try_lock() else {
            self.late_replies.put(Kept::new(header, Records(body, &[])));
            return agenda.enlist(self);
        };
        let Inner { sender, channel } = &mut *inner;
        if let Channel::Stream(stream) = channel {
            stream.receive(header, body, sender);
        }
        self.exchange(sender, channel);
        self.mirror(sender, channel);
        if self.holds_credit.load(Relaxed) {
            agenda.enlist(self);
        }
    }
}

impl Task for Outbox {
    fn listed(&self) -> &AtomicBool {
        &self.listed
    }

    fn has_work(&self) -> bool {
        self.needs_progress.load(SeqCst) || self.holds_credit.load(SeqCst) || self.late_replies.has_mail()
    }

    fn advance(&self) {
        let Some(mut inner) = self.inner.try_lock() else { return };
        let Inner { sender, channel } = &mut *inner;
        self.send_open(sender, channel);
        if let Channel::Stream(stream) = channel {
            stream.rest(sender);
        }
        self.mirror(sender, channel);
    }
}
