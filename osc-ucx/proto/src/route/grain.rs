//! How finely an operation's data is scattered, judged by its start.

use super::origin::Origin;
use crate::memory::Place;
use crate::{Operation, Tuning};
use osc_data::Runs;

#[derive(Clone, Copy, Default)]
pub(super) struct Grain {
    /// The blocks are too short for one native operation each.
    pub is_fine: bool,
    /// They also lie so close that one get had better read the gaps along.
    pub has_small_gaps: bool,
}

impl Grain {
    /// `place` is one side of `operation`.
    pub fn of(origin: &Origin, place: &Place, operation: &Operation) -> Self {
        if place.typed.is_none() {
            return Self::default();
        }
        let (sample, mut blocks) =
            (place.piece(operation.range.start, operation.range.len().min(Tuning::SAMPLE_BYTES)), 0);
        sample.for_each(|run| blocks += run.count);
        let worthwhile = blocks.saturating_mul(origin.wire().tuning().native_block_bytes);
        let is_fine = blocks > 1 && sample.bytes() < worthwhile;
        let gaps = (sample.span().end.abs_diff(sample.span().start) as usize).saturating_sub(sample.bytes());
        Self { is_fine, has_small_gaps: is_fine && gaps < worthwhile }
    }

    pub fn is_origin_fine(origin: &Origin, operation: &Operation) -> bool {
        [&operation.source, &operation.result].iter().any(|buffer| Self::of(origin, buffer.place(), operation).is_fine)
    }
}
