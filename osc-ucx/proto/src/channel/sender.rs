//! A sender is the origin's queue for one ring or stream. It copies small operations into batches, and cuts large ones
//! into pieces as the carrier has room. Each batch and each large operation has a ticket, and tickets complete in
//! order.

use super::sequence::Mailbox;
use crate::format::record::{self, MAX_RECORD_BYTES, RecordFlags};
use crate::format::{Fault, Flags};
use crate::memory::Buffer;
use crate::{Action, Operation, Tuning};
use smallvec::SmallVec;
use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

/// An awaited result takes this much credit: the size of its entry, in a queue that grows by doubling.
pub const FETCH_COST: usize = 2 * size_of::<Fetch>();

/// A destination names the window that a batch is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Destination {
    pub window: u32,
    /// Cross-memory attach reaches the memory that the batch touches, so the origin may apply the batch itself.
    pub is_reachable: bool,
}

/// An intent is what a route knows about an operation besides its contents.
#[derive(Clone, Copy, Default)]
pub struct Intent {
    /// Only the target can tell whether the operation is in range.
    pub is_unchecked: bool,
    /// A signal or a notification follows the operation and tells the target of it. A large source then needs no
    /// acknowledgement.
    pub is_signalled: bool,
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// Sources up to this size are copied into a batch.
    pub inline_bytes: usize,
    /// Larger ones up to this size share a message if they have had to queue.
    pub joined_bytes: usize,
    /// The records and results of a batch may take `batch_bytes`, and those of a piece of a large operation
    /// `message_bytes`.
    pub batch_bytes: usize,
    pub message_bytes: usize,
    /// An operation is cut into smaller pieces, which the target can copy while the origin writes the next, if no more
    /// than this many messages are then in flight.
    pub overlapped_pieces: usize,
    /// A message's source and its results must fit into `message_bytes` together.
    pub is_half_duplex: bool,
}

impl Limits {
    #[inline(always)]
    fn fits_a_batch(&self, operation: &Operation) -> bool {
        let bytes = operation.range.len();
        // A get adds only a record header to the batch, so it may be larger.
        bytes <= self.inline_bytes || operation.action.source_bytes(bytes) == 0 && bytes <= self.batch_bytes / 3
    }
}

/// A message that is about to enter a ring or a stream.
pub struct Outgoing<'a> {
    pub to: Destination,
    pub flags: Flags,
    pub records: &'a [u8],
    pub operations: u32,
    /// The last record's source is still in the user's buffer. This gives the buffer, a start and a length.
    pub source: Option<(&'a Buffer, usize, usize)>,
    pub result_bytes: usize,
}

/// A receipt is how an origin learns that a batch is applied.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Receipt {
    /// The origin sees the state of every batch in shared memory, and must look there to free slots.
    Polled,
    /// The target sends a reply, if the batch has asked for one.
    Acknowledged,
}

/// A carrier takes batches to one target, in order.
pub trait Carrier: Send + 'static {
    const RECEIPT: Receipt;
    fn limits(&self) -> Limits;
    fn has_room(&self) -> bool;
    fn send(&mut self, message: Outgoing<'_>);
    /// Ends a series of sends from the queue. The carrier may hold back messages with `LEND` until this call, to send
    /// them as one.
    fn end_series(&mut self) {}
    /// Tells `sender` of the batches that are applied. `late` has the replies that came while the outbox was locked.
    fn collect(&mut self, sender: &mut Sender, late: &Mailbox);
    /// Returns whether this carrier ties up credit of the process that no coming reply will return.
    fn holds_credit(&self) -> bool {
        false
    }
    /// Progress calls this, possibly seldom. A stream returns tied-up credit if it can, and a ring checks whether its
    /// target is late.
    fn rest(&mut self, _: &mut Sender) {}
}

/// A fetch says where in the caller's memory one result of a reply goes.
struct Fetch {
    buffer: Buffer,
    from: usize,
    bytes: usize,
}

#[derive(Default)]
struct Batch {
    records: Vec<u8>,
    operations: u32,
    fetches: VecDeque<Fetch>,
    result_bytes: usize,
}

