//! The origin's offers to one target of one window: the batch on its way, and the one being filled.

use super::batch::Batch;
use super::line::Line;
use super::take_back::{Unanswered, apply_batches};
use crate::channel::Level;
use crate::format::{Fault, Header};
use crate::route::native::remote_lock::CpuBackoff;
use crate::route::native::target::NativeTarget;
use crate::route::origin::Origin;
use crate::step::{Cause, Step, Wait, until};
use crate::worklist::{Section, Task};
use crate::{Error, Operation, Result, Tuning};
use parking_lot::{Mutex, MutexGuard};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};

/// A flight holds the deadline of the batch that is on offer.
struct Flight {
    deadline: u64,
    /// How often a call has looked for the answer. An origin that was itself outside MPI until after the deadline gives
    /// the transport two turns to deliver it, before it takes the offer back.
    looks: u32,
}

impl Flight {
    /// The deadline of a batch that is never taken back, since only the answer holds its results.
    const FOR_GOOD: u64 = u64::MAX;
}

#[derive(Default)]
struct Batches {
    open: Batch,
    offered: Batch,
    flight: Option<Flight>,
    backoff: CpuBackoff,
}

/// An entry is what a call has yet to put into a batch: the rest of its operation, and its notification.
struct Entry {
    operation: Option<Operation>,
    is_exclusive: bool,
    counter: Option<u32>,
}

/// A turn shows that all batches are applied, and keeps further ones from being applied while it lives.
pub(in crate::route::native) struct Turn<'a> {
    batches: MutexGuard<'a, Batches>,
    _section: Option<Section<'a>>,
}

impl Turn<'_> {
    pub fn backoff(&mut self) -> &mut CpuBackoff {
        &mut self.batches.backoff
    }
}

pub(in crate::route::native) struct Offers {
    line: Line,
    /// Batches are numbered from one. These are the numbers of the last batch that was begun, the last that asks for
    /// results, the last that has left, and the last that is applied.
    begun: AtomicU64,
    fetching: AtomicU64,
    sent: AtomicU64,
    done: AtomicU64,
    has_error: AtomicBool,
    error: Mutex<Option<Error>>,
    listed: AtomicBool,
    rank: u32,
    /// Its holder may pause for the network, so nobody blocks on this lock.
    batches: Mutex<Batches>,
}

impl Offers {
    pub fn new(origin: &Origin, target: &NativeTarget) -> Arc<Self> {
        let window = origin.platform.part(target.rank).window;
        let header = Header { window, source: origin.rank(), cursor: origin.window(), ..Header::default() };
        let (begun, fetching, sent, done, has_error, error, listed, batches) = Default::default();
        let line = Line::new(origin.inbox.wire.clone(), target.access.contact.clone(), target.rank, header);
        Arc::new(Self { line, begun, fetching, sent, done, has_error, error, listed, rank: target.rank, batches })
    }

    /// Says whether a flush sends offers, or applies its batch natively. Progress cannot do that, so it always offers.
    fn is_enabled(&self) -> bool {
        self.line.wire.tuning().offer_patience_trips != 0
    }

    /// Says whether the target gets offers now.
    pub fn is_open(&self) -> bool {
        self.is_enabled() && !self.line.contact.is_away()
    }

    /// A batch that notifies may return only a few bytes, so this is false while an earlier fetch is unfinished.
    pub fn takes_notifications(&self) -> bool {
        self.is_open() && self.is_applied(self.fetching.load(Relaxed))
    }

