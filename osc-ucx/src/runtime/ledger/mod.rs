//! What one window notes of its calls and waits. Its size grows with the targets that it reaches.

mod rounds;
pub(super) mod totals;

pub use rounds::{Effect, Operation};

use crate::runtime::roster::Process;
use ompi_host::Win;
use osc_proto::Tuning;
use osc_proto::policy::RouteKind;
use osc_proto::transport::Cause;
use osc_report::Record;
use osc_report::record::{Counter, Lock, TargetUse, Traffic, WindowUse, size_class};
use parking_lot::Mutex;
use rounds::Rounds;
use std::collections::BTreeMap;

/// A call that has succeeded.
#[derive(Clone, Copy)]
pub enum Call {
    /// With whether it was done by loads and stores, as on a mapped region of a target whose route is the ring.
    Operation(Operation, bool),
    /// A flush or an unlock.
    Completion,
    /// A fence, or a call of post, start, complete and wait.
    Sync,
    Other,
}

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
    rounds: Rounds,
    /// By their ranks in the window.
    targets: BTreeMap<u32, Target>,
    /// The free's waits count as its own time.
    is_closing: bool,
}

#[derive(Default)]
pub struct Ledger(Mutex<Entries>);

impl Ledger {
    /// Comes before anything else about the target.
    pub fn note_route(&self, rank: u32, process: Process, route: RouteKind, needs_cpu: bool) {
        let (is_in_job, used) =
            (process.job == Process::own().job, TargetUse { rank: process.rank, ..Default::default() });
        self.0.lock().targets.entry(rank).or_insert(Target { is_in_job, route, needs_cpu, used, lock_wait_ns: 0 });
    }

    #[inline]
    pub fn note_call(&self, win: Win, call: Call, ns: u64) {
        let entries = &mut *self.0.lock();
        entries.record.calls_ns += ns;
        match call {
            Call::Operation(operation, is_mapped) => entries.note_operation(operation, is_mapped, ns),
            Call::Completion => entries.rounds.complete(ns),
            Call::Sync => {
                entries.record.syncs += 1;
                entries.rounds.end();
            }
            Call::Other => {}
        }
        entries.calls += 1;
        // The name of a window that is never freed cannot be read at the end.
        if entries.calls.is_power_of_two() {
            entries.name = win.name();
        }
    }

    pub fn note_wait(&self, cause: Cause, rank: Option<u32>, ns: u64) {
        let Entries { record, targets, is_closing: false, .. } = &mut *self.0.lock() else { return };
        match cause {
            Cause::Lock | Cause::AccumulateLock => record.lock_wait_ns += ns,
            Cause::Completion | Cause::Credit | Cause::RegionLog | Cause::Send => record.target_wait_ns += ns,
            // The rank of such a wait may only pass on the lateness of another.
            Cause::Post | Cause::Complete | Cause::Fence | Cause::Free => return record.sync_wait_ns += ns,
            Cause::SetCounters | Cause::Notification(..) => return record.sync_wait_ns += ns,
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

    /// Comes before a free, and again if that has failed.
    pub fn set_closing(&self, win: Win, is_closing: bool) {
        let mut entries = self.0.lock();
        (entries.name, entries.is_closing) = (win.name(), is_closing);
    }
}

impl Entries {
    #[inline]
    fn note_operation(&mut self, operation: Operation, is_mapped: bool, ns: u64) {
        let Some(target) = self.targets.get_mut(&operation.target) else { return };
        let route = match if is_mapped { RouteKind::Mapped } else { target.route } {
            RouteKind::Own | RouteKind::Mapped => 0,
            RouteKind::Ring => 1,
            RouteKind::Message => 2,
            RouteKind::Rdma => 3,
        };
        let traffic = Traffic { operations: 1, bytes: operation.bytes };
        self.record.by_route_and_size[route][size_class(operation.bytes)] += traffic;
        target.used.traffic += traffic;
        self.rounds.issue(operation, ns);
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        let Entries { mut record, name, mut rounds, mut targets, .. } = std::mem::take(self.0.get_mut());
        let (lone_writes, counter) = rounds.findings();
        targets.retain(|_, target| target.is_in_job);
        let counter =
            counter.and_then(|found| Some(Counter { target: targets.get(&found.target)?.used.rank, ..found }));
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