enum Content {
    Batch(Batch),
    Transfer(Transfer),
}

/// A transfer is a large operation, which is cut into pieces as it is sent.
struct Transfer {
    operation: Operation,
    record_flags: RecordFlags,
}

struct Item {
    to: Destination,
    /// These flags go on the item's last message.
    flags: Flags,
    content: Content,
}

/// A flight is a message that is sent, but not known to be applied.
struct Flight {
    /// This ticket and all earlier ones are complete once the message is.
    ticket: u64,
    window: u32,
    fetches: usize,
}

/// Each field is the last ticket with some property.
#[derive(Default)]
pub struct Tickets {
    pub issued: u64,
    pub sent: u64,
    pub done: u64,
    /// A remote flush waits for this ticket.
    pub remote: u64,
    /// This ticket is the last that uses the caller's memory.
    pub local: u64,
    /// This ticket is the last that has results or a large source, and that the target will answer.
    pub fetched: u64,
    /// This ticket is the last whose reply may be sent straight from the target's window.
    pub lent: u64,
    /// This ticket is the last that has asked for an acknowledgement.
    pub asked: u64,
}

pub struct Sender {
    limits: Limits,
    pub tickets: Tickets,
    /// Each destination window keeps its first fault here until a flush reports it.
    pub faults: BTreeMap<u32, Fault>,
    /// Each range check that is under way has its tickets here, and the fault that it has found.
    inquiries: Vec<(RangeInclusive<u64>, Option<Fault>)>,
    /// This lock request goes out with the next message.
    pub leading: Flags,
    queue: VecDeque<Item>,
    /// `open` is the batch that is being filled, and comes after the queue. `opened` has its destination and flags
    /// while it is in use.
    open: Batch,
    opened: Option<(Destination, Flags)>,
    queued_bytes: usize,
    flights: VecDeque<Flight>,
    fetches: VecDeque<Fetch>,
    scratch: Vec<u8>,
}

