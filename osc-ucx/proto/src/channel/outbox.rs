//! An outbox is a sender and its carrier behind one mutex, which all threads of the origin share.

use super::sender::{Carrier, Destination, Intent, Receipt, Sender, Tickets};
use super::sequence::{Kept, Mailbox};
use crate::format::{Fault, Flags, Header, Records};
use crate::step::{Cause, Step};
use crate::sync::LockKind;
use crate::transport::Wire;
use crate::worklist::{Task, Worklist};
use crate::{Operation, Tuning};
use spin::{Yield, mutex::SpinMutex};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};

/// A level says how complete the operations must be when a flush returns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Level {
    /// The caller's buffers are free. A burst of requests shares messages, which the wait for one of them sends.
    Request,
    /// The caller's buffers are free, and the open batch leaves if there is room. Programs count on that after
    /// `MPI_Win_flush_local`.
    Local,
    /// The results have come. A large source may still be in use, if a signal follows that frees it once it has left.
    Results,
    /// The target has applied the operations.
    Remote,
}

struct Inner<C: ?Sized> {
    sender: Sender,
    carrier: C,
}

pub(crate) struct Outbox<C: ?Sized> {
    /// These atomics mirror the sender's state, so that a question about it needs no mutex.
    done: AtomicU64,
    remote: AtomicU64,
    local: AtomicU64,
    signalled: AtomicU64,
    has_fault: AtomicBool,
    needs_progress: AtomicBool,
    holds_credit: AtomicBool,
    listed: AtomicBool,
    late_replies: Mailbox,
    /// A spin mutex is released by a plain store, where a parking mutex needs a second atomic. Spinning is safe because
    /// no holder waits for another rank.
    inner: SpinMutex<Inner<C>, Yield>,
}

impl<C: ?Sized> Outbox<C> {
    /// Returns whether a flush would have nothing to wait for and no fault to report.
    #[inline]
    pub fn is_settled(&self, level: Level) -> bool {
        let wanted = match level {
            Level::Request | Level::Local if self.needs_progress.load(Acquire) => return false,
            Level::Request | Level::Local | Level::Results => &self.local,
            Level::Remote => &self.remote,
        };
        wanted.load(Relaxed) <= self.done.load(Acquire) && !self.has_fault.load(Relaxed)
    }

    /// Says whether it is settled both at [`Level::Remote`] and at [`Level::Results`].
    #[inline(always)]
    pub fn is_wholly_settled(&self) -> bool {
        let (remote, local) = (self.remote.load(Relaxed), self.local.load(Relaxed));
        let done = self.done.load(Acquire);
        remote <= done && local <= done && !self.has_fault.load(Relaxed)
    }

    /// Says whether anything is under way, even what is left to the target's own synchronisation.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.needs_progress.load(Acquire) || !self.is_settled(Level::Remote)
    }
}

impl<C: Carrier> Outbox<C> {
    const IS_POLLED: bool = matches!(C::RECEIPT, Receipt::Polled);

    pub fn new(carrier: C) -> Arc<Self> {
        Arc::new(Self {
            inner: SpinMutex::new(Inner { sender: Sender::new(carrier.limits()), carrier }),
            done: AtomicU64::new(0),
            remote: AtomicU64::new(0),
            local: AtomicU64::new(0),
            signalled: AtomicU64::new(0),
            has_fault: AtomicBool::new(false),
            needs_progress: AtomicBool::new(false),
            holds_credit: AtomicBool::new(false),
            listed: AtomicBool::new(false),
            late_replies: Mailbox::default(),
        })
    }

    #[inline(always)]
    fn with<T>(&self, act: impl FnOnce(&mut Sender, &mut C) -> T) -> T {
        let mut inner = self.inner.lock();
        let Inner { sender, carrier } = &mut *inner;
        let value = act(sender, carrier);
        self.mirror(sender, carrier);
        value
    }

