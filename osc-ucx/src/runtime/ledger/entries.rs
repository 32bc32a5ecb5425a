//! What has been noted of one window. Its size grows with the targets that the window reaches.

use super::intervals::Intervals;
use super::sampler::Sampler;
use crate::runtime::events::{Call, Operation, Verb};
use crate::runtime::roster::Process;
use call_site::Site;
use osc_data::Op;
use osc_proto::Tuning;
use osc_proto::policy::RouteKind;
use osc_proto::transport::Cause;
use osc_report::Record;
use osc_report::record::{HotCounter, Lock, TargetUse, Traffic, WindowUse, size_class};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The indexes of [`Record::by_route_and_size`].
const MAPPED: usize = 0;
const RING: usize = 1;
const MESSAGE: usize = 2;
const RDMA: usize = 3;

struct Target {
    /// False for a process of another job.
    is_in_job: bool,
    route: RouteKind,
    /// Whether its answers need it inside MPI, or a helper thread.
    needs_cpu: bool,
    used: TargetUse,
    lock_wait_ns: u64,
}

/// How a window was made.
#[derive(Default)]
pub struct Making {
    pub site: Arc<Site>,
    pub ns: u64,
    /// The name that the component has given it.
    pub name: String,
    pub has_program_memory: bool,
}

#[derive(Default)]
pub struct Entries {
    /// The times and the sizes. The rest is filled in by [`Self::findings`].
    record: Record,
    pub making: Making,
    pub name: String,
    pub calls: u64,
    intervals: Intervals,
    /// By their ranks in the window.
    targets: BTreeMap<u32, Target>,
    /// The free's waits count as its own time.
    pub is_closing: bool,
    /// The displacement in this rank's own memory of the last operation, if that has read one word there.
    last_own_read: Option<i64>,
    /// The last operation took a ring, so the calls that complete it count as time on that route.
    is_on_ring: bool,
    ring_ns: u64,
    /// The waits for locks and for other ranks' calls since the last call ended. No route is to blame for them.
    blameless_ns: u64,
    lock_waits: Sampler,
    pub sync_waits: Sampler,
    pub late_waits: Sampler,
}

/// Who asks for the site of the call that has just been noted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sample {
    Waits,
    OperationAndWaits,
}

impl Entries {
    pub fn connect(&mut self, rank: u32, process: Process, route: RouteKind, needs_cpu: bool) {
        let is_in_job = process.job == Process::own().job;
        let used = TargetUse { rank: process.rank, ..Default::default() };
        self.targets.entry(rank).or_insert(Target { is_in_job, route, needs_cpu, used, lock_wait_ns: 0 });
    }

    #[inline]
    pub fn note_call(&mut self, call: Call, ns: u64) -> Option<Sample> {
        self.record.calls_ns += ns;
        let mut samples_operation = false;
        match call {
            Call::Operation(operation) => samples_operation = self.note_operation(operation, ns),
            Call::Completion => self.intervals.complete(ns),
            Call::ActiveSync => {
                self.record.syncs += 1;
                self.intervals.end();
            }
            _ => {}
        }
        let blameless_ns = std::mem::take(&mut self.blameless_ns);
        if self.is_on_ring && matches!(call, Call::Operation(_) | Call::Completion | Call::ActiveSync) {
            self.ring_ns += ns.saturating_sub(blameless_ns);
        }
        self.is_on_ring &= !matches!(call, Call::ActiveSync);
        if samples_operation {
            return Some(Sample::OperationAndWaits);
        }
        [&self.lock_waits, &self.sync_waits, &self.late_waits].into_iter().any(Sampler::is_due).then_some(Sample::Waits)
    }

    pub fn place(&mut self, sample: Sample, site: Arc<Site>) {
        let waits = [&mut self.lock_waits, &mut self.sync_waits, &mut self.late_waits];
        waits.into_iter().filter(|waits| waits.is_due()).for_each(|waits| waits.place(site.clone()));
        if sample == Sample::OperationAndWaits {
            self.intervals.place(site);
        }
    }

