//! One put, get or accumulate-class call, with its datatypes decoded.

use crate::memory::{Buffer, Piece, Place};
use osc_data::{Element, Op, Reduction};
use std::ops::Range;

#[derive(Clone, Copy)]
pub enum Action {
    Put,
    Get,
    Accumulate(Reduction),
    /// Get_accumulate and fetch_and_op.
    Fetch(Reduction),
    /// The source holds the new value, then the one to compare with.
    CompareSwap(Element),
}

impl Action {
    /// Whether it runs under the target's accumulate lock.
    #[inline]
    pub fn is_atomic(self) -> bool {
        !matches!(self, Self::Put | Self::Get)
    }

    /// The bytes that the origin supplies for `bytes` of the target.
    #[inline]
    pub fn source_bytes(self, bytes: usize) -> usize {
        match self {
            Self::Get => 0,
            Self::Fetch(reduction) | Self::Accumulate(reduction) if reduction.op() == Op::NoOp => 0,
            Self::CompareSwap(_) => 2 * bytes,
            _ => bytes,
        }
    }

    /// The bytes that the origin receives for `bytes` of the target.
    #[inline]
    pub fn result_bytes(self, bytes: usize) -> usize {
        if matches!(self, Self::Put | Self::Accumulate(_)) { 0 } else { bytes }
    }

    /// How many of `left` bytes go into a piece of at most `limit`.
    #[inline]
    pub(crate) fn piece_bytes(self, left: usize, limit: usize) -> usize {
        if left <= limit { left } else { limit - limit % self.granule() }
    }

    /// An operation may be cut only at multiples of this.
    #[inline]
    pub fn granule(self) -> usize {
        match self {
            Self::Put | Self::Get => 1,
            Self::Accumulate(reduction) | Self::Fetch(reduction) => reduction.element().size(),
            Self::CompareSwap(element) => element.size(),
        }
    }
}

#[derive(Clone)]
pub struct Operation {
    pub action: Action,
    /// Relative to the displacement when it is issued; from then on, to the start of the window.
    pub target: Place,
    /// The part of the packed stream that is still to move.
    pub range: Range<usize>,
    pub source: Buffer,
    pub result: Buffer,
}

impl Operation {
    /// The target's runs, relative to `target.at`.
    #[inline]
    pub(crate) fn piece(&self) -> Piece<'_> {
        self.target.piece(self.range.start, self.range.len())
    }
}