    /// Queues an operation, a notification, or both. A batch with a notification leaves as soon as the line is free.
    ///
    /// The step is unfinished while there is no room, which a take-back makes if the target does not.
    #[inline]
    pub fn push<'a>(
        self: &'a Arc<Self>,
        origin: &'a Origin,
        target: &'a NativeTarget,
        operation: Option<&Operation>,
        is_exclusive: bool,
        counter: Option<u32>,
    ) -> Step<'a> {
        let mut entry = Entry { operation: operation.cloned(), is_exclusive, counter };
        let leaves = self.line.contact.trip_ns().and_then(|_| self.try_push(origin, &mut entry));
        if leaves == Some(true) { Step::done(()) } else { Step::later(self.finish_push(origin, target, entry, leaves)) }
    }

    /// Gives None if some of the entry is left. Otherwise it says whether the batch will leave without a further call.
    fn try_push(self: &Arc<Self>, origin: &Origin, entry: &mut Entry) -> Option<bool> {
        let mut batches = self.batches.try_lock()?;
        let is_notified = entry.counter.is_some();
        loop {
            let is_first = batches.open.is_empty();
            let is_taken = match (entry.operation.as_mut().filter(|rest| !rest.range.is_empty()), entry.counter) {
                (Some(rest), _) => batches.open.take_from(rest, entry.is_exclusive),
                (None, Some(_)) => entry.counter.take_if(|counter| batches.open.take_notification(*counter)).is_some(),
                (None, None) => break,
            };
            if !is_taken {
                return None;
            }
            let number = self.begun.fetch_add(is_first.into(), SeqCst) + u64::from(is_first);
            if batches.open.result_bytes != 0 {
                self.fetching.fetch_max(number, Relaxed);
            }
        }
        let is_urgent = is_notified || batches.open.is_urgent;
        let leaves = if is_urgent { self.urge(&mut batches) } else { self.may_go_later(&batches.open) };
        drop(batches);
        origin.worklist().enlist(self);
        Some(leaves)
    }

    #[expect(clippy::await_holding_lock, reason = "nobody blocks on this lock")]
    async fn finish_push(
        self: &Arc<Self>,
        origin: &Origin,
        target: &NativeTarget,
        mut entry: Entry,
        mut leaves: Option<bool>,
    ) -> Result<()> {
        target.measure_trip(origin).await?;
        let mut wait = Wait::new(Cause::Credit, self.rank);
        loop {
            leaves = leaves.or_else(|| self.try_push(origin, &mut entry));
            if leaves.is_some() {
                break;
            }
            if let Some(mut batches) = self.batches.try_lock() {
                if self.advance_in_call(origin, &mut batches, true) {
                    self.apply_natively(origin, target, &mut batches).await;
                }
                if batches.open.is_empty() {
                    continue;
                }
            }
            wait.pause().await;
        }
        wait.end().await;
        if leaves == Some(false) {
            self.finish_all(origin, target).await;
        }
        Ok(())
    }

    /// Says whether progress can send the batch, if no flush comes for it.
    ///
    /// A batch whose results would be lost in a take-back can still be sent, if it is never taken back. A flush must
    /// then wait for the target's answer. Only a progress thread gives that answer while the target computes, and the
    /// target is assumed to have one if this rank has.
    fn may_go_later(&self, batch: &Batch) -> bool {
        batch.may_be_offered() || self.line.wire.worklist().has_thread.load(Relaxed)
    }

    /// Makes sure that the open batch gets applied even if no flush follows.
    pub fn hasten<'a>(&'a self, origin: &'a Origin, target: &'a NativeTarget) -> Step<'a> {
        let urge = || self.batches.try_lock().map(|mut batches| self.urge(&mut batches));
        if !self.has_work() || urge() == Some(true) {
            return Step::done(());
        }
        Step::later(async move {
            if !until(Cause::Credit, self.rank, urge).await {
                self.finish_all(origin, target).await;
            }
            Ok(())
        })
    }

    /// Offers the open batch, or leaves that to progress. Returns false if only a call can apply it, natively.
    fn urge(&self, batches: &mut Batches) -> bool {
        if batches.open.is_empty() {
            return true;
        }
        batches.open.is_urgent = self.is_enabled() && batches.open.may_be_offered();
        let is_urgent = batches.open.is_urgent;
        self.offer_if_free(batches);
        is_urgent
    }

    fn offer_if_free(&self, batches: &mut Batches) {
        self.collect(batches);
        if batches.flight.is_none() && !batches.open.is_empty() {
            self.try_offer(batches);
        }
    }

    /// The answer that frees the line may have come since this rank was last inside MPI.
    pub fn look_for_answer(&self, origin: &Origin) {
        if !self.line.is_idle() && !self.line.is_answered() {
            origin.look(Cause::Credit);
        }
    }

    /// Says whether the batches up to `goal` are applied. It takes nothing back, so any thread may ask.
    pub fn is_applied(&self, goal: u64) -> bool {
        self.has_reached(goal) || {
            if let Some(mut batches) = self.batches.try_lock() {
                self.collect(&mut batches);
            }
            self.has_reached(goal)
        }
    }

    /// Gives the last batch that a flush waits for, or None if it has nothing to wait for and nothing to report.
    ///
    /// A local flush and a request wait for all batches, because a later native put could otherwise overtake them.
    #[inline]
    pub fn mark(&self, level: Level) -> Option<u64> {
        let goal = match level {
            Level::Results => self.fetching.load(Relaxed),
            Level::Request | Level::Local | Level::Remote => self.begun.load(SeqCst),
        };
        (!self.has_reached(goal) || self.has_error.load(Relaxed)).then_some(goal)
    }

    #[inline]
    fn has_reached(&self, goal: u64) -> bool {
        self.done.load(Acquire) >= goal
    }

    /// Sends what is due, and says whether the batches up to `goal` are applied. Only a take-back leaves the step unfinished.
    #[inline]
    pub fn poll<'a>(&'a self, origin: &'a Origin, target: &'a NativeTarget, goal: u64) -> Step<'a, bool> {
        if !self.has_reached(goal)
            && let Some(mut batches) = self.batches.try_lock()
            && self.advance_in_call(origin, &mut batches, goal > self.sent.load(Relaxed))
        {
            return Step::later(async move {
                self.apply_natively(origin, target, &mut batches).await;
                Ok(self.has_reached(goal))
            });
        }
        Step::done(self.has_reached(goal))
    }

    pub async fn finish_all<'a>(&'a self, origin: &'a Origin, target: &NativeTarget) -> Turn<'a> {
        let batches = self.settle(origin, target, |batches| !batches.open.is_empty()).await;
        Turn { batches, _section: origin.worklist().begin_section() }
    }

    /// Completes all batches, except that `send` gets the records of the last if they need no answer.
    pub fn hand_over<'a>(
        &'a self,
        origin: &'a Origin,
        target: &'a NativeTarget,
        send: impl FnOnce(&[u8]) + 'a,
    ) -> Step<'a> {
        let must_go = |batches: &Batches| batches.open.result_bytes != 0;
        let finish = move |mut batches: MutexGuard<'_, Batches>| {
            send(&batches.open.records);
            batches.open.clear();
            self.end_batches(&mut batches);
            Ok(())
        };
        match self.batches.try_lock().filter(|batches| batches.flight.is_none() && !must_go(batches)) {
            Some(batches) => Step::Done(finish(batches)),
            None => Step::later(async move { finish(self.settle(origin, target, must_go).await) }),
        }
    }

    /// Pauses until no batch is on its way, and the open one is not one that `must_go`.
    #[expect(clippy::await_holding_lock, reason = "nobody blocks on this lock")]
    async fn settle(
        &self,
        origin: &Origin,
        target: &NativeTarget,
        must_go: fn(&Batches) -> bool,
    ) -> MutexGuard<'_, Batches> {
        let mut wait = Wait::new(Cause::Completion, self.rank);
        loop {
            if let Some(mut batches) = self.batches.try_lock() {
                let needs_open = must_go(&batches);
                if self.advance_in_call(origin, &mut batches, needs_open) {
                    self.apply_natively(origin, target, &mut batches).await;
                }
                if batches.flight.is_none() && !must_go(&batches) {
                    wait.end().await;
                    return batches;
                }
            }
            wait.pause().await;
        }
    }

    #[inline]
    pub fn take_error(&self) -> Result<()> {
        let has_error = self.has_error.load(Relaxed) && self.has_error.swap(false, Relaxed);
        has_error.then(|| self.error.lock().take()).flatten().map_or(Ok(()), Err)
    }

    /// Window numbers are used again, so no offer may outlive its window.
    pub fn finish_last_answer(&self) -> Step<'_> {
        Step::when(Cause::Free, self.rank, || self.line.is_idle())
    }

    /// The handler for answers.
    pub fn receive(&self, header: Header, results: &[u8]) -> bool {
        self.line.receive(header, results)
    }

    /// Takes in the answer, and offers the open batch if the caller needs it. It returns true if the caller should now
    /// apply the batches itself, which progress cannot do.
    fn advance_in_call(&self, origin: &Origin, batches: &mut Batches, needs_open: bool) -> bool {
        self.collect(batches);
        if let Some(flight) = &mut batches.flight {
            flight.looks += 1;
            return flight.looks > 2 && origin.wire().now() > flight.deadline;
        }
        if !needs_open || batches.open.is_empty() {
            return false;
        }
        if !self.line.contact.is_slow() || batches.open.blocks > Tuning::FEW_BLOCKS {
            return !self.try_offer(batches);
        }
        if self.is_line_free() {
            self.line.send_empty_offer(self.deadline(&Batch::default()));
        }
        true
    }

    fn is_line_free(&self) -> bool {
        self.is_open() && self.line.is_idle()
    }

    /// The origin waits about as long as it would take to apply the batch itself.
    fn deadline(&self, batch: &Batch) -> u64 {
        let (wire, trip) = (&self.line.wire, self.line.contact.trip_ns().unwrap_or(0));
        let work = (batch.records.len() + batch.result_bytes) as u64 * Tuning::OFFER_PATIENCE_PER_BYTE_NS
            + batch.blocks as u64 * Tuning::OFFER_PATIENCE_PER_BLOCK_NS;
        (wire.now() + work).saturating_add(trip.saturating_mul(wire.tuning().offer_patience_trips))
    }

    fn try_offer(&self, batches: &mut Batches) -> bool {
        // An urgent batch also goes to a target that is away, since no flush may come to apply it.
        let is_free = if batches.open.is_urgent { self.line.is_idle() } else { self.is_line_free() };
        if !batches.open.may_be_offered() || !is_free {
            return false;
        }
        self.send_open(batches);
        true
    }

    /// The line must be idle.
    fn send_open(&self, batches: &mut Batches) {
        std::mem::swap(&mut batches.open, &mut batches.offered);
        let (number, Batch { records, result_bytes, .. }) = (self.begun.load(Relaxed), &batches.offered);
        self.line.offer(number, records, *result_bytes);
        let deadline =
            if batches.offered.may_be_offered() { self.deadline(&batches.offered) } else { Flight::FOR_GOOD };
        batches.flight = Some(Flight { deadline, looks: 0 });
        self.sent.store(number, Release);
    }

    fn collect(&self, batches: &mut Batches) {
        let Some(answer) = batches.flight.as_ref().and_then(|_| self.line.take_answer()) else { return };
        match answer.fault_code {
            Fault::NONE if batches.offered.deliver(&answer.results) => {}
            code => self.fail(Fault::of(code).into_error(self.rank)),
        }
        batches.flight = None;
        batches.offered.clear();
        self.done.store(self.sent.load(Relaxed), Release);
    }

    /// Takes the offer back, if there is one, and applies the open batch behind it.
    async fn apply_natively(&self, origin: &Origin, target: &NativeTarget, batches: &mut Batches) {
        let Some(_section) = origin.worklist().begin_section() else { return };
        let (batch, number) = (&batches.offered, self.sent.load(Relaxed));
        let offer = batches.flight.as_ref().map(|_| Unanswered { batch, number, line: &self.line });
        match apply_batches(origin, target, &mut batches.backoff, offer, &batches.open).await {
            Ok(false) => return self.collect(batches),
            Ok(true) => {}
            Err(error) => {
                _ = self.line.abandon() || self.line.take_answer().is_some();
                self.fail(error);
            }
        }
        batches.open.clear();
        self.end_batches(batches);
    }

    fn end_batches(&self, batches: &mut Batches) {
        batches.flight = None;
        batches.offered.clear();
        self.sent.store(self.begun.load(Relaxed), Release);
        self.done.store(self.begun.load(Relaxed), Release);
    }

    #[cold]
    fn fail(&self, error: Error) {
        self.error.lock().get_or_insert(error);
        self.has_error.store(true, Relaxed);
    }
}

/// Sends the open batch while the program waits for something else. This may run on the progress thread.
impl Task for Offers {
    fn listed(&self) -> &AtomicBool {
        &self.listed
    }

    fn has_work(&self) -> bool {
        self.begun.load(SeqCst) != self.sent.load(SeqCst)
    }

    fn advance(&self) {
        let Some(mut batches) = self.batches.try_lock() else { return };
        self.offer_if_free(&mut batches);
        // Progress cannot pause for the adapter, so the target's CPU is its only way to apply what is left.
        let is_left = batches.flight.is_none() && !batches.open.is_empty();
        if is_left && self.line.is_idle() && !self.line.contact.is_away() && self.may_go_later(&batches.open) {
            self.send_open(&mut batches);
        }
    }
}