    #[inline]
    fn mirror(&self, sender: &Sender, carrier: &C) {
        // `holds_credit` is set before `needs_progress` is cleared. Otherwise the worklist could see both clear for a
        // moment, and drop the outbox.
        if carrier.holds_credit() != self.holds_credit.load(Relaxed) {
            self.holds_credit.store(carrier.holds_credit(), SeqCst);
        }
        let tickets = &sender.tickets;
        self.has_fault.store(!sender.faults.is_empty(), Relaxed);
        self.remote.store(tickets.remote, Relaxed);
        self.local.store(tickets.local, Relaxed);
        self.done.store(tickets.done, Release);
        let needs_progress = tickets.issued != if Self::IS_POLLED { tickets.done } else { tickets.sent };
        // The worklist must not miss new work, but may see finished work late.
        match (self.needs_progress.load(Relaxed), needs_progress) {
            (false, true) => self.needs_progress.store(true, SeqCst),
            (true, false) => self.needs_progress.store(false, Release),
            _ => {}
        }
    }

    /// Queues an operation, and sends it if it has a notification. It returns false if the caller should now make room,
    /// because too much is queued or because the notification could not leave.
    #[inline]
    pub fn push(self: &Arc<Self>, to: Destination, operation: &Operation, intent: Intent, worklist: &Worklist) -> bool {
        let has_room = self.with(|sender, carrier| {
            sender.push(to, operation, intent, carrier);
            if operation.counter.is_some() { Self::send_notification(sender, carrier) } else { !sender.is_backlogged() }
        });
        worklist.enlist(self);
        has_room
    }

    /// Queues a small contiguous operation as [`Self::push`] does, unless a batch would have to leave.
    #[inline(always)]
    pub fn try_append(self: &Arc<Self>, to: Destination, operation: &Operation, wire: &dyn Wire) -> bool {
        let mut inner = self.inner.lock();
        let sender = &mut inner.sender;
        let earlier = sender.tickets.issued;
        if !sender.try_append(to, operation) {
            return false;
        }
        self.remote.store(sender.tickets.remote, Relaxed);
        self.local.store(sender.tickets.local, Relaxed);
        // The worklist knows of a batch that was open already.
        if sender.tickets.issued != earlier {
            self.needs_progress.store(true, SeqCst);
            drop(inner);
            wire.worklist().enlist(self);
        }
        true
    }

    /// Queues and sends a notification that belongs to no operation. It returns what [`Self::push`] does.
    pub fn notify(self: &Arc<Self>, to: Destination, counter: u32, worklist: &Worklist) -> bool {
        let has_left = self.with(|sender, carrier| {
            sender.push_notification(to, counter, carrier);
            Self::send_notification(sender, carrier)
        });
        worklist.enlist(self);
        has_left
    }

    /// This does not look for answers first, which would take a cache line from the target.
    #[inline]
    fn send_notification(sender: &mut Sender, carrier: &mut C) -> bool {
        if carrier.has_room() {
            sender.seal(carrier);
        }
        sender.tickets.sent == sender.tickets.issued
    }

    /// Sends everything that the carrier has room for.
    pub fn send(&self) {
        self.with(|sender, carrier| self.send_open(sender, carrier));
    }

    /// Declares the caller's sources free without an acknowledgement, if all of them are sent and `is_drained` says
    /// that the transport has let go of them.
    pub fn release_sources(&self, is_drained: impl FnOnce() -> bool) {
        self.with(|Sender { tickets, .. }, _| {
            if tickets.fetched < tickets.local && tickets.local <= tickets.sent && is_drained() {
                tickets.local = tickets.fetched;
            }
        });
    }

    /// Asks the target to check the operation's range without applying it. Returns the ticket for
    /// [`Self::take_verdict`].
    pub fn inquire(self: &Arc<Self>, to: Destination, operation: &Operation, worklist: &Worklist) -> u64 {
        let ticket = self.with(|sender, carrier| sender.inquire(to, operation, carrier));
        worklist.enlist(self);
        ticket
    }

    /// Returns what the target's range check has found wrong, once the ticket is done. No flush reports this fault.
    pub fn take_verdict(&self, ticket: u64) -> Option<Fault> {
        self.with(|sender, _| sender.take_verdict(ticket))
    }

