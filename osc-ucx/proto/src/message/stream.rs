//! The origin's end of a message stream: sequence numbers, acknowledgements and credit.

use super::Fault;
use super::scratch::with_scratch;
use super::sender::{Carrier, FETCH_COST, Limits, Outgoing, Sender};
use super::sequence::{Kept, Sequencer};
use super::wire::{Flags, Header, MAX_RESULT_BYTES, RECORD_HEADER_BYTES, Records, kind};
use crate::platform::{Payload, Wire};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use zerocopy::{FromBytes, IntoBytes};

/// The unacknowledged bytes of one stream, results included.
const CREDIT_BYTES: usize = 4 << 20;
/// Past this many unacknowledged bytes in the process, each stream sends one message at a time.
const PROCESS_CREDIT_BYTES: usize = 32 << 20;
/// What a message counts for besides its bytes.
const MESSAGE_COST: usize = 1024;
const IDLE_COSTS: usize = 128;
const INLINE_BYTES: usize = 16 << 10;
const SMALLEST_MESSAGE_BYTES: usize = 8 << 10;

pub(super) struct Stream {
    wire: Arc<dyn Wire>,
    target: u32,
    /// What every batch says about its sender.
    origin: u32,
    origin_window: u32,
    applied: u32,
    costs: VecDeque<usize>,
    unacknowledged: usize,
    process_unacknowledged: Arc<AtomicUsize>,
    /// The newest of the unacknowledged bytes, which count against the process too.
    charged_to_process: usize,
    /// The bytes sent since the last message that will be answered.
    unasked: usize,
    /// A lock request is unanswered. Holding back meanwhile bounds what the target has to park.
    awaits_grant: bool,
    replies: Sequencer,
    /// Requests for lent pieces, which leave as one message: on TCP each would cost both sides a system call.
    bundle: Vec<u8>,
}

impl Stream {
    pub fn new(wire: Arc<dyn Wire>, target: u32, origin: u32, origin_window: u32) -> (Self, Limits) {
        let message_bytes = wire.message_bytes().clamp(SMALLEST_MESSAGE_BYTES, MAX_RESULT_BYTES);
        let limits =
            Limits { inline_bytes: INLINE_BYTES.min(message_bytes / 4 - 1024), message_bytes, is_half_duplex: false };
        let stream = Self {
            process_unacknowledged: wire.agenda().unacknowledged.clone(),
            wire,
            target,
            origin,
            origin_window,
            applied: 0,
            costs: VecDeque::new(),
            unacknowledged: 0,
            charged_to_process: 0,
            unasked: 0,
            awaits_grant: false,
            replies: Sequencer::default(),
            bundle: Vec::new(),
        };
        (stream, limits)
    }

    fn is_out_of_credit(&self) -> bool {
        self.unacknowledged >= CREDIT_BYTES || self.process_unacknowledged.load(Relaxed) >= PROCESS_CREDIT_BYTES
    }

    pub fn receive(&mut self, header: Header, body: &[u8], sender: &mut Sender) {
        if header.sequence != self.replies.next {
            return self.replies.keep(Kept::new(header, Records(body, &[])));
        }
        self.accept(header, body, sender);
        while let Some(reply) = self.replies.take_due() {
            self.accept(reply.header, &reply.body, sender);
        }
    }

    fn accept(&mut self, header: Header, body: &[u8], sender: &mut Sender) {
        self.replies.advance();
        let (results, report) = body.split_at(body.len().min(header.result_bytes as usize));
        let (fault, missing) =
            Fault::read_from_prefix(report).map_or((None, &[][..]), |(fault, rest)| (Some(fault), rest));
        let fault = fault.filter(|fault| fault.code != Fault::NONE);
        let is_garbled = fault.is_some_and(|fault| fault.code == Fault::MALFORMED);
        let is_missing = |position: usize| is_garbled || missing.chunks(4).any(|at| at == (position as u32).as_bytes());
        let count = (header.cursor.wrapping_sub(self.applied) as usize).min(self.costs.len());
        // Only the last of these can have results: a batch that has any is answered by itself.
        let released: usize = self.costs.drain(..count).inspect(|_| sender.land(results, fault, is_missing)).sum();
        self.applied = self.applied.wrapping_add(count as u32);
        self.unacknowledged -= released;
        self.awaits_grant &= !self.costs.is_empty();
        self.limit_charge(self.unacknowledged, sender);
    }

