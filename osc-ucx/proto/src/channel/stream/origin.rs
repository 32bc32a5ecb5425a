//! This is the origin's end of a stream. It numbers the batches, reads the acknowledgements, and limits the
//! unacknowledged bytes to the stream's *credit*.

use crate::Tuning;
use crate::channel::outbox::Outbox;
use crate::channel::sender::{Carrier, FETCH_COST, Limits, Outgoing, Receipt, Sender};
use crate::channel::sequence::{Kept, Mailbox, Sequencer};
use crate::format::record::RECORD_HEADER_BYTES;
use crate::format::{Fault, Flags, Header, MAX_RESULT_BYTES, Records, kind};
use crate::memory::Scratch;
use crate::transport::{Payload, Wire};
use crate::worklist::Worklist;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use zerocopy::{FromBytes, IntoBytes};

pub(crate) struct Stream {
    wire: Arc<dyn Wire>,
    /// The stream may have `credit` bytes unacknowledged, and all streams of the process `process_credit`.
    credit: usize,
    process_credit: usize,
    target: u32,
    /// Every batch carries its sender's rank and the sender's number for the window.
    origin: u32,
    origin_window: u32,
    applied: u32,
    costs: VecDeque<usize>,
    unacknowledged: usize,
    process_unacknowledged: Arc<AtomicUsize>,
    /// This many of the newest unacknowledged bytes count against the process's credit too.
    charged_to_process: usize,
    /// This many bytes were sent since the last message that asked for a reply.
    unasked: usize,
    /// A lock request is unanswered. The stream sends nothing more meanwhile, which bounds what the target has to park.
    awaits_grant: bool,
    replies: Sequencer,
    /// The requests for the pieces of a large get collect here, and leave as one message. On TCP, each message costs
    /// both sides a system call.
    bundle: Vec<u8>,
}

impl Outbox<Stream> {
    /// Handles a reply from the target.
    pub fn receive_reply(self: &Arc<Self>, header: Header, body: &[u8], worklist: &Worklist) {
        self.receive(header, body, worklist, |stream, sender| stream.receive(header, body, sender));
    }
}

impl Stream {
    pub fn new(wire: Arc<dyn Wire>, target: u32, origin: u32, origin_window: u32) -> Self {
        Self {
            credit: wire.tuning().stream_credit_bytes,
            process_credit: wire.tuning().process_credit_bytes,
            process_unacknowledged: wire.worklist().unacknowledged.clone(),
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
        }
    }

    fn is_out_of_credit(&self) -> bool {
        self.unacknowledged >= self.credit || self.process_unacknowledged.load(Relaxed) >= self.process_credit
    }

    fn receive(&mut self, header: Header, body: &[u8], sender: &mut Sender) {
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
        // Only the last of the acknowledged batches can have results, because a batch with results always gets its own
        // reply.
        let mut released = 0;
        for cost in self.costs.drain(..count) {
            sender.land(results, fault, is_missing);
            released += cost;
        }
        self.applied = self.applied.wrapping_add(count as u32);
        self.unacknowledged -= released;
        self.awaits_grant &= !self.costs.is_empty();
        self.limit_charge(self.unacknowledged, sender);
    }

    fn limit_charge(&mut self, bytes: usize, sender: &mut Sender) {
        let surplus = self.charged_to_process.saturating_sub(bytes);
        self.charged_to_process -= surplus;
        self.process_unacknowledged.fetch_sub(surplus, Relaxed);
        if bytes == 0 {
            sender.trim();
        }
        if self.costs.is_empty() {
            self.costs.shrink_to(Tuning::IDLE_MESSAGES);
        }
    }

    /// Charges a message to the credit, and returns the flags with which it must go.
    fn charge(&mut self, message: &Outgoing<'_>) -> Flags {
        let source_bytes = message.source.map_or(0, |(_, _, bytes)| bytes);
        let notes = if message.result_bytes == 0 { 0 } else { message.operations as usize * FETCH_COST };
        let cost = Tuning::MESSAGE_COST_BYTES + message.records.len() + source_bytes + message.result_bytes + notes;
        self.costs.push_back(cost);
        self.unacknowledged += cost;
        self.unasked += cost;
        self.charged_to_process += cost;
        self.process_unacknowledged.fetch_add(cost, Relaxed);
        self.awaits_grant = message.flags.lock().is_some();
        debug_assert!(self.charged_to_process <= self.unacknowledged, "only unacknowledged bytes hold credit");
        let mut flags = message.flags;
        if message.result_bytes != 0 || self.awaits_grant || self.unasked >= self.credit / 2 || self.is_out_of_credit()
        {
            flags |= Flags::ACKNOWLEDGE;
        }
        if flags.contains(Flags::ACKNOWLEDGE) {
            self.unasked = 0;
        }
        flags
    }
}

/// The largest source that is worth copying into a batch of this size.
const fn inline_room(batch_bytes: usize) -> usize {
    batch_bytes / 4 - 1024
}

const _: () = assert!(Tuning::STACK_SOURCE_BYTES <= inline_room(Tuning::SMALLEST_MESSAGE_BYTES));

impl Carrier for Stream {
    const RECEIPT: Receipt = Receipt::Acknowledged;

    fn limits(&self) -> Limits {
        let message_bytes =
            self.wire.message_bytes(self.target).clamp(Tuning::SMALLEST_MESSAGE_BYTES, MAX_RESULT_BYTES);
        let batch_bytes = message_bytes.min(Tuning::STREAM_BATCH_BYTES);
        let inline_bytes = Tuning::STREAM_INLINE_BYTES.min(inline_room(batch_bytes));
        Limits {
            inline_bytes,
            batch_bytes,
            message_bytes,
            joined_bytes: 0,
            overlapped_pieces: 0,
            is_half_duplex: false,
        }
    }

    #[inline]
    fn collect(&mut self, sender: &mut Sender, late: &Mailbox) {
        if late.has_mail() {
            for reply in late.take() {
                self.receive(reply.header, &reply.body, sender);
            }
        }
    }

    #[inline]
    fn holds_credit(&self) -> bool {
        self.charged_to_process != 0 && self.unasked == self.unacknowledged
    }

    /// The process's credit exists to bound its own memory, so messages that have left the process give theirs back.
    fn rest(&mut self, sender: &mut Sender) {
        if self.holds_credit() && self.wire.is_drained(self.target) {
            self.limit_charge(0, sender);
        }
    }

    /// If no reply is on its way, one message may go even without credit, so that it can ask for a reply.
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
        let mut packed = Scratch::take();
        packed.clear();
        // The transport's header has room for a record and its notification, but not for a long description.
        match buffer.lend(from, bytes).filter(|_| message.records.len() <= 2 * RECORD_HEADER_BYTES) {
            Some(source) => {
                packed.extend(header.as_bytes().iter().chain(message.records));
                self.wire.send(self.target, &packed, Payload::Lent(source));
            }
            None => {
                packed.extend_from_slice(message.records);
                buffer.append_to(from, bytes, &mut packed);
                self.wire.send(self.target, header.as_bytes(), Payload::Copied(&packed));
            }
        }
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
