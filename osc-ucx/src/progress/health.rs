//! Ends the job when a connection that a window needs is broken: its operations can neither finish nor be undone.

use super::now;
use crate::registry;
use common_ucx::Pool;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A peer that has freed its windows may leave a moment before this rank has freed its own.
const GRACE_NS: u64 = 2_000_000_000;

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
        0 => return LOOK_AT.store(now() + GRACE_NS, Relaxed),
        due if now() < due => return,
        _ => {}
    }
    FAILURES_SEEN.store(failures, Relaxed);
    LOOK_AT.store(0, Relaxed);
    for module in registry::modules().iter().filter(|_| !ompi_host::is_finalized()) {
        let peers = module.wire.peers().map_or(&[][..], |peers| &peers.by_rank);
        if let Some((rank, cause)) = peers.iter().enumerate().find_map(|(rank, peer)| Some((rank, peer.failure()?))) {
            ompi_host::abort(format_args!(
                "window '{}': the connection to rank {rank} is broken: {cause}",
                module.win.name()
            ));
        }
    }
}
