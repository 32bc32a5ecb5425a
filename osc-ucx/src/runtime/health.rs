//! Ends the job when a connection that a window needs is broken: its operations can neither finish nor be undone.

use super::registry;
use crate::os::now;
use common_ucx::Pool;
use osc_proto::Tuning;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static FAILURES_SEEN: AtomicU64 = AtomicU64::new(0);
static LOOK_AT: AtomicU64 = AtomicU64::new(0);

#[inline]
pub fn check(pool: &Pool) {
    if pool.failure_count() != FAILURES_SEEN.load(Relaxed) {
        investigate(pool.failure_count());
    }
}

#[cold]
fn investigate(failures: u64) {
    match LOOK_AT.load(Relaxed) {
        0 => return LOOK_AT.store(now() + Tuning::FAILURE_GRACE_NS, Relaxed),
        due if now() < due => return,
        _ => {}
    }
    FAILURES_SEEN.store(failures, Relaxed);
    LOOK_AT.store(0, Relaxed);
    for window in registry::windows().iter().filter(|_| !ompi_host::is_finalized()) {
        let peers = window.wire().peers().map_or(&[][..], |peers| &peers.by_rank);
        if let Some((rank, cause)) = peers.iter().enumerate().find_map(|(rank, peer)| Some((rank, peer.failure()?))) {
            ompi_host::abort(format_args!(
                "window {}: the connection to rank {rank} is broken: {cause}",
                osc_report::quoted(&window.win().name())
            ));
        }
    }
}
