//! How long this rank stays outside MPI while no thread answers for it.
//!
//! An origin cannot tell a target that computes from one that has lost its CPU. The target can: it takes the gaps
//! between its moments inside MPI, and asks the kernel how much of each it spent waiting for a CPU.

use crate::os::{RunQueue, now};
use crate::runtime::helpers;
use osc_proto::Tuning;
use std::cell::{Cell, LazyCell};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// Nobody can wait for a rank that has no window.
static IS_EXPOSED: AtomicBool = AtomicBool::new(false);
static LAST_INSIDE: AtomicU64 = AtomicU64::new(0);
static LAST_LOOK: AtomicU64 = AtomicU64::new(0);
static AWAY_NS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static RUN_QUEUE: LazyCell<Option<RunQueue>> = const { LazyCell::new(RunQueue::of_this_thread) };
    /// The thread's time without a CPU at its last look, if an absence would have counted then.
    static NO_CPU_NS: Cell<Option<u64>> = const { Cell::new(None) };
}

/// The time away so far.
pub fn away_ns() -> u64 {
    AWAY_NS.load(Relaxed)
}

pub fn reset() {
    set_exposed(false);
    AWAY_NS.store(0, Relaxed);
}

/// The rank is inside MPI.
#[inline]
pub(super) fn enter(now: u64) {
    if now.saturating_sub(LAST_LOOK.load(Relaxed)) > Tuning::LATE_NS {
        look(now);
    }
    leave(now);
}

/// The rank has been inside MPI since [`enter`].
#[inline]
pub(super) fn leave(now: u64) {
    LAST_INSIDE.store(now, Relaxed);
}

/// Comes after a window is made or freed, which may also turn the helper threads on or off.
pub(super) fn set_exposed(is_exposed: bool) {
    IS_EXPOSED.store(is_exposed, Relaxed);
    let now = now();
    leave(now);
    look(now);
}

#[cold]
fn look(now: u64) {
    LAST_LOOK.store(now, Relaxed);
    let read = || RUN_QUEUE.try_with(|queue| queue.as_ref()?.waited_ns()).ok().flatten().unwrap_or(0);
    let no_cpu_ns = (IS_EXPOSED.load(Relaxed) && helpers::are_off()).then(read);
    let Some((after, before)) = no_cpu_ns.zip(NO_CPU_NS.replace(no_cpu_ns)) else { return };
    let gap = now.saturating_sub(LAST_INSIDE.load(Relaxed));
    // A rank that computes on a shared core is away for all of the gap.
    if gap.saturating_sub(after.saturating_sub(before)) > Tuning::LATE_NS {
        AWAY_NS.fetch_add(gap, Relaxed);
    }
}