    pub fn is_backlogged(&self) -> bool {
        self.collect();
        self.inner.lock().sender.is_backlogged()
    }

    /// Adds a lock request to the next message, and returns that message's ticket.
    pub fn request_lock(&self, kind: LockKind) -> u64 {
        self.with(|sender, _| {
            sender.leading = if kind == LockKind::Shared { Flags::LOCK_SHARED } else { Flags::LOCK_EXCLUSIVE };
            // The next ticket carries the request, so a flush waits for the grant even with no operation.
            sender.tickets.remote = sender.tickets.issued + 1;
            sender.tickets.remote
        })
    }

    /// Sends what `level` needs, and returns the ticket to wait for.
    #[inline]
    pub fn flush(&self, to: Destination, level: Level) -> u64 {
        self.with(|sender, carrier| {
            if level == Level::Local {
                self.send_open(sender, carrier);
            }
            let ticket = match level {
                Level::Request | Level::Local => sender.tickets.local,
                Level::Results => sender.tickets.fetched,
                Level::Remote => sender.tickets.remote,
            };
            let is_in_burst = level == Level::Request && sender.awaited_results() >= Tuning::REQUESTS_BEFORE_BATCHING;
            if is_in_burst && ticket == sender.tickets.fetched {
                ticket
            } else {
                Self::ask(sender, carrier, to, ticket)
            }
        })
    }

    /// Sends every batch, even those that no flush waits for, and returns the ticket of the last.
    pub fn send_all(&self, to: Destination) -> u64 {
        self.with(|sender, carrier| Self::ask(sender, carrier, to, sender.tickets.issued))
    }

