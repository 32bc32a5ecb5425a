//! The format of messages. Integers have the host's byte order, and nothing is aligned.

use crate::sync::{LockKind, Signal};
use crate::{Action, Operation};
use osc_data::{Element, Op, Reduction, Runs, Shape};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// No batch asks for more result bytes.
pub const MAX_RESULT_BYTES: usize = 1 << 20;
/// No record covers more bytes of the target.
pub const MAX_RECORD_BYTES: usize = 16 << 20;

bitflags::bitflags! {
    /// What happens before and after the records of a batch.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u16 {
        const LOCK_SHARED = 1;
        const LOCK_EXCLUSIVE = 1 << 1;
        const UNLOCK = 1 << 2;
        const COMPLETE = 1 << 3;
        const PAIR_FENCE = 1 << 4;
        const ACKNOWLEDGE = 1 << 5;
        /// Some record needs the accumulate lock.
        const ATOMIC = 1 << 6;
        /// The batch is one contiguous get, whose reply may be sent straight from the window.
        const LEND = 1 << 7;
    }
}

impl Flags {
    pub fn lock(self) -> Option<LockKind> {
        let shared = self.contains(Self::LOCK_SHARED).then_some(LockKind::Shared);
        self.contains(Self::LOCK_EXCLUSIVE).then_some(LockKind::Exclusive).or(shared)
    }

    #[inline]
    pub fn signal(self) -> Option<Signal> {
        let fence = self.contains(Self::PAIR_FENCE).then_some(Signal::PairFence);
        self.contains(Self::COMPLETE).then_some(Signal::Complete).or(fence)
    }
}

pub mod kind {
    pub const BATCH: u16 = 1;
    pub const REPLY: u16 = 2;
    /// A post, or a round of the barrier: outside every stream.
    pub const POST: u16 = 3;
    pub const ROUND: u16 = 4;
    /// The requests for several pieces of a large get: batches, each a header and one bare record.
    pub const BUNDLE: u16 = 5;
    /// A line for rank 0 to print. The sequence number is that of its habit.
    pub const WARNING: u16 = 6;
}

/// Starts every message.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Header {
    pub kind: u16,
    pub flags: u16,
    /// The receiver's number for the window.
    pub window: u32,
    pub source: u32,
    /// Batches and replies are each numbered from zero. For a barrier, the round.
    pub sequence: u32,
    /// In a batch, the sender's number for the window. In a reply, how many batches are applied. For a barrier, the
    /// arrival.
    pub cursor: u32,
    /// The results that a batch asks for, or that a reply starts with. A failure report follows them.
    pub result_bytes: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
struct RecordHeader {
    verb: u8,
    op: u8,
    element: u8,
    marks: u8,
    /// The bytes of a contiguous target, or the length of the description that follows.
    length: u32,
    offset: u64,
}

pub const RECORD_HEADER_BYTES: usize = size_of::<RecordHeader>();
pub(super) const BUNDLED_BYTES: usize = size_of::<Header>() + RECORD_HEADER_BYTES;

mod verb {
    pub const PUT: u8 = 0;
    pub const GET: u8 = 1;
    pub const ACCUMULATE: u8 = 2;
    pub const FETCH: u8 = 3;
    pub const COMPARE_SWAP: u8 = 4;
}

bitflags::bitflags! {
    /// An operation of several records on a dynamic window is probed first, so that it is done wholly or not at all.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Marks: u8 {
        const DESCRIBED = 1;
        /// Only check the range.
        const PROBE = 1 << 1;
        const FIRST_PROBE = 1 << 2;
        /// Skip this if a probe has failed.
        const GUARDED = 1 << 3;
    }
}

/// Appends a record, less its source bytes, for the next part of `operation`. Returns how many bytes it covers.
#[inline]
pub(super) fn encode(
    operation: &Operation,
    limit: usize,
    description_limit: usize,
    marks: Marks,
    out: &mut Vec<u8>,
) -> usize {
    let (verb, op, element) = match operation.action {
        Action::Put => (verb::PUT, 0, 0),
        Action::Get => (verb::GET, 0, 0),
        Action::Accumulate(reduction) => (verb::ACCUMULATE, reduction.op().code(), reduction.element().code()),
        Action::Fetch(reduction) => (verb::FETCH, reduction.op().code(), reduction.element().code()),
        Action::CompareSwap(element) => (verb::COMPARE_SWAP, 0, element.code()),
    };
    let (from, bytes) = (operation.range.start, operation.action.piece_bytes(operation.range.len(), limit));
    let offset = operation.target.at;
    let mut header = RecordHeader { verb, op, element, marks: marks.bits(), length: bytes as u32, offset };
    let Some((layout, count)) = &operation.target.typed else {
        header.offset = offset.wrapping_add(from as u64);
        out.extend_from_slice(header.as_bytes());
        return bytes;
    };
    let start = out.len();
    out.extend_from_slice(header.as_bytes());
    let covered = layout.describe(*count, from, bytes, operation.action.granule(), description_limit, out);
    header.marks |= Marks::DESCRIBED.bits();
    header.length = (out.len() - start - RECORD_HEADER_BYTES) as u32;
    out[start..][..RECORD_HEADER_BYTES].copy_from_slice(header.as_bytes());
    covered
}

pub(super) struct Record<'a> {
    pub action: Action,
    pub marks: Marks,
    pub offset: u64,
    pub bytes: usize,
    pub shape: Option<Shape<'a>>,
    pub source: &'a [u8],
}

/// The records of a batch. They may come in two parts, so that a large source is sent from where it lies.
#[derive(Clone, Copy)]
pub struct Records<'a>(pub &'a [u8], pub &'a [u8]);

impl<'a> Records<'a> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty() && self.1.is_empty()
    }

    #[inline]
    fn take(&mut self, bytes: usize) -> Option<&'a [u8]> {
        if self.0.is_empty() {
            self.0 = std::mem::take(&mut self.1);
        }
        self.0.split_off(..bytes)
    }

    /// None if the next record is malformed.
    #[inline]
    pub(super) fn decode(&mut self) -> Option<Record<'a>> {
        let header = RecordHeader::read_from_bytes(self.take(RECORD_HEADER_BYTES)?).ok()?;
        let reduction = || Reduction::new(Op::from_code(header.op)?, Element::from_code(header.element)?);
        let action = match header.verb {
            verb::PUT => Action::Put,
            verb::GET => Action::Get,
            verb::ACCUMULATE => Action::Accumulate(reduction()?),
            verb::FETCH => Action::Fetch(reduction()?),
            verb::COMPARE_SWAP => Action::CompareSwap(Element::from_code(header.element)?),
            _ => return None,
        };
        let (marks, length) = (Marks::from_bits(header.marks)?, header.length as usize);
        let shape = if marks.contains(Marks::DESCRIBED) { Some(Shape::parse(self.take(length)?).ok()?) } else { None };
        let bytes = shape.as_ref().map_or(length, Runs::bytes);
        let granule = action.granule();
        let is_whole = granule == 1 || bytes == granule || bytes.is_multiple_of(granule);
        if bytes == 0 || bytes > MAX_RECORD_BYTES || !is_whole {
            return None;
        }
        let source = self.take(if marks.contains(Marks::PROBE) { 0 } else { action.source_bytes(bytes) })?;
        Some(Record { action, marks, offset: header.offset, bytes, shape, source })
    }
}
