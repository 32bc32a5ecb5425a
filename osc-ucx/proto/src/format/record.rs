//! A record: one operation, or a part of one, inside a batch.

use crate::memory::{Checked, append};
use crate::{Action, Operation, Result};
use float_env::Environment;
use osc_data::{Element, Op, Reduction, Runs, Shape};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// No record covers more bytes of the target.
pub const MAX_RECORD_BYTES: usize = 16 << 20;

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
struct RecordHeader {
    /// The fields of [`field`].
    kind: u32,
    /// The bytes of a contiguous target, or the length of the description that follows.
    length: u32,
    offset: u64,
}

pub const RECORD_HEADER_BYTES: usize = size_of::<RecordHeader>();

mod field {
    use float_env::Environment;
    use osc_data::{Element, Op};

    /// Some bits of a header's first word.
    #[derive(Clone, Copy)]
    pub struct Field {
        shift: u32,
        pub bits: u32,
    }

    impl Field {
        const fn next(self, bits: u32) -> Self {
            Self { shift: self.shift + self.bits, bits }
        }

        #[inline(always)]
        pub fn encode(self, value: impl Into<u32>) -> u32 {
            value.into() << self.shift
        }

        #[inline(always)]
        pub fn decode(self, kind: u32) -> u16 {
            ((kind >> self.shift) % (1 << self.bits)) as u16
        }
    }

    pub const VERB: Field = Field { shift: 0, bits: 3 };
    pub const OP: Field = VERB.next(4);
    pub const ELEMENT: Field = OP.next(6);
    pub const FLAGS: Field = ELEMENT.next(4);
    pub const ENVIRONMENT: Field = FLAGS.next(Environment::BITS);

    const _: () = assert!(Op::ALL.len() <= 1 << OP.bits && Element::ALL.len() <= 1 << ELEMENT.bits);
    const _: () = assert!(ENVIRONMENT.shift + ENVIRONMENT.bits <= u32::BITS);
}

mod verb {
    pub const PUT: u8 = 0;
    pub const GET: u8 = 1;
    pub const ACCUMULATE: u8 = 2;
    pub const FETCH: u8 = 3;
    pub const COMPARE_SWAP: u8 = 4;
    /// The offset is the number of a counter. A length of one ties it to the next record.
    pub const NOTIFY: u8 = 5;
}

bitflags::bitflags! {
    /// An operation of several records on a dynamic window is probed first, so that it is done wholly or not at all.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct RecordFlags: u8 {
        const DESCRIBED = 1;
        /// Only check the range.
        const PROBE = 1 << 1;
        const FIRST_PROBE = 1 << 2;
        /// Skip this if a probe has failed.
        const GUARDED = 1 << 3;
    }
}

const _: () = assert!(RecordFlags::all().bits() < 1 << field::FLAGS.bits);

/// Appends a record, less its source bytes, for the next part of `operation`. Returns how many bytes it covers.
#[inline(always)]
pub(crate) fn encode(
    operation: &Operation,
    limit: usize,
    description_limit: usize,
    flags: RecordFlags,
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
    let kind = field::VERB.encode(verb)
        | field::OP.encode(op)
        | field::ELEMENT.encode(element)
        | field::FLAGS.encode(flags.bits())
        | field::ENVIRONMENT.encode(operation.environment.bits());
    let mut header = RecordHeader { kind, length: bytes as u32, offset };
    let Some((layout, count)) = &operation.target.typed else {
        header.offset = offset.wrapping_add(from as u64);
        append(out, header);
        return bytes;
    };
    let start = out.len();
    out.extend_from_slice(header.as_bytes());
    let covered = layout.describe(*count, from, bytes, operation.action.granule(), description_limit, out);
    header.kind |= field::FLAGS.encode(RecordFlags::DESCRIBED.bits());
    header.length = (out.len() - start - RECORD_HEADER_BYTES) as u32;
    out[start..][..RECORD_HEADER_BYTES].copy_from_slice(header.as_bytes());
    covered
}

/// A record that adds one to a counter: at once, or if it `is_tied`, when the record behind it has been applied.
pub(crate) fn notification(counter: u32, is_tied: bool) -> [u8; RECORD_HEADER_BYTES] {
    let (length, offset) = (is_tied.into(), counter.into());
    zerocopy::transmute!(RecordHeader { kind: field::VERB.encode(verb::NOTIFY), length, offset })
}

/// A notification that stands alone reads as a put of no bytes.
pub(crate) struct Record<'a> {
    pub action: Action,
    pub flags: RecordFlags,
    pub offset: u64,
    pub bytes: usize,
    pub shape: Option<Shape<'a>>,
    pub source: &'a [u8],
    /// The counter that moves once it is applied.
    pub counter: Option<u32>,
    /// The floating-point environment of the call that issued it.
    environment: Environment,
}

