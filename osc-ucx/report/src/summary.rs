//! A line of `osc_ucx_summary=json`, read as a record that knows only totals.

use crate::record::{Record, Traffic};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Summary {
    rank: u32,
    elapsed_ns: u64,
    lock_wait_ns: u64,
    target_wait_ns: u64,
    sync_wait_ns: u64,
    mapped_operations: u64,
    mapped_bytes: u64,
    ring_operations: u64,
    ring_bytes: u64,
    message_operations: u64,
    message_bytes: u64,
    rdma_operations: u64,
    rdma_bytes: u64,
}

impl From<Summary> for Record {
    /// It has no job, and all of its operations stand in the first size class.
    fn from(summary: Summary) -> Self {
        let Summary { rank, elapsed_ns: span_ns, lock_wait_ns, target_wait_ns, sync_wait_ns, .. } = summary;
        let mut record = Self { rank, span_ns, lock_wait_ns, target_wait_ns, sync_wait_ns, ..Self::default() };
        let routes = [
            (summary.mapped_operations, summary.mapped_bytes),
            (summary.ring_operations, summary.ring_bytes),
            (summary.message_operations, summary.message_bytes),
            (summary.rdma_operations, summary.rdma_bytes),
        ];
        for (sizes, (operations, bytes)) in record.by_route_and_size.iter_mut().zip(routes) {
            sizes[0] = Traffic { operations, bytes };
        }
        record
    }
}
