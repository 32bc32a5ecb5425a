//! What a rank does while it waits.

use super::events::Event;
use super::helpers::{WORKLIST, kept};
use super::progress::{arena_with_rings, serve_peers, serve_rings, uses_ucx};
use super::{Session, registry, stall};
use crate::os::now;
use ompi_host::{Win, progress};
use osc_proto::Tuning;
use osc_proto::statistics::Statistic;
use osc_proto::transport::{Cause, Waiter, Waiting};
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

thread_local! {
    /// When the thread last polled from a call with nothing to wait for, and how many calls it then let pass.
    static LAST_POLL: Cell<(u64, u32)> = const { Cell::new((0, 0)) };
}

pub struct WindowWaiter {
    win: Win,
    /// The window's number in the registry.
    id: u32,
    /// The window has more ranks on this host than the host has cores.
    is_crowded: bool,
    is_reported: bool,
    turns_per_host_progress: u64,
    spin_ns: u64,
    stall_ns: Option<u64>,
    next_drive: AtomicU64,
}

impl WindowWaiter {
    pub fn new(win: Win, id: u32, session: &Session, is_crowded: bool) -> Self {
        let settings = &session.settings;
        let turns_per_host_progress = u64::from(settings.progress_iterations).next_multiple_of(Tuning::TURNS_PER_LOOK);
        Self {
            win,
            id,
            is_crowded: is_crowded || progress::yields_when_idle(),
            is_reported: settings.report_file.is_some(),
            turns_per_host_progress,
            spin_ns: session.settings.tuning.spin_ns,
            stall_ns: session.stall_ns(),
            next_drive: AtomicU64::new(0),
        }
    }

    pub fn win(&self) -> Win {
        self.win
    }

    #[inline(never)]
    fn look_around(&self, waiting: &mut Waiting) {
        if kept::is_issuing() {
            return std::thread::yield_now();
        }
        if waiting.turns.is_multiple_of(self.turns_per_host_progress) && !super::requests::is_polling() {
            progress::drive();
        }
        let now = now();
        if waiting.since == 0 {
            waiting.since = now;
        }
        let waited = now - waiting.since;
        if waited > self.spin_ns {
            std::thread::yield_now();
        }
        if let Some(stall_ns) = self.stall_ns.filter(|stall_ns| waited > stall_ns / 2) {
            stall::watch(self.id, waiting, now, stall_ns);
        }
    }
}

impl Waiter for WindowWaiter {
    #[inline]
    fn relax(&self, waiting: &mut Waiting) {
        // Where a turn makes system calls, reading the clock costs nothing beside it.
        if waiting.turns == 0 && (self.is_crowded || uses_ucx()) {
            waiting.since = now();
        }
        waiting.turns += 1;
        let events = serve_peers();
        let looks_around = waiting.turns.is_multiple_of(Tuning::TURNS_PER_LOOK);
        if looks_around || waiting.has_work && events != 0 {
            waiting.has_work = WORKLIST.advance();
        }
        if looks_around {
            self.look_around(waiting);
        } else if events != 0 {
            return;
        }
        if self.is_crowded {
            std::thread::yield_now();
        } else if waiting.turns >= Tuning::TURNS_PER_LOOK {
            // The pause lasts a third as long as a cache line takes from a neighbour, so the first turns go without.
            std::hint::spin_loop();
        }
    }

    #[inline]
    fn waited(&self, waiting: &Waiting) {
        if waiting.since == 0 {
            return;
        }
        if waiting.is_watched {
            stall::end_watch();
        }
        let waited = now() - waiting.since;
        let statistic = match waiting.cause {
            Cause::Lock | Cause::AccumulateLock => Statistic::LockWaitNs,
            Cause::Completion | Cause::Credit | Cause::RegionLog | Cause::Send => Statistic::TargetWaitNs,
            Cause::Post | Cause::Complete | Cause::Fence | Cause::Free => Statistic::SyncWaitNs,
            Cause::SetCounters | Cause::Notification(..) | Cause::Stream | Cause::Closes => Statistic::SyncWaitNs,
        };
        statistic.add(waited);
        if statistic == Statistic::TargetWaitNs && waited > Tuning::LATE_NS {
            Statistic::LateTargetNs.add(waited);
        }
        if self.is_reported {
            let window = waiting.window.unwrap_or(self.id);
            registry::tell(window, Event::Waited { cause: waiting.cause, rank: waiting.rank, ns: waited });
        }
    }

    /// Serves the rings, and runs the host's progress if that is due.
    fn poll(&self) -> u32 {
        serve_rings();
        let (start, (before, skipped)) = (now(), LAST_POLL.get());
        if start >= self.next_drive.load(Relaxed) && !kept::is_issuing() {
            progress::drive();
            self.next_drive.store(now() + Tuning::HOST_PROGRESS_PAUSE_NS, Relaxed);
            if let Some(stall_ns) = self.stall_ns {
                stall::polling::look_if_due(start, stall_ns);
            }
        }
        let is_needed = uses_ucx() || arena_with_rings().is_some() || self.is_crowded;
        let most = if is_needed { Tuning::CALLS_PER_POLL_WHEN_NEEDED } else { Tuning::CALLS_PER_POLL };
        let fitting = u64::from(skipped + 1) * Tuning::POLL_INTERVAL_NS / (start - before).max(1);
        LAST_POLL.set((start, fitting.min(most.into()) as u32));
        LAST_POLL.get().1
    }
}
