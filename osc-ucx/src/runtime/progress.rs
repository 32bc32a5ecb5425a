//! Serving other ranks: from the host's progress engine, and from this component's waits.

use super::helpers::{self, WORKLIST};
use super::{health, registry, requests, thresholds};
use crate::device;
use crate::os::now;
use crate::os::shm::Arena;
use common_ucx::Pool;
use osc_proto::Tuning;
use parking_lot::RwLock;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// UCX is polled only while a window uses it: on TCP, each poll is a system call in every MPI wait.
static POLLED: RwLock<Option<Arc<Pool>>> = RwLock::new(None);
static POLLERS: AtomicUsize = AtomicUsize::new(0);

/// Keeps UCX polled while it lives.
pub struct Polling(());

impl Polling {
    pub fn start(pool: &Arc<Pool>) -> Self {
        let mut polled = POLLED.write();
        POLLERS.fetch_add(1, Relaxed);
        polled.get_or_insert_with(|| pool.clone());
        Self(())
    }
}

impl Drop for Polling {
    fn drop(&mut self) {
        let mut polled = POLLED.write();
        if POLLERS.fetch_sub(1, Relaxed) == 1 {
            *polled = None;
        }
    }
}

pub fn register() {
    ompi_host::progress::register(callback);
}

pub fn unregister() {
    ompi_host::progress::unregister(callback);
}

extern "C" fn callback() -> c_int {
    ompi_host::guard(|| {
        let mut events = serve_peers();
        WORKLIST.advance();
        // Open MPI's poll of its own sockets takes as long as several polls of UCX. With one poll in each turn, the
        // answer to a request would mostly come during Open MPI's, and lie until that is over.
        if events == 0 && uses_ucx() && requests::are_pending() {
            events = (0..Tuning::POLLS_FOR_A_REQUEST).map(|_| poll_ucx()).find(|&found| found != 0).unwrap_or(0);
        }
        (events + requests::poll() + thresholds::poll()) as c_int
    })
}

/// Applies what other ranks have sent. Returns how many events there were.
#[inline]
pub(super) fn serve_peers() -> usize {
    helpers::note_poll();
    if device::has_openers() {
        close_withdrawn_memory();
    }
    serve_rings() + help_copying() + if uses_ucx() { poll_ucx() } else { 0 }
}

#[inline]
pub(super) fn uses_ucx() -> bool {
    POLLERS.load(Relaxed) != 0
}

#[inline]
pub(super) fn arena_with_rings() -> Option<&'static Arena> {
    Arena::get().filter(|arena| arena.header.has_rings())
}

#[inline]
pub(super) fn serve_rings() -> usize {
    let mut served = 0;
    if let Some(arena) = arena_with_rings() {
        arena.look_at_rings(|ring| served += usize::from(registry::serve_ring(ring)));
    }
    served
}

/// The ring thread does this too, but there may be none.
#[cold]
fn close_withdrawn_memory() {
    static LAST_LOOK: AtomicU64 = AtomicU64::new(0);
    // A close may wait for the streams, and they for a helper thread.
    if now().wrapping_sub(LAST_LOOK.load(Relaxed)) > Tuning::WITHDRAWAL_LOOK_NS && !helpers::kept::is_issuing() {
        device::close_withdrawn();
        LAST_LOOK.store(now(), Relaxed);
    }
}

/// Takes a share of a neighbour's large copy, if this rank has nothing better to do.
#[inline]
fn help_copying() -> usize {
    static LAST_SEEN: AtomicU64 = AtomicU64::new(0);
    let Some(arena) = Arena::get().filter(|arena| arena.desk.has_work()) else { return 0 };
    let now = now();
    let is_waiting = now.wrapping_sub(LAST_SEEN.swap(now, Relaxed)) < Tuning::WAITING_GAP_NS;
    usize::from(is_waiting && registry::help_copying(&arena.desk))
}

fn poll_ucx() -> usize {
    let polled = POLLED.try_read();
    polled.as_deref().and_then(Option::as_ref).map_or(0, |pool| {
        if !helpers::kept::is_issuing() {
            health::check(pool);
        }
        helpers::note_events(|| pool.progress())
    })
}
