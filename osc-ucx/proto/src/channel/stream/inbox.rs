//! An inbox is the target's end of a window's streams and offers.
//!
//! It never waits. A batch that needs a lock which is taken is *parked*: it is copied, and progress tries it again
//! later.

use crate::Action;
use crate::channel::execute::{Outcome, execute};
use crate::channel::offered::{self, Verdict};
use crate::channel::sequence::{Kept, Mailbox, Sequencer};
use crate::format::{BUNDLED_BYTES, Fault, Flags, Header, MAX_RESULT_BYTES, Records, WordCall, kind};
use crate::memory::Lent;
use crate::memory::Scratch;
use crate::policy::Plan;
use crate::regions::Exposure;
use crate::sync::{Arrival, Calls, LockKind, LockRequest, Signal};
use crate::transport::{Payload, Wire};
use crate::worklist::Task;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::*};
use zerocopy::{FromBytes, IntoBytes};

#[derive(Default)]
enum Lock {
    #[default]
    Free,
    Requested {
        request: LockRequest,
        /// The origin has been told that the guard of `MPI_Win_lock_all` blocks its request.
        has_met_guard: bool,
    },
    Held(LockKind),
}

/// A receiver is the target's end of one origin's stream.
#[derive(Default)]
struct Receiver {
    batches: Sequencer,
    replies: u32,
    lock: Lock,
    outcome: Outcome,
    is_parked: bool,
}

#[derive(Default)]
struct Receivers {
    by_origin: BTreeMap<u32, Receiver>,
    /// The next batch of each of these origins waits for a lock.
    parked: Vec<u32>,
}

/// These are the requests for a rank's window lock that came by message. Stall reports show them.
#[derive(Default)]
pub struct Grants {
    /// These origins hold the lock.
    pub holders: Vec<(u32, LockKind)>,
    /// These origins wait for the lock.
    pub parked: Vec<u32>,
}

/// An inbox is a rank's side of a window as a target. It is made before the window, because a quicker rank may send as
/// soon as its own window exists.
pub struct Inbox {
    /// This is the memory that the rank exposes in the window.
    pub exposure: Exposure,
    pub(crate) wire: Arc<dyn Wire>,
    pub(crate) rank: u32,
    pub(crate) ranks: u32,
    receivers: Mutex<Receivers>,
    late_batches: Mailbox,
    parked_offers: Mailbox,
    /// Other ranks' messages on where their notification counters lie wait here for `MPIX_Win_set_num_notify`.
    pub(crate) counter_places: Mutex<Vec<u8>>,
    /// These ranks of this rank's host have entered a barrier by message, with these calls.
    pub(crate) host_arrivals: Mutex<Vec<(u32, Calls)>>,
    has_parked: AtomicBool,
    listed: AtomicBool,
}

impl Inbox {
    /// Makes the inbox of `rank` in a window of `ranks`.
    pub fn new(exposure: Exposure, wire: Arc<dyn Wire>, rank: u32, ranks: u32) -> Arc<Self> {
        // A quicker rank may lock this one before this one has learnt whether the window has gates, so the guard is set
        // at first.
        exposure.state.set_guard(true);
        Arc::new(Self {
            exposure,
            wire,
            rank,
            ranks,
            receivers: Mutex::default(),
            late_batches: Mailbox::default(),
            parked_offers: Mailbox::default(),
            counter_places: Mutex::default(),
            host_arrivals: Mutex::default(),
            has_parked: AtomicBool::new(false),
            listed: AtomicBool::new(false),
        })
    }

    /// Adapts the inbox to the window's plan. Call it once all ranks have agreed on the plan, and before the memory is
    /// registered.
    pub fn follow(&self, plan: &Plan) {
        if !plan.has_gates() {
            self.exposure.state.set_guard(false);
        }
    }

