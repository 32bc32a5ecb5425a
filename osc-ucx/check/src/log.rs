//! The loads and stores that one thread has made since it last synchronised.
//!
//! An instruction mostly goes through memory in order, so its accesses are kept as one range that grows.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use crate::pages;

const ENTRIES: usize = 4096;
const FEWEST_TO_MERGE: usize = 4096;

/// The address of an instruction, with what it does in the top bits.
#[derive(Clone, Copy, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[repr(transparent)]
pub struct Instruction(usize);

impl Instruction {
    const STORES: usize = 1 << 63;

    #[inline(always)]
    pub fn new(return_address: usize, stores: bool) -> Self {
        Self(return_address | if stores { Self::STORES } else { 0 })
    }

    pub fn return_address(self) -> usize {
        self.0 & !Self::STORES
    }

    pub fn stores(self) -> bool {
        self.0 & Self::STORES != 0
    }

    #[inline(always)]
    fn index(self) -> usize {
        // One call of `memcpy` loads and stores, and the byte after a return address is never another.
        (self.0 + (self.0 >> 63)) % ENTRIES
    }
}

#[derive(Default)]
#[repr(align(32))]
struct Entry {
    instruction: Cell<Instruction>,
    start: Cell<u64>,
    end: Cell<u64>,
}

#[derive(Default)]
struct Rest {
    /// The entries that are in use.
    used: Vec<usize>,
    /// Earlier ranges that may matter.
    ranges: Vec<(Instruction, Range<u64>)>,
    left_by_last_merge: usize,
}

pub struct Log {
    entries: [Entry; ENTRIES],
    rest: RefCell<Rest>,
}

impl Log {
    pub fn new() -> Box<Self> {
        Box::new(Self { entries: std::array::from_fn(|_| Entry::default()), rest: RefCell::default() })
    }

    /// Adds an access if it touches the range of its instruction, and tells whether it did.
    #[inline(always)]
    pub fn extend(&self, instruction: Instruction, start: u64, end: u64) -> bool {
        let entry = &self.entries[instruction.index()];
        if entry.instruction.get() != instruction {
            return false;
        }
        if start < entry.start.get() {
            if end < entry.start.get() {
                return false;
            }
            entry.start.set(start);
        }
        if end > entry.end.get() {
            if start > entry.end.get() {
                return false;
            }
            entry.end.set(end);
        }
        true
    }

    /// Starts a new range.
    pub fn begin(&self, instruction: Instruction, range: Range<u64>) {
        let entry = &self.entries[instruction.index()];
        let mut rest = self.rest.borrow_mut();
        let (old, old_range) =
            (entry.instruction.replace(instruction), entry.start.replace(range.start)..entry.end.replace(range.end));
        if old == Instruction::default() {
            rest.used.push(instruction.index());
        } else if pages::may_matter(&old_range) {
            rest.ranges.push((old, old_range));
            if rest.ranges.len() >= FEWEST_TO_MERGE.max(2 * rest.left_by_last_merge) {
                merge(&mut rest.ranges);
                rest.left_by_last_merge = rest.ranges.len();
            }
        }
    }

    /// Empties the log, and returns its ranges, sorted by instruction. With `keeps_all` that includes the latest range
    /// of each instruction in any memory, which another thread may still make a buffer of.
    pub fn take(&self, keeps_all: bool) -> Vec<(Instruction, Range<u64>)> {
        let mut rest = self.rest.borrow_mut();
        let mut ranges = std::mem::take(&mut rest.ranges);
        rest.left_by_last_merge = 0;
        let latest = rest.used.drain(..).map(|index| &self.entries[index]);
        let latest = latest.map(|entry| (entry.instruction.take(), entry.start.get()..entry.end.get()));
        ranges.extend(latest.filter(|(_, range)| keeps_all || pages::may_matter(range)));
        merge(&mut ranges);
        ranges
    }
}

fn merge(ranges: &mut Vec<(Instruction, Range<u64>)>) {
    ranges.sort_unstable_by_key(|(instruction, range)| (*instruction, range.start));
    ranges.dedup_by(|(instruction, next), (kept_instruction, kept)| {
        let touches = instruction == kept_instruction && next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
}