    /// Returns whether its site is wanted.
    #[inline]
    fn note_operation(&mut self, operation: Operation, ns: u64) -> bool {
        let Some(target) = self.targets.get_mut(&operation.target) else { return false };
        let route = match target.route {
            _ if operation.is_in_mapped_region => MAPPED,
            RouteKind::Own | RouteKind::Mapped => MAPPED,
            RouteKind::Ring => RING,
            RouteKind::Message => MESSAGE,
            RouteKind::Rdma => RDMA,
        };
        self.is_on_ring = route == RING;
        let is_read = matches!(operation.verb, Verb::Get | Verb::Fetch(Some(Op::NoOp)) | Verb::CompareSwap);
        let is_own_read = is_read && operation.fetches_word_to.is_some() && target.used.rank == Process::own().rank;
        let own_read = (is_own_read && target.is_in_job).then_some(operation.displacement);
        // Such a loop makes millions of operations a second, beside which no real traffic could be seen.
        if std::mem::replace(&mut self.last_own_read, own_read).is_some_and(|last| Some(last) == own_read) {
            self.record.own_polls += 1;
        } else {
            let traffic = Traffic { operations: 1, bytes: operation.bytes };
            self.record.by_route_and_size[route][size_class(operation.bytes)] += traffic;
            target.used.traffic += traffic;
        }
        self.intervals.issue(operation, route == MAPPED, ns)
    }

    /// The program has waited for a request on `rank`, outside the one-sided calls.
    pub fn note_request_wait(&mut self, rank: u32, ns: u64) {
        self.record.calls_ns += ns;
        self.ring_ns += if self.is_on_ring { ns } else { 0 };
        self.intervals.complete(ns);
        self.note_wait(Cause::Completion, Some(rank), ns);
    }

    pub fn note_wait(&mut self, cause: Cause, rank: Option<u32>, ns: u64) {
        match cause {
            _ if self.is_closing => return,
            Cause::Lock | Cause::AccumulateLock => {
                self.record.lock_wait_ns += ns;
                self.blameless_ns += ns;
            }
            Cause::Completion | Cause::Credit | Cause::RegionLog | Cause::Send => self.record.target_wait_ns += ns,
            // The rank of such a wait may only pass on the lateness of another.
            Cause::Post | Cause::Complete | Cause::Fence | Cause::Free => return self.note_sync_wait(ns),
            Cause::SetCounters | Cause::Notification(..) | Cause::Stream | Cause::Closes => {
                return self.note_sync_wait(ns);
            }
        }
        let Some(target) = rank.and_then(|rank| self.targets.get_mut(&rank)) else { return };
        target.used.wait_ns += ns;
        if cause == Cause::Lock {
            target.lock_wait_ns += ns;
            self.lock_waits.charge(ns);
        }
        // On a ring, locks are taken without the target.
        let is_for_answer = cause != Cause::AccumulateLock && (cause != Cause::Lock || target.route != RouteKind::Ring);
        if target.needs_cpu && is_for_answer && ns > Tuning::LATE_NS {
            target.used.late_ns += ns;
            self.late_waits.charge(ns);
        }
    }

    fn note_sync_wait(&mut self, ns: u64) {
        self.record.sync_wait_ns += ns;
        self.blameless_ns += ns;
        self.sync_waits.charge(ns);
    }

    /// The window's part of the rank's record so far, and its own entry there. Ranks are the job's.
    pub fn findings(&self) -> (Record, WindowUse) {
        let targets = || self.targets.values().filter(|target| target.is_in_job);
        let found = self.intervals.clone().findings();
        let counter = found.counter.and_then(|counter| {
            let target = self.targets.get(&counter.target).filter(|target| target.is_in_job)?;
            Some(HotCounter { target: target.used.rank, ..counter })
        });
        let locks = targets().map(|target| Lock { target: target.used.rank, wait_ns: target.lock_wait_ns });
        let mut traffic = Traffic::default();
        self.record.by_route_and_size.as_flattened().iter().for_each(|&class| traffic += class);
        let used = WindowUse {
            name: Some(self.name.clone()).filter(|name| !name.is_empty() && *name != self.making.name),
            made_at: Some(self.making.site.short()),
            traffic,
            calls_ns: self.record.calls_ns,
            ring_ns: if self.making.has_program_memory { self.ring_ns } else { 0 },
            counter,
            lock: locks.filter(|lock| lock.wait_ns != 0).max_by_key(|lock| lock.wait_ns),
            lock_site: self.lock_waits.costliest(),
            ..found
        };
        // A route is also opened for the signals of a fence or a free.
        let is_used = |used: &TargetUse| used.traffic.operations != 0 || used.wait_ns != 0;
        let targets = targets().map(|target| target.used).filter(is_used).collect();
        (Record { targets, ..self.record.clone() }, used)
    }
}
