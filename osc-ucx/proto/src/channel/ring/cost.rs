//! What an operation costs by cross-memory attach, beyond the copy that it needs on any way.

use crate::format::Records;
use crate::{Action, Tuning};
use osc_data::{Run, Runs};

/// In nanoseconds.
pub(crate) fn cross_memory_cost(action: Action, runs: &impl Runs) -> u64 {
    let mut blocks = 0;
    runs.for_each(|run| blocks += run.count as u64);
    let (span, by_blocks) = (runs.span(), blocks * Tuning::CROSS_MEMORY_BLOCK_NS);
    // A read takes small gaps along, but a write must leave them alone.
    let gaps = span.end.abs_diff(span.start).saturating_sub(runs.bytes() as u64);
    let read = Tuning::CROSS_MEMORY_CALL_NS + by_blocks.min(gaps / Tuning::GAP_BYTES_PER_NS);
    let write = Tuning::CROSS_MEMORY_CALL_NS + by_blocks;
    u64::from(action.reads()) * read + u64::from(action.writes()) * write
}

pub(super) fn cost_of_batch(mut records: Records) -> u64 {
    let costs = std::iter::from_fn(|| records.decode()).map(|record| match &record.shape {
        Some(shape) => cross_memory_cost(record.action, shape),
        None => cross_memory_cost(record.action, &Run::block(0, record.bytes)),
    });
    costs.sum()
}
