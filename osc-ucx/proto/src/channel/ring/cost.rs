//! What an operation costs by cross-memory attach.

use super::slots::BATCH_BYTES;
use crate::format::Records;
use crate::{Action, Tuning};
use osc_data::{Run, Runs};

/// In nanoseconds. Bytes past one batch do not count: on any way, they take their time.
pub(crate) fn cross_memory_cost(action: Action, runs: &impl Runs) -> u64 {
    let mut blocks = 0;
    runs.for_each(|run| blocks += run.count as u64);
    let (span, by_blocks) = (runs.span(), blocks * Tuning::CROSS_MEMORY_BLOCK_NS);
    // A read takes small gaps along, but a write must leave them alone.
    let gaps = span.end.abs_diff(span.start).saturating_sub(runs.bytes() as u64);
    let copy = Tuning::CROSS_MEMORY_CALL_NS + runs.bytes().min(BATCH_BYTES) as u64 / Tuning::CROSS_MEMORY_BYTES_PER_NS;
    let (read, write) = (copy + by_blocks.min(gaps / Tuning::CROSS_MEMORY_BYTES_PER_NS), copy + by_blocks);
    u64::from(action.reads()) * read + u64::from(action.writes()) * write
}

pub(super) fn cost_of_batch(mut records: Records) -> u64 {
    let costs = std::iter::from_fn(|| records.decode()).map(|record| match &record.shape {
        Some(shape) => cross_memory_cost(record.action, shape),
        None => cross_memory_cost(record.action, &Run::block(0, record.bytes)),
    });
    costs.sum()
}