    /// Whether the process has credit tied up here that no answer is on its way to return.
    #[inline]
    pub fn holds_credit(&self) -> bool {
        self.charged_to_process != 0 && self.unasked == self.unacknowledged
    }

    /// Returns that credit once the messages have left: the process's credit bounds its own memory, and they use none.
    pub fn rest(&mut self, sender: &mut Sender) {
        if self.holds_credit() && self.wire.is_drained(self.target) {
            self.limit_charge(0, sender);
        }
    }

    fn limit_charge(&mut self, bytes: usize, sender: &mut Sender) {
        let surplus = self.charged_to_process.saturating_sub(bytes);
        self.charged_to_process -= surplus;
        self.process_unacknowledged.fetch_sub(surplus, Relaxed);
        if bytes == 0 {
            sender.trim();
        }
        if self.costs.is_empty() {
            self.costs.shrink_to(IDLE_COSTS);
        }
    }

    /// Charges a message to the credit, and returns the flags with which it must go.
    fn charge(&mut self, message: &Outgoing<'_>) -> Flags {
        let source_bytes = message.source.map_or(0, |(_, _, bytes)| bytes);
        let notes = if message.result_bytes == 0 { 0 } else { message.operations as usize * FETCH_COST };
        let cost = MESSAGE_COST + message.records.len() + source_bytes + message.result_bytes + notes;
        self.costs.push_back(cost);
        self.unacknowledged += cost;
        self.unasked += cost;
        self.charged_to_process += cost;
        self.process_unacknowledged.fetch_add(cost, Relaxed);
        self.awaits_grant = message.flags.lock().is_some();
        let mut flags = message.flags;
        if message.result_bytes != 0 || self.awaits_grant || self.unasked >= CREDIT_BYTES / 2 || self.is_out_of_credit()
        {
            flags |= Flags::ACKNOWLEDGE;
        }
        if flags.contains(Flags::ACKNOWLEDGE) {
            self.unasked = 0;
        }
        flags
    }
}

impl Carrier for Stream {
    /// With no answer on its way, one message may always go, to ask for one.
    #[inline]
    fn has_room(&self) -> bool {
        !self.awaits_grant && (!self.is_out_of_credit() || self.unasked == self.unacknowledged)
    }

    fn send(&mut self, message: Outgoing<'_>) {
        let header = Header {
            kind: kind::BATCH,
            window: message.to.window,
            source: self.origin,
            sequence: self.applied.wrapping_add(self.costs.len() as u32),
            cursor: self.origin_window,
            result_bytes: message.result_bytes as u32,
            flags: self.charge(&message).bits(),
        };
        if message.flags.contains(Flags::LEND) {
            self.bundle.extend(header.as_bytes().iter().chain(message.records));
            return;
        }
        self.end_series();
        let Some((buffer, from, bytes)) = message.source else {
            return self.wire.send(self.target, header.as_bytes(), Payload::Copied(message.records));
        };
        with_scratch(|packed| {
            packed.clear();
            match buffer.as_slice(from, bytes).filter(|_| message.records.len() == RECORD_HEADER_BYTES) {
                Some(source) => {
                    packed.extend(header.as_bytes().iter().chain(message.records));
                    self.wire.send(self.target, packed, Payload::Lent(source));
                }
                None => {
                    packed.extend_from_slice(message.records);
                    buffer.append_to(from, bytes, packed);
                    self.wire.send(self.target, header.as_bytes(), Payload::Copied(packed));
                }
            }
        })
    }

    fn end_series(&mut self) {
        if let Ok((first, _)) = Header::read_from_prefix(&self.bundle) {
            let header = Header { kind: kind::BUNDLE, ..first };
            self.wire.send(self.target, header.as_bytes(), Payload::Copied(&self.bundle));
            self.bundle.clear();
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.process_unacknowledged.fetch_sub(self.charged_to_process, Relaxed);
    }
}
