//! Who uses a lane, and which of its parts have operations pending.

use osc_data::Element;
use std::ops::Range;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    Read,
    Write,
    Atomic,
}

/// A lane that one origin uses.
pub(super) struct Lease {
    pub(super) target: u32,
    pub(super) lane: usize,
    pub(super) element: Element,
    /// The parts with operations that are not complete.
    pub(super) pending: Vec<(Range<usize>, Use)>,
}

impl Lease {
    pub fn new(target: u32, lane: usize, element: Element) -> Self {
        Self { target, lane, element, pending: Vec::new() }
    }

    pub(super) fn conflicts(&self, span: &Range<usize>, new: Use) -> bool {
        let overlaps = |other: &Range<usize>| other.start < span.end && span.start < other.end;
        self.pending.iter().any(|(other, old)| overlaps(other) && (*old != new || new == Use::Write))
    }
}