    /// Handles every kind of message but replies. Returns false if the message is malformed.
    pub fn receive(self: &Arc<Self>, header: Header, records: Records) -> bool {
        match header.kind {
            _ if header.source >= self.ranks || header.result_bytes as usize > MAX_RESULT_BYTES => return false,
            kind::POST => return self.exposure.state.raise(Signal::Post, header.source),
            kind::ROUND => {
                let signal = u8::try_from(header.sequence).map(|round| Signal::Round(round, Arrival(header.cursor)));
                return signal.is_ok_and(|signal| self.exposure.state.raise(signal, header.source));
            }
            kind::ARRIVAL => {
                let calls = Calls::from_bits(header.cursor).filter(|calls| !calls.is_empty());
                self.host_arrivals.lock().extend(calls.map(|calls| (header.source, calls)));
                return calls.is_some();
            }
            kind::WORD_CALL => return self.serve_word_call(header, records).is_some(),
            kind::COUNTERS => self.counter_places.lock().extend(records.0.iter().chain(records.1)),
            kind::BUNDLE => return self.unbundle(records.0) && self.unbundle(records.1),
            // A copy to or from a GPU has to be waited for, which a handler must not do. So the worklist applies these
            // later.
            kind::OFFER if self.exposure.has_device_memory.load(Relaxed) => {
                self.parked_offers.put(Kept::new(header, records))
            }
            kind::BATCH if self.exposure.has_device_memory.load(Relaxed) => {
                self.late_batches.put(Kept::new(header, records))
            }
            kind::OFFER if self.serve_offer(header, records).is_some() => {}
            kind::BATCH => match self.receivers.try_lock() {
                Some(mut receivers) => self.accept(&mut receivers, header, records),
                None => self.late_batches.put(Kept::new(header, records)),
            },
            _ => return false,
        }
        if self.has_work() {
            self.wire.worklist().enlist(self);
        }
        true
    }

    pub(crate) fn grants(&self) -> Option<Grants> {
        let mut grants = Grants::default();
        for (&origin, receiver) in &self.receivers.try_lock()?.by_origin {
            match receiver.lock {
                Lock::Free => {}
                Lock::Requested { .. } => grants.parked.push(origin),
                Lock::Held(kind) => grants.holders.push((origin, kind)),
            }
        }
        Some(grants)
    }

    /// Does an atomic operation on a lock word for another rank. Returns None if the message is malformed.
    fn serve_word_call(&self, call: Header, Records(head, tail): Records) -> Option<()> {
        let body = if head.is_empty() { tail } else { head };
        let old = WordCall::read_from_bytes(body).ok()?.apply(&self.exposure.state, self.ranks)?;
        self.respond(call, kind::WORD_RESULT, old.as_bytes());
        Some(())
    }

    fn respond(&self, to: Header, kind: u16, body: &[u8]) {
        let header = Header { kind, window: to.cursor, source: self.rank, sequence: to.sequence, ..Header::default() };
        self.wire.send(to.source, header.as_bytes(), Payload::Copied(body));
    }

    /// Answers an offer, or parks it. Returns None if the message is malformed.
    fn serve_offer(&self, offer: Header, body: Records) -> Option<()> {
        let mut records = body;
        let origin = self.exposure.state.peer(self.ranks, offer.source)?;
        let number = records.take_number()?;
        let mut results = Scratch::take();
        results.clear();
        results.resize(offer.result_bytes as usize, 0);
        let (sequence, results) = match offered::serve(&self.exposure, origin, number, records, &mut results) {
            Verdict::Applied(code) => (code, &results[..]),
            Verdict::Stale => (Fault::NONE, &[][..]),
            Verdict::Blocked => {
                self.parked_offers.put(Kept::new(offer, body));
                return Some(());
            }
        };
        let answer =
            Header { kind: kind::ANSWER, window: offer.cursor, source: self.rank, sequence, ..Header::default() };
        self.wire.send_aside(offer.source, answer.as_bytes(), results);
        Some(())
    }

    fn unbundle(self: &Arc<Self>, bundle: &[u8]) -> bool {
        bundle.chunks(BUNDLED_BYTES).all(|batch| {
            Header::read_from_prefix(batch)
                .is_ok_and(|(header, record)| header.kind == kind::BATCH && self.receive(header, Records(record, &[])))
        })
    }

    fn accept(&self, receivers: &mut Receivers, header: Header, records: Records) {
        let receiver = receivers.by_origin.entry(header.source).or_default();
        let is_due = header.sequence == receiver.batches.next;
        if !is_due || !self.serve(receiver, header, records) {
            receiver.batches.keep(Kept::new(header, records));
        }
        if self.serve_kept(receiver) && !std::mem::replace(&mut receiver.is_parked, true) {
            receivers.parked.push(header.source);
            self.has_parked.store(true, SeqCst);
        }
    }

    /// Applies the kept batches whose turn has come. Returns whether one is left waiting for a lock.
    fn serve_kept(&self, receiver: &mut Receiver) -> bool {
        while let Some(batch) = receiver.batches.take_due() {
            if !self.serve(receiver, batch.header, Records(&batch.body, &[])) {
                receiver.batches.keep(batch);
                return true;
            }
        }
        false
    }