impl Sender {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            tickets: Tickets::default(),
            faults: BTreeMap::new(),
            inquiries: Vec::new(),
            leading: Flags::empty(),
            queue: VecDeque::new(),
            open: Batch::default(),
            opened: None,
            queued_bytes: 0,
            flights: VecDeque::new(),
            fetches: VecDeque::new(),
            scratch: Vec::new(),
        }
    }

    #[inline]
    pub fn is_backlogged(&self) -> bool {
        self.queued_bytes > Tuning::BACKLOG_BYTES
    }

    #[inline]
    pub fn awaited_results(&self) -> usize {
        self.fetches.len()
    }

    /// Queues an operation. Its notification travels in its last message.
    #[inline]
    pub fn push(&mut self, to: Destination, operation: &Operation, intent: Intent, carrier: &mut impl Carrier) {
        let is_copied = self.limits.fits_a_batch(operation)
            && match operation.counter {
                None => self.append(to, &[], operation, carrier),
                Some(counter) => self.append(to, &record::notification(counter, true), operation, carrier),
            };
        if !is_copied {
            self.push_transfer(to, operation, intent, carrier);
        }
        self.tickets.remote = self.tickets.issued;
    }

    /// Queues a notification that belongs to no operation.
    pub fn push_notification(&mut self, to: Destination, counter: u32, carrier: &mut impl Carrier) {
        let notification = record::notification(counter, false);
        self.make_room(to, notification.len(), carrier);
        self.open.records.extend_from_slice(&notification);
        self.tickets.remote = self.tickets.issued;
    }

    /// Copies `prefix` and a small operation into the open batch, unless its layout needs more than one record.
    #[inline(always)]
    fn append(&mut self, to: Destination, prefix: &[u8], operation: &Operation, carrier: &mut impl Carrier) -> bool {
        let bytes = operation.range.len();
        let source_bytes = operation.action.source_bytes(bytes);
        let result_bytes = operation.action.result_bytes(bytes);
        if operation.target.typed.is_some() {
            self.scratch.clear();
            if record::encode(operation, bytes, Tuning::DESCRIPTION_BYTES, RecordFlags::empty(), &mut self.scratch)
                < bytes
            {
                return false;
            }
            self.make_room(to, prefix.len() + self.scratch.len() + source_bytes + result_bytes, carrier);
            self.open.records.extend_from_slice(prefix);
            self.open.records.extend_from_slice(&self.scratch);
        } else {
            self.make_room(to, prefix.len() + record::RECORD_HEADER_BYTES + source_bytes + result_bytes, carrier);
            self.open.records.extend_from_slice(prefix);
            record::encode(operation, bytes, 0, RecordFlags::empty(), &mut self.open.records);
        }
        self.append_data(operation);
        true
    }

    /// Copies a small contiguous operation into the open batch, or into a new one, if no batch has to be closed first.
    #[inline(always)]
    pub fn try_append(&mut self, to: Destination, operation: &Operation) -> bool {
        let bytes = operation.range.len();
        let data_bytes = operation.action.source_bytes(bytes) + operation.action.result_bytes(bytes);
        match self.opened {
            _ if !self.limits.fits_a_batch(operation) => return false,
            None => self.open_batch(to),
            Some(_) if self.can_take(to, record::RECORD_HEADER_BYTES + data_bytes) => {}
            Some(_) => return false,
        }
        record::encode(operation, bytes, 0, RecordFlags::empty(), &mut self.open.records);
        self.append_data(operation);
        self.tickets.remote = self.tickets.issued;
        true
    }

    /// Adds an operation's source behind its record, and notes where its result goes.
    #[inline(always)]
    fn append_data(&mut self, operation: &Operation) {
        let action = operation.action;
        let from = operation.range.start;
        let bytes = operation.range.len();
        let source_bytes = action.source_bytes(bytes);
        self.open.operations += 1;
        if source_bytes != 0 {
            operation.source.append_to(from, source_bytes, &mut self.open.records);
        }
        if action.result_bytes(bytes) != 0 {
            self.open.fetches.push_back(Fetch { buffer: operation.result.clone(), from, bytes });
            self.open.result_bytes += bytes;
            self.tickets.local = self.tickets.issued;
            self.tickets.fetched = self.tickets.issued;
        }
        if action.is_atomic() {
            self.flag_open(Flags::ATOMIC);
        }
    }

    /// Queues records that are encoded already and that ask for no results.
    pub fn push_records(&mut self, to: Destination, records: &[u8], carrier: &mut impl Carrier) {
        self.make_room(to, records.len(), carrier);
        self.open.records.extend_from_slice(records);
        self.flag_open(Flags::ATOMIC);
        self.tickets.remote = self.tickets.issued;
    }

    /// Makes sure that a batch for `to` is open and can take `bytes` more.
    #[inline]
    fn make_room(&mut self, to: Destination, bytes: usize, carrier: &mut impl Carrier) {
        if !self.can_take(to, bytes) {
            self.seal(carrier);
            self.open_batch(to);
        }
    }

    #[inline(always)]
    fn can_take(&self, to: Destination, bytes: usize) -> bool {
        self.opened.is_some_and(|(current, _)| current == to)
            && self.open.records.len() + self.open.result_bytes + bytes <= self.limits.batch_bytes
    }

    #[inline(always)]
    fn open_batch(&mut self, to: Destination) {
        self.opened = Some((to, Flags::empty()));
        self.tickets.issued += 1;
    }

    #[inline(always)]
    fn flag_open(&mut self, more: Flags) {
        if let Some((_, flags)) = &mut self.opened {
            *flags |= more;
        }
    }

    #[inline(never)]
    fn push_transfer(&mut self, to: Destination, operation: &Operation, intent: Intent, carrier: &mut impl Carrier) {
        let mut record_flags = RecordFlags::empty();
        if intent.is_unchecked
            && (operation.target.typed.is_some() || operation.range.len() > self.piece_bytes(operation))
        {
            self.probe(to, operation.clone(), carrier);
            record_flags = RecordFlags::GUARDED;
        }
        self.seal(carrier);
        let has_results = operation.action.result_bytes(1) != 0;
        let flags = if intent.is_signalled && !has_results { Flags::empty() } else { Flags::ACKNOWLEDGE };
        let transfer = Transfer { operation: operation.clone(), record_flags };
        let may_lend = transfer.may_lend();
        self.queue.push_back(Item { to, flags, content: Content::Transfer(transfer) });
        self.queued_bytes += Tuning::QUEUED_COST_BYTES;
        self.tickets.issued += 1;
        self.tickets.local = self.tickets.issued;
        if !flags.is_empty() {
            self.tickets.asked = self.tickets.issued;
            self.tickets.fetched = self.tickets.issued;
        }
        if may_lend {
            self.tickets.lent = self.tickets.issued;
        }
        self.pump(carrier);
    }

    /// Sends a *probe*, which only checks the operation's range. It goes between two acknowledgements, so that the second
    /// reports on it alone. Returns the ticket of the second.
    pub fn inquire(&mut self, to: Destination, operation: &Operation, carrier: &mut impl Carrier) -> u64 {
        if self.tickets.asked != self.tickets.issued {
            self.finish(to, Flags::ACKNOWLEDGE, carrier);
        }
        let first = self.tickets.issued + 1;
        self.probe(to, operation.clone(), carrier);
        self.finish(to, Flags::ACKNOWLEDGE, carrier);
        self.inquiries.push((first..=self.tickets.issued, None));
        self.tickets.issued
    }

    pub fn take_verdict(&mut self, ticket: u64) -> Option<Fault> {
        let index = self.inquiries.iter().position(|(tickets, _)| *tickets.end() == ticket)?;
        self.inquiries.swap_remove(index).1
    }

    fn probe(&mut self, to: Destination, mut operation: Operation, carrier: &mut impl Carrier) {
        operation.action = Action::Put;
        let mut record_flags = RecordFlags::PROBE | RecordFlags::FIRST_PROBE;
        while !operation.range.is_empty() {
            self.make_room(to, record::RECORD_HEADER_BYTES + Tuning::DESCRIPTION_BYTES, carrier);
            let records = &mut self.open.records;
            operation.range.start +=
                record::encode(&operation, MAX_RECORD_BYTES, Tuning::DESCRIPTION_BYTES, record_flags, records);
            record_flags = RecordFlags::PROBE;
        }
    }

    /// Puts `flags` on the open batch for `to`, or on a new empty one, and closes that batch.
    #[inline]
    pub fn finish(&mut self, to: Destination, flags: Flags, carrier: &mut impl Carrier) {
        self.make_room(to, 0, carrier);
        self.flag_open(flags);
        self.seal(carrier);
    }

    /// Closes the open batch, and sends it if nothing is ahead of it.
    #[inline]
    pub fn seal(&mut self, carrier: &mut impl Carrier) {
        let Some((to, flags)) = self.opened.take() else { return };
        if flags.contains(Flags::ACKNOWLEDGE) || self.open.result_bytes != 0 {
            self.tickets.asked = self.tickets.issued;
        }
        if self.queue.is_empty() && carrier.has_room() {
            self.send_batch(to, flags, None, carrier);
        } else {
            let batch = std::mem::take(&mut self.open);
            self.queued_bytes += batch.cost();
            self.queue.push_back(Item { to, flags, content: Content::Batch(batch) });
        }
    }

    /// Sends from the queue while there is room.
    #[inline]
    pub fn pump(&mut self, carrier: &mut impl Carrier) {
        if self.queue.is_empty() {
            return;
        }
        while !self.queue.is_empty() && carrier.has_room() {
            self.send_next(carrier);
        }
        carrier.end_series();
    }

    #[inline(never)]
    fn send_next(&mut self, carrier: &mut impl Carrier) {
        if self.send_joined(carrier) {
            return;
        }
        let Some(mut item) = self.queue.pop_front() else { return };
        match &mut item.content {
            Content::Batch(batch) => {
                self.queued_bytes -= batch.cost();
                self.send_batch(item.to, item.flags, Some(batch), carrier);
            }
            Content::Transfer(transfer) => {
                self.send_piece(item.to, item.flags, transfer, carrier);
                if transfer.operation.range.is_empty() {
                    self.queued_bytes -= Tuning::QUEUED_COST_BYTES;
                } else {
                    self.queue.push_front(item);
                }
            }
        }
    }

    /// Sends the small transfers at the front of the queue in one message. Returns false unless there are several.
    fn send_joined(&mut self, carrier: &mut impl Carrier) -> bool {
        let Some(to) = self.queue.front().map(|item| item.to) else { return false };
        let (most, mut room) = (self.limits.joined_bytes, self.limits.batch_bytes);
        let fitting = self.queue.iter().map_while(|item| {
            let operation = item.as_plain_write().filter(|write| item.to == to && write.range.len() <= most)?;
            room = room.checked_sub(record::RECORD_HEADER_BYTES + operation.range.len())?;
            Some((item.flags, operation))
        });
        let joined: SmallVec<[_; 8]> = fitting.collect();
        if joined.len() < 2 {
            return false;
        }
        let mut flags = std::mem::take(&mut self.leading);
        self.scratch.clear();
        for &(own_flags, operation) in &joined {
            let bytes = record::encode(operation, most, 0, RecordFlags::empty(), &mut self.scratch);
            operation.source.append_to(operation.range.start, bytes, &mut self.scratch);
            flags |= own_flags | if operation.action.is_atomic() { Flags::ATOMIC } else { Flags::empty() };
        }
        let count = joined.len();
        drop(joined);
        carrier.send(Outgoing {
            to,
            flags,
            records: &self.scratch,
            operations: count as u32,
            source: None,
            result_bytes: 0,
        });
        self.queue.drain(..count);
        self.queued_bytes -= count * Tuning::QUEUED_COST_BYTES;
        self.tickets.sent += count as u64;
        self.flights.push_back(Flight { ticket: self.tickets.sent, window: to.window, fetches: 0 });
        true
    }

    /// Sends a batch from the queue, or else the open one.
    #[inline(always)]
    fn send_batch(&mut self, to: Destination, flags: Flags, queued: Option<&mut Batch>, carrier: &mut impl Carrier) {
        let batch = queued.unwrap_or(&mut self.open);
        let flags = flags | std::mem::take(&mut self.leading);
        let operations = std::mem::take(&mut batch.operations);
        let result_bytes = std::mem::take(&mut batch.result_bytes);
        carrier.send(Outgoing { to, flags, records: &batch.records, operations, source: None, result_bytes });
        self.tickets.sent += 1;
        self.flights.push_back(Flight { ticket: self.tickets.sent, window: to.window, fetches: batch.fetches.len() });
        if result_bytes != 0 && self.fetches.is_empty() {
            std::mem::swap(&mut self.fetches, &mut batch.fetches);
        } else if result_bytes != 0 {
            self.fetches.append(&mut batch.fetches);
        }
        batch.records.clear();
    }

    fn piece_bytes(&self, operation: &Operation) -> usize {
        let headers = record::RECORD_HEADER_BYTES * (1 + usize::from(operation.counter.is_some()));
        let description = if operation.target.typed.is_some() { Tuning::DESCRIPTION_BYTES } else { 0 };
        let both_ways = operation.action.source_bytes(1) + operation.action.result_bytes(1);
        let share = if self.limits.is_half_duplex { both_ways.max(1) } else { 1 };
        ((self.limits.message_bytes - headers - description) / share) & !63
    }

    fn send_piece(&mut self, to: Destination, last: Flags, transfer: &mut Transfer, carrier: &mut impl Carrier) {
        let may_lend = transfer.may_lend();
        let &mut Transfer { ref mut operation, record_flags } = transfer;
        let action = operation.action;
        let from = operation.range.start;
        self.scratch.clear();
        let mut limit = self.piece_bytes(operation);
        let pieces = self.flights.len() + operation.range.len().div_ceil(Tuning::OVERLAPPED_PIECE_BYTES);
        if pieces <= self.limits.overlapped_pieces && self.queue.is_empty() {
            limit = limit.min(Tuning::OVERLAPPED_PIECE_BYTES);
        }
        let bytes = record::encode(operation, limit, Tuning::DESCRIPTION_BYTES, record_flags, &mut self.scratch);
        operation.range.start += bytes;
        let mut flags = std::mem::take(&mut self.leading);
        flags.set(Flags::ATOMIC, action.is_atomic());
        flags.set(Flags::LEND, may_lend && record_flags.is_empty());
        if operation.range.is_empty() {
            if let Some(counter) = operation.counter {
                self.scratch.splice(..0, record::notification(counter, true));
            }
            flags |= last;
            self.tickets.sent += 1;
        }
        let source = (action.source_bytes(bytes) != 0).then_some((&operation.source, from, bytes));
        let result_bytes = action.result_bytes(bytes);
        carrier.send(Outgoing { to, flags, records: &self.scratch, operations: 1, source, result_bytes });
        self.flights.push_back(Flight {
            ticket: self.tickets.sent,
            window: to.window,
            fetches: usize::from(result_bytes != 0),
        });
        if result_bytes != 0 {
            self.fetches.push_back(Fetch { buffer: operation.result.clone(), from, bytes });
        }
    }

    /// Frees the memory that a burst of operations has left in the buffers.
    pub fn trim(&mut self) {
        macro_rules! trim {
            ($($buffer:expr => $item:ty),+) => {$(
                if $buffer.is_empty() && $buffer.capacity() * size_of::<$item>() > Tuning::IDLE_BUFFER_BYTES {
                    $buffer = Default::default();
                }
            )+};
        }
        trim!(self.queue => Item, self.flights => Flight, self.fetches => Fetch);
        trim!(self.open.records => u8, self.open.fetches => Fetch, self.scratch => u8);
    }

    /// Notes that the oldest message is applied, and copies its results to the caller's buffers. `is_missing` says
    /// whether the target could not supply the result at a position.
    #[inline]
    pub fn land(&mut self, results: &[u8], mut fault: Option<Fault>, is_missing: impl Fn(usize) -> bool) {
        let Some(flight) = self.flights.pop_front() else { return };
        let mut position = 0;
        for fetch in std::iter::from_fn(|| self.fetches.pop_front()).take(flight.fetches) {
            match results.get(position..position + fetch.bytes) {
                _ if is_missing(position) => {}
                Some(packed) => fetch.buffer.unpack(fetch.from, packed),
                None => fault = Some(Fault::of(Fault::MALFORMED)),
            }
            position += fetch.bytes;
        }
        if let Some(fault) = fault {
            self.note_fault(&flight, fault);
        }
        self.tickets.done = flight.ticket;
    }

    #[cold]
    fn note_fault(&mut self, flight: &Flight, fault: Fault) {
        // All pieces of a large operation but the last carry the previous ticket, which may be a range check's.
        let is_new = flight.ticket > self.tickets.done;
        match self.inquiries.iter_mut().find(|(tickets, _)| is_new && tickets.contains(&flight.ticket)) {
            Some((_, verdict)) => verdict.get_or_insert(fault),
            None => self.faults.entry(flight.window).or_insert(fault),
        };
    }
}

impl Item {
    /// Returns its operation, if that only writes one block, with no range check before it and no notification.
    fn as_plain_write(&self) -> Option<&Operation> {
        let Content::Transfer(Transfer { operation, record_flags }) = &self.content else { return None };
        let is_plain = operation.target.typed.is_none() && operation.counter.is_none() && record_flags.is_empty();
        (is_plain && operation.action.result_bytes(1) == 0).then_some(operation)
    }
}

impl Batch {
    fn cost(&self) -> usize {
        Tuning::QUEUED_COST_BYTES + self.records.len() + self.fetches.len() * size_of::<Fetch>()
    }
}

impl Transfer {
    /// A target that is notified of a get may change its memory at once, so the reply must be a copy.
    fn may_lend(&self) -> bool {
        matches!(self.operation.action, Action::Get)
            && self.operation.target.typed.is_none()
            && self.operation.counter.is_none()
    }
}
