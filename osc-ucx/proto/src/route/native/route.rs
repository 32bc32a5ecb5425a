//! Runs the protocols of the rdma route, and keeps the order between them.
//!
//! The route has four queues: the adapter's operations, the offers, the stream of messages, and the notifications that
//! trail the adapter's operations. A flush marks all four.

use super::intrinsic::apply_by_adapter;
use super::offer::Offers;
use super::on_image::{apply_large, move_packed};
use super::target::NativeTarget;
use super::trailing::{Applied, Trailing};
use crate::channel::{Level, Ticket};
use crate::format::{Flags, Header, kind};
use crate::memory::{Backing, Contiguous, NativeSpace};
use crate::policy::{Domain, RouteKind};
use crate::protocol::{Buffers, Epoch, Facts, Protocol, depends_on_grain, select};
use crate::route::counters::CounterPlace;
use crate::route::interface::{Completion, Data, LockWords, Mark, Route, Shortcut, Synchronisation};
use crate::route::message::MessageRoute;
use crate::route::origin::Origin;
use crate::route::staged;
use crate::step::{Cause, Step};
use crate::sync::Signal;
use crate::{Action, Operation, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::*};

pub(in crate::route) struct NativeRoute {
    target: Arc<NativeTarget>,
    domain: Domain,
    offers: Arc<Offers>,
    stream: MessageRoute,
    /// The last batch of the stream that has carried operations together with a signal.
    last_signal: AtomicU64,
    /// These count the puts and gets that the adapter has started, and those that are known to be complete. While the
    /// two are equal, a flush does not flush the adapter. It would otherwise also wait for the last release of a lock,
    /// which takes a round trip.
    started: AtomicU64,
    flushed: AtomicU64,
    trailing: Trailing,
}

impl NativeRoute {
    pub fn new(origin: &Origin, target: Arc<NativeTarget>) -> Self {
        Self {
            domain: origin.plan.domain,
            offers: Offers::new(origin, &target),
            stream: MessageRoute::open(origin, target.rank),
            last_signal: 0.into(),
            started: 0.into(),
            flushed: 0.into(),
            trailing: Trailing::default(),
            target,
        }
    }

    /// Selects the protocol of an operation whose target has this backing.
    #[inline(always)]
    fn protocol(&self, origin: &Origin, operation: &Operation, epoch: Epoch, backing: Backing) -> Protocol {
        if !operation.is_contiguous() || operation.has_device_buffer() {
            return self.protocol_by_measuring(origin, operation, epoch, backing);
        }
        let facts = Facts::of(operation, epoch, backing).with_integers(operation, self.target.uses_intrinsics);
        select(RouteKind::Rdma, self.domain, &facts)
    }

    /// Adds the facts that only scattered data or device buffers have.
    #[inline(never)]
    fn protocol_by_measuring(
        &self,
        origin: &Origin,
        operation: &Operation,
        epoch: Epoch,
        backing: Backing,
    ) -> Protocol {
        let mut facts = Facts::of(operation, epoch, backing).with_integers(operation, self.target.uses_intrinsics);
        if facts.buffers == Buffers::Device {
            let buffer = if operation.source.is_on_device() { &operation.source } else { &operation.result };
            if operation.is_contiguous() && origin.device().is_native_at(buffer.place().at) {
                facts.buffers = Buffers::DeviceForAdapters;
            }
        } else if depends_on_grain(self.domain, &facts) {
            facts = facts.with_grain(operation, origin.wire().tuning().native_block_bytes);
            facts.is_target_attentive = self.offers.is_open();
        }
        select(RouteKind::Rdma, self.domain, &facts)
    }