    /// Applies and answers the batch whose turn it is. Returns false if the batch has to wait for a lock.
    fn serve(&self, receiver: &mut Receiver, header: Header, records: Records) -> bool {
        let reply = &mut *Scratch::take();
        let flags = Flags::from_bits_truncate(header.flags);
        let result_bytes = header.result_bytes as usize;
        if flags.lock().is_some_and(|kind| !self.acquire(&mut receiver.lock, kind, header)) {
            return false;
        }
        let lent = self.lend(flags, records, &receiver.outcome).filter(|lent| lent.as_ptr().len() == result_bytes);
        if lent.is_none() {
            reply.resize(reply.len().max(result_bytes), 0);
            if !execute(&self.exposure, flags, records, &mut reply[..result_bytes], &mut receiver.outcome) {
                return false;
            }
        }
        if flags.contains(Flags::UNLOCK) {
            match std::mem::take(&mut receiver.lock) {
                Lock::Held(kind) => {
                    let Ok(()) = kind.release(&self.exposure.state);
                }
                _ => receiver.outcome.fault = Some(Fault::of(Fault::MALFORMED)),
            }
        }
        receiver.batches.advance();
        if flags.contains(Flags::ACKNOWLEDGE) {
            let payload =
                lent.map_or_else(|| Payload::Copied(report(&mut receiver.outcome, result_bytes, reply)), Payload::Lent);
            self.answer(receiver, header, payload);
        }
        receiver.outcome.missing_results.clear();
        true
    }

    fn acquire(&self, lock: &mut Lock, kind: LockKind, batch: Header) -> bool {
        if matches!(lock, Lock::Free) {
            *lock = Lock::Requested { request: LockRequest::new(kind), has_met_guard: false };
        }
        let Lock::Requested { request, has_met_guard } = lock else { return true };
        let Ok(is_granted) = request.poll(&self.exposure.state, || self.wire.now());
        if is_granted {
            *lock = Lock::Held(kind);
        } else if kind == LockKind::Exclusive && !*has_met_guard && self.exposure.state.is_guarded() {
            // Whoever takes the guard out must wait for other ranks. A handler may not wait, so the origin does it.
            *has_met_guard = true;
            self.respond(batch, kind::GUARD_NOTICE, &[]);
        }
        is_granted
    }

    /// Returns the window memory to send as the reply, with no copy, if the batch is one contiguous get and there is no
    /// fault to report.
    fn lend(&self, flags: Flags, mut records: Records, outcome: &Outcome) -> Option<Lent<'_>> {
        if !flags.contains(Flags::LEND) || outcome.fault.is_some() {
            return None;
        }
        let record =
            records.decode().filter(|record| matches!(record.action, Action::Get) && record.flags.is_empty())?;
        self.exposure.lend(record.offset, record.bytes).filter(|_| records.is_empty())
    }

    fn answer(&self, receiver: &mut Receiver, batch: Header, payload: Payload<'_>) {
        let header = Header {
            kind: kind::REPLY,
            flags: 0,
            window: batch.cursor,
            source: self.rank,
            sequence: receiver.replies,
            cursor: receiver.batches.next,
            result_bytes: batch.result_bytes,
        };
        receiver.replies = receiver.replies.wrapping_add(1);
        self.wire.send(batch.source, header.as_bytes(), payload);
    }
}

/// Builds the body of a reply: the results, then any fault and the positions of missing results.
fn report<'a>(outcome: &mut Outcome, result_bytes: usize, reply: &'a mut Vec<u8>) -> &'a [u8] {
    // When an operation's range check has failed, its later records are skipped without a fault of their own. The reply
    // then needs an empty fault, to carry the positions.
    let skipped = (!outcome.missing_results.is_empty()).then(|| Fault::of(Fault::NONE));
    let Some(fault) = outcome.fault.take().or(skipped) else { return &reply[..result_bytes] };
    reply.truncate(result_bytes);
    reply.extend_from_slice(fault.as_bytes());
    reply.extend_from_slice(outcome.missing_results.as_bytes());
    reply
}

impl Task for Inbox {
    fn listed(&self) -> &AtomicBool {
        &self.listed
    }

    fn has_work(&self) -> bool {
        self.has_parked.load(SeqCst) || self.late_batches.has_mail() || self.parked_offers.has_mail()
    }

    fn advance(&self) {
        if self.parked_offers.has_mail() {
            for offer in self.parked_offers.take() {
                self.serve_offer(offer.header, Records(&offer.body, &[]));
            }
        }
        let Some(mut receivers) = self.receivers.try_lock() else { return };
        for batch in self.late_batches.take() {
            self.accept(&mut receivers, batch.header, Records(&batch.body, &[]));
        }
        let Receivers { by_origin, parked } = &mut *receivers;
        parked.retain(|origin| {
            by_origin.get_mut(origin).is_some_and(|receiver| {
                receiver.is_parked = self.serve_kept(receiver);
                receiver.is_parked
            })
        });
        self.has_parked.store(!parked.is_empty(), SeqCst);
    }
}
