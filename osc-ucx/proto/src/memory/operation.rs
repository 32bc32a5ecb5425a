//! One put, get or accumulate-class call, with its datatypes decoded.

use super::{Buffer, Piece, Place};
use crate::Action;
use float_env::Environment;
use std::ops::Range;

/// An operation moves packed bytes: those of its datatypes with the gaps left out, in the order of `MPI_Pack`.
#[derive(Clone)]
pub struct Operation {
    /// What it does.
    pub action: Action,
    /// Relative to the displacement when it is issued; from then on, to the start of the window.
    pub target: Place,
    /// The packed bytes that are still to move.
    pub range: Range<usize>,
    /// What the origin supplies.
    pub source: Buffer,
    /// Where the origin receives data.
    pub result: Buffer,
    /// The target's counter that moves once the operation is done there, if the operation is a notified one.
    pub counter: Option<u32>,
    /// The floating-point environment of the call. Whoever applies the operation, and whenever, computes in it.
    pub(crate) environment: Environment,
}

impl Operation {
    /// An operation that the calling thread issues now.
    #[inline(always)]
    pub fn new(action: Action, target: Place, range: Range<usize>, source: Buffer, result: Buffer) -> Self {
        Self { action, target, range, source, result, counter: None, environment: action.current_environment() }
    }

    /// Makes the operation a notified one, if there is a counter.
    #[inline(always)]
    pub fn notifying(self, counter: Option<u32>) -> Self {
        Self { counter, ..self }
    }

    /// A copy, for a protocol that leaves the notification to another.
    pub(crate) fn without_notification(&self) -> Self {
        self.clone().notifying(None)
    }

    /// Says whether the source or the result lies in the memory of a GPU.
    #[inline]
    pub fn has_device_buffer(&self) -> bool {
        self.source.is_on_device() | self.result.is_on_device()
    }

    /// The target's runs, relative to `target.at`.
    #[inline(always)]
    pub(crate) fn piece(&self) -> Piece<'_> {
        self.target.piece(self.range.start, self.range.len())
    }

    /// Whether every side is one block.
    #[inline]
    pub(crate) fn is_contiguous(&self) -> bool {
        self.target.typed.is_none() && self.source.place().typed.is_none() && self.result.place().typed.is_none()
    }
}
