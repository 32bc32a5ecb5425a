//! What the report notes of one window's [events](super::events). Its size grows with the targets that it reaches.

pub(super) mod absence;
mod intervals;
pub(super) mod totals;

use crate::runtime::events::{Call, Event, Listener, Operation, Returned};
use crate::runtime::roster::Process;
use intervals::Intervals;
use ompi_host::Win;
use osc_proto::Tuning;
use osc_proto::policy::RouteKind;
use osc_proto::transport::Cause;
use osc_report::Record;
use osc_report::record::{HotCounter, Lock, TargetUse, Traffic, WindowUse, size_class};
use parking_lot::Mutex;
use std::collections::BTreeMap;

struct Target {
    /// False for a process of another job.
    is_in_job: bool,
    route: RouteKind,
    /// Whether its answers need it inside MPI, or a helper thread.
    needs_cpu: bool,
    used: TargetUse,
    lock_wait_ns: u64,
}

#[derive(Default)]
struct Entries {
    /// The times and the sizes. The rest is filled in at the end.
    record: Record,
    name: String,
    calls: u64,
    intervals: Intervals,
    /// By their ranks in the window.
    targets: BTreeMap<u32, Target>,
    /// The free's waits count as its own time.
    is_closing: bool,
}

pub struct Ledger {
    win: Win,
    entries: Mutex<Entries>,
}

impl Listener for Ledger {
    fn hear(&self, event: Event<'_>) {
        match event {
            Event::Entered(now) => absence::enter(now),
            Event::Freeing => {
                let mut entries = self.entries.lock();
                entries.name = self.win.name();
                entries.is_closing = true;
            }
            Event::Connected { rank, process, route, needs_cpu } => {
                let is_in_job = process.job == Process::own().job;
                let used = TargetUse { rank: process.rank, ..Default::default() };
                let target = Target { is_in_job, route, needs_cpu, used, lock_wait_ns: 0 };
                self.entries.lock().targets.entry(rank).or_insert(target);
            }
            Event::Waited { cause, rank, ns } => self.note_wait(cause, rank, ns),
            Event::Returned(returned) => self.note_return(returned),
        }
    }
}

impl Ledger {
    pub fn new(win: Win) -> Self {
        Self { win, entries: Mutex::default() }
    }

    fn note_return(&self, returned: &Returned) {
        let span = returned.span.clone().inspect(|span| absence::leave(span.end)).unwrap_or_default();
        match returned.call {
            Call::Create { ranks } => {
                totals::window_made(span.start, ranks);
                absence::set_exposed(true);
            }
            Call::Free => absence::set_exposed(totals::window_freed(span.start)),
            call => {
                self.note_call(call, span.end - span.start);
                totals::note_if_longest(returned, span.end - span.start);
            }
        }
    }

    fn note_call(&self, call: Call, ns: u64) {
        let entries = &mut *self.entries.lock();
        entries.record.calls_ns += ns;
        match call {
            Call::Operation(operation) => entries.note_operation(operation, ns),
            Call::Completion => entries.intervals.complete(ns),
            Call::ActiveSync => {
                entries.record.syncs += 1;
                entries.intervals.end();
            }
            // The call may have been the free, or the creation, after which the window has no name to read.
            Call::Failed => return entries.is_closing = false,
            _ => {}
        }
        entries.calls += 1;
        // The name of a window that is never freed cannot be read at the end.
        if entries.calls.is_power_of_two() {
            entries.name = self.win.name();
        }
    }

    fn note_wait(&self, cause: Cause, rank: Option<u32>, ns: u64) {
        let Entries { record, targets, is_closing: false, .. } = &mut *self.entries.lock() else { return };
        match cause {
            Cause::Lock | Cause::AccumulateLock => record.lock_wait_ns += ns,
            Cause::Completion | Cause::Credit | Cause::RegionLog | Cause::Send => record.target_wait_ns += ns,
            // The rank of such a wait may only pass on the lateness of another.
            Cause::Post | Cause::Complete | Cause::Fence | Cause::Free => return record.sync_wait_ns += ns,
            Cause::SetCounters | Cause::Notification(..) | Cause::Stream | Cause::Closes => {
                return record.sync_wait_ns += ns;
            }
        }
        let Some(target) = rank.and_then(|rank| targets.get_mut(&rank)) else { return };
        target.used.wait_ns += ns;
        if cause == Cause::Lock {
            target.lock_wait_ns += ns;
        }
        // On a ring, locks are taken without the target.
        let is_for_answer = cause != Cause::AccumulateLock && (cause != Cause::Lock || target.route != RouteKind::Ring);
        if target.needs_cpu && is_for_answer && ns > Tuning::LATE_NS {
            target.used.late_ns += ns;
        }
    }
}

impl Entries {
    #[inline]
    fn note_operation(&mut self, operation: Operation, ns: u64) {
        let Some(target) = self.targets.get_mut(&operation.target) else { return };
        let route = match target.route {
            _ if operation.is_in_mapped_region => 0,
            RouteKind::Own | RouteKind::Mapped => 0,
            RouteKind::Ring => 1,
            RouteKind::Message => 2,
            RouteKind::Rdma => 3,
        };
        let traffic = Traffic { operations: 1, bytes: operation.bytes };
        self.record.by_route_and_size[route][size_class(operation.bytes)] += traffic;
        target.used.traffic += traffic;
        self.intervals.issue(operation, ns);
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        let Entries { mut record, name, mut intervals, mut targets, calls: 1.., .. } =
            std::mem::take(self.entries.get_mut())
        else {
            return;
        };
        let (lone_writes, counter) = intervals.findings();
        targets.retain(|_, target| target.is_in_job);
        let counter =
            counter.and_then(|found| Some(HotCounter { target: targets.get(&found.target)?.used.rank, ..found }));
        let locks = targets.values().map(|target| Lock { target: target.used.rank, wait_ns: target.lock_wait_ns });
        let lock = locks.filter(|lock| lock.wait_ns != 0).max_by_key(|lock| lock.wait_ns);
        let mut traffic = Traffic::default();
        record.by_route_and_size.as_flattened().iter().for_each(|&class| traffic += class);
        let used = WindowUse { name: Some(name), traffic, calls_ns: record.calls_ns, lone_writes, counter, lock };
        // A route is also opened for the signals of a fence or a free.
        let is_used = |used: &TargetUse| used.traffic.operations != 0 || used.wait_ns != 0;
        record.targets = targets.into_values().map(|target| target.used).filter(is_used).collect();
        totals::add(&record, used);
    }
}