    #[inline(never)]
    fn issue_to_regions<'a>(
        &'a self,
        origin: &'a Origin,
        operation: &'a Operation,
        epoch: Epoch,
    ) -> Step<'a, Protocol> {
        // Staging checks its pieces, and in the cpu domain the target checks its stream. That saves a read of the region log.
        let may_skip = self.domain == Domain::Cpu || operation.has_device_buffer();
        let protocol = || self.protocol_by_measuring(origin, operation, epoch, Backing::Private);
        let is_checked_later = may_skip && matches!(protocol(), Protocol::Stream | Protocol::Staged);
        let checked =
            if is_checked_later { Step::done(Backing::Private) } else { self.target.check(origin, operation) };
        checked.then(move |backing| self.issue_to(origin, operation, epoch, backing))
    }

    /// Issues an operation whose target has this backing.
    fn issue_to<'a>(
        &'a self,
        origin: &'a Origin,
        operation: &'a Operation,
        epoch: Epoch,
        backing: Backing,
    ) -> Step<'a, Protocol> {
        let (target, is_exclusive) = (&*self.target, epoch == Epoch::Exclusive);
        let mut protocol = self.protocol(origin, operation, epoch, backing);
        if protocol != Protocol::Stream && !self.is_past_signal() {
            return self.after_signal().then(move |()| self.issue_to(origin, operation, epoch, backing));
        }
        if protocol == Protocol::NotifiedOffer && !self.may_offer_notification(origin) {
            protocol = self.protocol_by_measuring(origin, &operation.without_notification(), epoch, backing);
        }
        let issued = match protocol {
            Protocol::Rdma => Step::Done(self.start_rdma(operation)),
            Protocol::Offer => self.offers.push(origin, target, Some(operation), is_exclusive, None),
            Protocol::NotifiedOffer => {
                let pushed = self.offers.push(origin, target, Some(operation), is_exclusive, operation.counter);
                return pushed.map(|()| Protocol::NotifiedOffer);
            }
            Protocol::Stream if operation.counter.is_none() || !self.has_native_work() => {
                let is_checked = self.domain == Domain::Mixed;
                return self.stream.push(origin, operation, epoch, is_checked).map(|()| Protocol::Stream);
            }
            Protocol::Staged => {
                return staged::issue(self, origin, operation, epoch).then_notify(self, origin, operation);
            }
            _ => Step::later(self.issue_in_trips(origin, operation, epoch, protocol)),
        };
        issued.map(move |()| protocol).then_notify(self, origin, operation)
    }

    #[inline(always)]
    fn start_rdma(&self, operation: &Operation) -> Result<()> {
        let outcome = NativeSpace(&*self.target).start(operation, self.target.address);
        self.started.fetch_add(1, SeqCst);
        outcome
    }

    /// Runs a protocol that always takes round trips, without the operation's notification.
    async fn issue_in_trips(
        &self,
        origin: &Origin,
        operation: &Operation,
        epoch: Epoch,
        protocol: Protocol,
    ) -> Result<()> {
        let target = &*self.target;
        match protocol {
            Protocol::PackedRdma => move_packed(origin, target, operation).await,
            // The notification will go through the adapter, behind its other work, so it would move the counter even if
            // the target refused the operation. The range is therefore checked here first.
            Protocol::Stream => {
                target.check(origin, operation).await?;
                self.stream.push(origin, &operation.without_notification(), epoch, false).await
            }
            Protocol::FlushedStream => {
                drop(self.offers.finish_all(origin, target).await);
                self.stream.push(origin, &operation.without_notification(), epoch, false).await?;
                <dyn Route>::flush(&self.stream, origin).await
            }
            _ => {
                let mut turn = self.offers.finish_all(origin, target).await;
                let mut backoff = Some(turn.backoff()).filter(|_| epoch != Epoch::Exclusive);
                let mut under_lock =
                    async |part: &Operation| apply_large(origin, target, backoff.as_deref_mut(), part).await;
                match protocol {
                    Protocol::AdapterAtomics => apply_by_adapter(target, operation, under_lock).await,
                    _ => under_lock(operation).await,
                }
            }
        }
    }

    #[inline]
    fn is_past_signal(&self) -> bool {
        self.stream.is_applied(self.last_signal.load(Relaxed))
    }

    /// Operations that went with `MPI_Win_complete` or a fence may not be applied yet. Only the stream stays behind them
    /// by itself, so every other protocol has to wait.
    #[inline]
    fn after_signal(&self) -> Step<'_> {
        Step::when(Cause::Completion, self.target.rank, || self.is_past_signal())
    }

    /// Says whether a message could overtake an operation of the adapter, or a trailing notification. That may be the
    /// notification of a get whose reply is still being read from the target's window.
    fn has_native_work(&self) -> bool {
        self.trailing.mark(Level::Remote).is_some()
            || self.target.has_writes_to_land()
            || self.target.access.peer.is_busy()
    }

    /// A notification may go in an offer if the target takes those, and the offer can overtake no native operation.
    fn may_offer_notification(&self, origin: &Origin) -> bool {
        self.offers.look_for_answer(origin);
        let started = self.started.load(SeqCst);
        if started > self.flushed.load(Acquire) && !self.target.access.peer.is_busy() {
            self.flushed.fetch_max(started, Release);
        }
        self.is_flushed(started) && self.offers.takes_notifications()
    }

    /// Says whether the first `started` puts and gets are complete, and nothing can overtake a native write any more.
    #[inline]
    fn is_flushed(&self, started: u64) -> bool {
        started <= self.flushed.load(Acquire) && !self.target.has_writes_to_land()
    }

    /// Returns a test for whether the target's CPU has applied all offers and batches sent so far, which a trailing
    /// notification must wait for. Returns None if there are none.
    fn applied_so_far(&self) -> Option<Applied> {
        let offer = self.offers.mark(Level::Remote).map(|offer| (self.offers.clone(), offer));
        let batch = self.stream.unapplied(0).inspect(Ticket::pursue);
        if offer.is_none() && batch.is_none() {
            return None;
        }
        Some(Box::new(move || {
            offer.as_ref().is_none_or(|(offers, offer)| offers.is_applied(*offer))
                && batch.as_ref().is_none_or(Ticket::is_done)
        }))
    }

    /// Polls the queues besides the offers.
    fn poll_others(&self, mark: &mut Mark) -> Result<bool> {
        if !self.stream.is_applied(mark.batch) || !mark.native.as_mut().map_or(Ok(true), |poll| poll())? {
            return Ok(false);
        }
        mark.native = None;
        self.flushed.fetch_max(mark.rdma_operation, Release);
        Ok(self.trailing.poll(mark.notification))
    }
}