impl Record<'_> {
    /// Applies it to its `target`. For an atomic action, the caller holds the accumulate lock.
    #[inline]
    pub fn perform(&self, target: &Checked<impl Runs>, result: &mut [u8]) -> Result<()> {
        let _environment = self.action.enter(self.environment);
        target.perform(self.action, self.source, result)
    }
}

/// What the first word of a plain record says.
pub(crate) struct PlainKind {
    word: u32,
    pub action: Action,
    pub environment: Environment,
}

impl Default for PlainKind {
    fn default() -> Self {
        Self { word: field::VERB.encode(verb::PUT), action: Action::Put, environment: Environment::default() }
    }
}

#[inline(always)]
fn action_of(kind: u32) -> Option<Action> {
    let code = |field: field::Field| field.decode(kind) as u8;
    let element = || Element::from_code(code(field::ELEMENT));
    let reduction = || Reduction::new(Op::from_code(code(field::OP))?, element()?);
    match code(field::VERB) {
        verb::PUT => Some(Action::Put),
        verb::GET => Some(Action::Get),
        verb::ACCUMULATE => reduction().map(Action::Accumulate),
        verb::FETCH => reduction().map(Action::Fetch),
        verb::COMPARE_SWAP => element().map(Action::CompareSwap),
        _ => None,
    }
}

#[inline(always)]
fn environment_of(kind: u32) -> Environment {
    Environment::from_bits(field::ENVIRONMENT.decode(kind))
}

#[inline(always)]
fn is_valid_length(action: Action, bytes: usize) -> bool {
    let granule = action.granule();
    (1..=MAX_RECORD_BYTES).contains(&bytes) && (granule == 1 || bytes == granule || bytes.is_multiple_of(granule))
}

/// The records of a batch. They may come in two parts, so that a large source is sent from where it lies.
#[derive(Clone, Copy)]
pub struct Records<'a>(pub &'a [u8], pub &'a [u8]);

impl<'a> Records<'a> {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty() && self.1.is_empty()
    }

    #[inline(always)]
    fn take(&mut self, bytes: usize) -> Option<&'a [u8]> {
        if self.0.is_empty() {
            self.0 = std::mem::take(&mut self.1);
        }
        self.0.split_off(..bytes)
    }

    #[inline(always)]
    fn take_header(&mut self) -> Option<RecordHeader> {
        RecordHeader::read_from_bytes(self.take(RECORD_HEADER_BYTES)?).ok()
    }

    /// The number of an offer.
    pub(crate) fn take_number(&mut self) -> Option<u64> {
        u64::read_from_bytes(self.take(size_of::<u64>())?).ok()
    }

    /// Takes the next record if it is one contiguous operation with no flags and no notification, and gives its header's
    /// offset, its length and its source. `kind` holds what the last such record did, since the next mostly does the same.
    #[inline(always)]
    pub(crate) fn take_plain(&mut self, kind: &mut PlainKind) -> Option<(u64, usize, &'a [u8])> {
        let header = self.take_header()?;
        if header.kind != kind.word {
            let action = action_of(header.kind).filter(|_| field::FLAGS.decode(header.kind) == 0)?;
            *kind = PlainKind { word: header.kind, action, environment: environment_of(header.kind) };
        }
        let bytes = Some(header.length as usize).filter(|&bytes| is_valid_length(kind.action, bytes))?;
        Some((header.offset, bytes, self.take(kind.action.source_bytes(bytes))?))
    }

    /// None if the next record is malformed.
    #[inline]
    pub(crate) fn decode(&mut self) -> Option<Record<'a>> {
        let (mut header, mut counter) = (self.take_header()?, None);
        if field::VERB.decode(header.kind) as u8 == verb::NOTIFY {
            counter = Some(header.offset.try_into().ok()?);
            if header.length == 0 {
                return Some(Record {
                    action: Action::Put,
                    flags: RecordFlags::empty(),
                    offset: 0,
                    bytes: 0,
                    shape: None,
                    source: &[],
                    counter,
                    environment: Environment::default(),
                });
            }
            header = self.take_header()?;
        }
        let action = action_of(header.kind)?;
        let flags = RecordFlags::from_bits(field::FLAGS.decode(header.kind) as u8)?;
        let length = header.length as usize;
        let shape =
            if flags.contains(RecordFlags::DESCRIBED) { Some(Shape::parse(self.take(length)?).ok()?) } else { None };
        let bytes = shape.as_ref().map_or(length, Runs::bytes);
        if !is_valid_length(action, bytes) {
            return None;
        }
        let source = self.take(if flags.contains(RecordFlags::PROBE) { 0 } else { action.source_bytes(bytes) })?;
        let environment = environment_of(header.kind);
        Some(Record { action, flags, offset: header.offset, bytes, shape, source, counter, environment })
    }
}