    /// The target sends the reply to a large get straight from its window. An unlock or a signal would let that memory
    /// change, so they must wait until such replies have come.
    #[inline]
    pub fn after_lent_replies(&self, rank: u32) -> Step<'_> {
        let lent = if self.is_settled(Level::Results) { 0 } else { self.inner.lock().sender.tickets.lent };
        Step::when(Cause::Completion, rank, move || self.is_done(lent))
    }

    /// Makes sure that the origin will learn when `ticket` is applied.
    pub(super) fn ask_for(&self, to: Destination, ticket: u64) {
        self.with(|sender, carrier| Self::ask(sender, carrier, to, ticket));
    }

    /// Sends what is needed to learn that `ticket` is applied, and returns the ticket whose answer will show it.
    #[inline]
    fn ask(sender: &mut Sender, carrier: &mut C, to: Destination, ticket: u64) -> u64 {
        let Tickets { asked, fetched, done, .. } = sender.tickets;
        if !Self::IS_POLLED && ticket > asked.max(fetched).max(done) {
            sender.finish(to, Flags::ACKNOWLEDGE, carrier);
            // A flush must wait for this message even if an earlier answer covers the operations. Otherwise the message
            // could arrive after the window is freed.
            sender.tickets.remote = sender.tickets.issued;
            return sender.tickets.issued;
        }
        if ticket > sender.tickets.sent {
            sender.seal(carrier);
        }
        ticket
    }

    /// Returns the last ticket that a remote flush would wait for, unless it is done.
    #[inline]
    pub fn last_unapplied(&self) -> Option<u64> {
        Some(self.remote.load(Relaxed)).filter(|&ticket| ticket > self.done.load(Acquire))
    }

    /// Sends the release of the window lock behind all operations. The next flush waits for it.
    pub fn unlock(self: &Arc<Self>, to: Destination, worklist: &Worklist) {
        self.with(|sender, carrier| {
            sender.finish(to, Flags::UNLOCK | Flags::ACKNOWLEDGE, carrier);
            sender.tickets.remote = sender.tickets.issued;
        });
        worklist.enlist(self);
    }

    /// Sends a signal behind all operations. The target waits for that signal, which completes the operations, so no
    /// flush has to. Their sources are free once the signal is sent and the transport is drained.
    pub fn signal(self: &Arc<Self>, to: Destination, signal: Flags, worklist: &Worklist) {
        self.with(|sender, carrier| {
            sender.finish(to, signal, carrier);
            self.signalled.store(sender.tickets.issued, Relaxed);
            // A ring also holds other windows' operations, whose flushes still need these tickets.
            if !Self::IS_POLLED {
                sender.tickets.remote = sender.tickets.fetched;
                sender.tickets.local = sender.tickets.fetched;
            }
        });
        worklist.enlist(self);
    }

    /// Sends `records` and then a signal, as [`Self::signal`] does. If any operation is not known to be applied, the
    /// signal asks for an acknowledgement, and its ticket is returned.
    pub fn signal_with(
        self: &Arc<Self>,
        to: Destination,
        records: &[u8],
        signal: Flags,
        worklist: &Worklist,
    ) -> Option<u64> {
        if !records.is_empty() {
            self.with(|sender, carrier| sender.push_records(to, records, carrier));
        }
        let has_operations = !self.is_settled(Level::Remote);
        self.signal(to, if has_operations { signal | Flags::ACKNOWLEDGE } else { signal }, worklist);
        has_operations.then(|| self.signalled.load(Relaxed))
    }

    #[inline]
    pub fn is_done(&self, ticket: u64) -> bool {
        self.done.load(Acquire) >= ticket || {
            self.collect();
            self.done.load(Acquire) >= ticket
        }
    }

    #[inline]
    pub fn has_unread_signal(&self) -> bool {
        self.signalled.load(Relaxed) > self.done.load(Acquire)
    }

    pub fn are_signals_sent(&self) -> bool {
        let is_sent = || self.inner.lock().sender.tickets.sent >= self.signalled.load(Relaxed);
        is_sent() || {
            self.collect();
            is_sent()
        }
    }

    #[inline]
    pub fn take_fault(&self, window: u32) -> Option<Fault> {
        if self.has_fault.load(Relaxed) { self.with(|sender, _| sender.faults.remove(&window)) } else { None }
    }

    pub(super) fn with_carrier<T>(&self, act: impl FnOnce(&mut C) -> T) -> T {
        act(&mut self.inner.lock().carrier)
    }

    /// Takes in what the target has answered, and sends more.
    #[inline]
    fn collect(&self) {
        if Self::IS_POLLED || self.late_replies.has_mail() {
            self.with(|sender, carrier| self.exchange(sender, carrier));
        }
    }

    #[inline]
    fn exchange(&self, sender: &mut Sender, carrier: &mut C) {
        carrier.collect(sender, &self.late_replies);
        sender.pump(carrier);
    }

    #[inline]
    fn send_open(&self, sender: &mut Sender, carrier: &mut C) {
        self.exchange(sender, carrier);
        // A batch that cannot leave yet stays open, so that it goes on filling.
        if carrier.has_room() {
            sender.seal(carrier);
        }
    }

    /// Handles a reply. `accept` gives it to the carrier, unless the mutex is taken; then the reply waits in the
    /// mailbox.
    pub(super) fn receive(
        self: &Arc<Self>,
        header: Header,
        body: &[u8],
        worklist: &Worklist,
        accept: impl FnOnce(&mut C, &mut Sender),
    ) {
        let Some(mut inner) = self.inner.try_lock() else {
            self.late_replies.put(Kept::new(header, Records(body, &[])));
            return worklist.enlist(self);
        };
        let Inner { sender, carrier } = &mut *inner;
        accept(carrier, sender);
        self.exchange(sender, carrier);
        self.mirror(sender, carrier);
        if self.holds_credit.load(Relaxed) {
            worklist.enlist(self);
        }
    }
}

impl<C: Carrier> Task for Outbox<C> {
    fn listed(&self) -> &AtomicBool {
        &self.listed
    }

    fn has_work(&self) -> bool {
        self.needs_progress.load(SeqCst) || self.holds_credit.load(SeqCst) || self.late_replies.has_mail()
    }

    fn advance(&self) {
        let Some(mut inner) = self.inner.try_lock() else { return };
        let Inner { sender, carrier } = &mut *inner;
        self.send_open(sender, carrier);
        carrier.rest(sender);
        self.mirror(sender, carrier);
    }
}