impl Route for NativeRoute {
    fn rank(&self) -> u32 {
        self.target.rank
    }

    fn shortcut(&self) -> Shortcut {
        Shortcut::default()
    }
}

impl Data for NativeRoute {
    fn issue<'a>(&'a self, origin: &'a Origin, operation: &'a Operation, epoch: Epoch) -> Step<'a, Protocol> {
        let Some(backing) = self.target.backing else { return self.issue_to_regions(origin, operation, epoch) };
        self.issue_to(origin, operation, epoch, backing)
    }

    fn try_plain(&self, origin: &Origin, data: &Contiguous, offset: u64, epoch: Epoch) -> Option<Result<Protocol>> {
        let operation = &data.at(offset);
        let backing = self.target.backing.filter(|_| matches!(operation.action, Action::Put | Action::Get))?;
        let is_rdma = self.protocol(origin, operation, epoch, backing) == Protocol::Rdma;
        (is_rdma && self.is_past_signal()).then(|| self.start_rdma(operation).map(|()| Protocol::Rdma))
    }

    fn notify<'a>(&'a self, origin: &'a Origin, counter: u32) -> Step<'a> {
        self.after_signal().then(move |()| {
            if self.domain == Domain::Mixed && self.may_offer_notification(origin) {
                return self.offers.push(origin, &self.target, None, false, Some(counter));
            }
            self.offers.hasten(origin, &self.target).map(move |()| {
                self.trailing.push(origin, &self.target, counter, || self.applied_so_far());
            })
        })
    }

    fn check_attached<'a>(&'a self, origin: &'a Origin, operation: &'a Operation) -> Step<'a> {
        self.target.check(origin, operation).map(drop)
    }

    fn open_counters(&self, origin: &Origin, place: &CounterPlace) -> Result<()> {
        self.target.open_counters(origin, place)
    }
}

impl Completion for NativeRoute {
    fn mark<'a>(&'a self, origin: &'a Origin, level: Level) -> Step<'a, Option<Mark>> {
        let rdma_operation = self.started.load(SeqCst);
        let is_flushed = self.is_flushed(rdma_operation);
        let native = match if is_flushed { Ok(None) } else { self.target.flush() } {
            Ok(native) => native,
            Err(error) => return Step::Done(Err(error)),
        };
        let (stream, offer, notification) =
            (self.stream.mark_now(level), self.offers.mark(level), self.trailing.mark(level));
        if is_flushed && stream.is_none() && offer.is_none() && notification.is_none() {
            return Step::done(None);
        }
        // A burst of requests that fetch nothing shares one offer, which the wait for them sends.
        let urgent = if level == Level::Request { self.offers.mark(Level::Results) } else { offer };
        let (offer, notification) = (offer.unwrap_or_default(), notification.unwrap_or_default());
        let mark = Mark { native, rdma_operation, offer, notification, ..stream.unwrap_or_default() };
        self.offers.poll(origin, &self.target, urgent.unwrap_or_default()).map(|_| Some(mark))
    }

    /// The offers come first, because an error of the adapter must not free buffers that an offer may still fill.
    fn poll<'a>(&'a self, origin: &'a Origin, mark: &'a mut Mark) -> Step<'a, bool> {
        let offers = self.offers.poll(origin, &self.target, mark.offer);
        offers.then(|are_done| Step::Done(if are_done { self.poll_others(mark) } else { Ok(false) }))
    }

    fn take_error(&self) -> Result<()> {
        self.offers.take_error().and(self.stream.take_error()).and(self.trailing.take_error())
    }

    fn is_busy(&self) -> bool {
        self.offers.mark(Level::Remote).is_some()
            || self.stream.is_busy()
            || self.trailing.mark(Level::Remote).is_some()
            || !self.is_flushed(self.started.load(SeqCst))
    }

    fn unapplied(&self, known: u64) -> Option<Ticket> {
        self.stream.unapplied(known)
    }

    fn receive_reply(&self, origin: &Origin, header: Header, body: &[u8]) -> bool {
        if header.kind == kind::ANSWER {
            self.offers.receive(header, body)
        } else {
            self.stream.receive_reply(origin, header, body)
        }
    }
}

impl Synchronisation for NativeRoute {
    fn lock_words(&self) -> LockWords<'_> {
        if self.domain == Domain::Cpu {
            self.stream.lock_words()
        } else {
            LockWords::Adapter(&self.target.access.state)
        }
    }

    fn signal(&self, origin: &Origin, signal: Signal) {
        self.stream.signal(origin, signal);
    }

    /// A flush of any level completes the adapter's operations. In the mixed domain the others can go with the signal.
    fn level_before_signal(&self) -> Option<Level> {
        Some(if self.domain == Domain::Mixed { Level::Results } else { Level::Remote })
    }

    fn signal_behind_operations<'a>(&'a self, origin: &'a Origin, signal: Flags) -> Step<'a> {
        self.offers.hand_over(origin, &self.target, move |records| {
            if let Some(batch) = self.stream.signal_with(origin, records, signal) {
                self.last_signal.store(batch, Relaxed);
            }
        })
    }

    fn finish_signals<'a>(&'a self, origin: &'a Origin) -> Step<'a> {
        self.stream.finish_signals(origin)
    }

    fn close(&self) -> Step<'_> {
        let has_releases = self.domain != Domain::Cpu;
        self.offers.finish_last_answer().then(move |()| match has_releases {
            true => Step::later(self.target.finish_releases()),
            false => Step::done(()),
        })
    }
}
