//! What one rank says of itself: one line of JSON. A field that a line lacks is zero, and an unknown one is ignored.
//!
//! A *site* is a place in the program: `FILE:LINE`, or `FILE+ADDRESS` without line tables. Most are sampled.

use crate::units::{printable, quoted};
use serde::{Deserialize, Serialize};
use std::ops::AddAssign;

/// The routes, in the order of [`Record::by_route_and_size`].
pub const ROUTES: [&str; 4] = ["mapped", "ring", "message", "rdma"];
/// The largest operation of each size class but the last, in bytes.
pub const SIZE_LIMITS: [u64; 4] = [8, 256, 8 << 10, 256 << 10];
/// How many size classes there are.
pub const SIZES: usize = SIZE_LIMITS.len() + 1;

/// The size class of an operation.
#[inline]
pub fn size_class(bytes: u64) -> usize {
    SIZE_LIMITS.iter().filter(|&&limit| bytes > limit).count()
}

/// One rank's use of one-sided communication. Times are in nanoseconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// The rank.
    pub rank: u32,
    /// How many ranks the job has. Zero if that is unknown.
    pub ranks: u32,
    /// This is a snapshot: the rank had not finalized MPI when it wrote this.
    pub is_cut_short: bool,
    /// From the start of its first window to the end of its last. Zero if it made none.
    pub span_ns: u64,
    /// The part of that in which it was ready to run, but had no CPU.
    pub no_cpu_ns: u64,
    /// The time in long stretches outside MPI, during which no thread answered for it.
    pub away_ns: u64,
    /// The time spent making and freeing windows.
    pub windows_ns: u64,
    /// The time in all other one-sided calls and in waits for their requests, summed over threads.
    pub calls_ns: u64,
    /// The part of that spent waiting for locks.
    pub lock_wait_ns: u64,
    /// The part spent waiting for targets to answer.
    pub target_wait_ns: u64,
    /// The part spent waiting for other ranks to fence, post or complete.
    pub sync_wait_ns: u64,
    /// The site at which it waited longest for those.
    pub sync_site: Option<String>,
    /// The site at which it waited longest for targets that were [late](TargetUse::late_ns).
    pub late_site: Option<String>,
    /// The site whose windows took longest to make and free.
    pub churn: Option<Churn>,
    /// How often it read the same word of its own memory again. No [`Traffic`] counts these.
    pub own_polls: u64,
    /// Its calls for fence and for post, start, complete and wait.
    pub syncs: u64,
    /// Its operations, by [`ROUTES`] and [`size_class`].
    pub by_route_and_size: [[Traffic; SIZES]; ROUTES.len()],
    /// Its windows. Those of one [label](WindowUse::label) count as one.
    pub windows: Vec<WindowUse>,
    /// The ranks that it has reached.
    pub targets: Vec<TargetUse>,
    /// Its longest call, apart from making and freeing windows.
    pub longest_call: Option<LongestCall>,
    /// Tells the runs in one file apart. It comes last, where the next rank finds it without reading the rest.
    pub job: String,
}

/// The call that a rank spent most time in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LongestCall {
    /// Such as `MPI_Win_fence`.
    pub name: String,
    /// Its site.
    pub caller: Option<String>,
    /// How long it took.
    pub ns: u64,
}

/// The windows that a rank has made at one site, and freed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Churn {
    /// The site.
    pub made_at: String,
    /// Their number.
    pub windows: u64,
    /// The time spent making and freeing them, apart from the first.
    pub ns: u64,
}

/// Some operations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    /// Their number.
    pub operations: u64,
    /// Their size at the target.
    pub bytes: u64,
}

/// What a rank did with the windows of one label.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WindowUse {
    /// The name that the program has given them, if any.
    pub name: Option<String>,
    /// The site at which they were made. The windows that were too many to list have neither this nor a name.
    pub made_at: Option<String>,
    /// Its operations there.
    pub traffic: Traffic,
    /// The time in calls on them.
    pub calls_ns: u64,
    /// The part of that spent on the ring route, if the windows lie over memory that the program has given.
    pub ring_ns: u64,
    /// Its small writes that were completed one by one.
    pub lone_writes: LoneWrites,
    /// Their main site.
    pub lone_writes_site: Option<String>,
    /// Its small reads that were completed one by one.
    pub lone_reads: LoneReads,
    /// Their main site.
    pub lone_reads_site: Option<String>,
    /// The word that it spent most time on with fetching operations.
    pub counter: Option<HotCounter>,
    /// The main site of such operations.
    pub counter_site: Option<String>,
    /// The window lock that it waited for longest.
    pub lock: Option<Lock>,
    /// The site at which it waited longest for window locks.
    pub lock_site: Option<String>,
}

/// Small puts and accumulates, each with a flush or an unlock to itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoneWrites {
    /// Their number and size.
    pub traffic: Traffic,
    /// Those that had gaps at the target, or left the same gap to the last as that did to the one before.
    pub strided: u64,
    /// The time in them and in their completion.
    pub ns: u64,
}

/// Small gets from targets that are not mapped, each with a flush, an unlock or a wait to itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoneReads {
    /// Their number and size.
    pub traffic: Traffic,
    /// The time in them and in their completion.
    pub ns: u64,
}

/// One word that a rank fetched and changed again and again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HotCounter {
    /// Whose word it is.
    pub target: u32,
    /// Where it is.
    pub displacement: i64,
    /// How often, at least.
    pub fetches: u64,
    /// The time in those and in their completion.
    pub ns: u64,
}

/// A rank's waits for one window lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lock {
    /// Whose lock it is.
    pub target: u32,
    /// How long they took.
    pub wait_ns: u64,
}

/// What a rank did with one target, through all windows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TargetUse {
    /// The target.
    pub rank: u32,
    /// The operations on it.
    pub traffic: Traffic,
    /// The time spent waiting for its locks and its answers.
    pub wait_ns: u64,
    /// The part of that in long waits, on a route that needs the target's CPU.
    pub late_ns: u64,
}

// The sums saturate, since a file can hold any numbers.

impl AddAssign for Traffic {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.operations = self.operations.saturating_add(other.operations);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

impl AddAssign for LoneWrites {
    fn add_assign(&mut self, other: Self) {
        self.traffic += other.traffic;
        self.strided = self.strided.saturating_add(other.strided);
        self.ns = self.ns.saturating_add(other.ns);
    }
}

impl AddAssign for LoneReads {
    fn add_assign(&mut self, other: Self) {
        self.traffic += other.traffic;
        self.ns = self.ns.saturating_add(other.ns);
    }
}

impl AddAssign for TargetUse {
    fn add_assign(&mut self, other: Self) {
        self.traffic += other.traffic;
        self.wait_ns = self.wait_ns.saturating_add(other.wait_ns);
        self.late_ns = self.late_ns.saturating_add(other.late_ns);
    }
}

impl WindowUse {
    /// What the report calls these windows: their name, or else where they were made.
    pub fn label(&self) -> String {
        match (&self.name, &self.made_at) {
            (Some(name), _) => quoted(name),
            (None, Some(site)) => format!("made at {}", printable(site)),
            (None, None) => "(all others)".into(),
        }
    }

    /// Adds another window of the same rank. Of two different counters, locks or sites, the costlier stays.
    pub fn absorb(&mut self, other: &Self) {
        let counter_ns = |used: &Self| used.counter.map_or(0, |counter| counter.ns);
        let lock_ns = |used: &Self| used.lock.map_or(0, |lock| lock.wait_ns);
        let sites = [
            ([counter_ns(self), counter_ns(other)], &other.counter_site),
            ([lock_ns(self), lock_ns(other)], &other.lock_site),
            ([self.lone_writes.ns, other.lone_writes.ns], &other.lone_writes_site),
            ([self.lone_reads.ns, other.lone_reads.ns], &other.lone_reads_site),
            ([self.ring_ns, other.ring_ns], &other.made_at),
        ];
        let own_sites = [
            &mut self.counter_site,
            &mut self.lock_site,
            &mut self.lone_writes_site,
            &mut self.lone_reads_site,
            &mut self.made_at,
        ];
        for (own, ([own_ns, others_ns], others)) in own_sites.into_iter().zip(sites) {
            if others.is_some() && (own.is_none() || others_ns > own_ns) {
                own.clone_from(others);
            }
        }
        self.ring_ns = self.ring_ns.saturating_add(other.ring_ns);
        self.lone_reads += other.lone_reads;
        self.traffic += other.traffic;
        self.calls_ns = self.calls_ns.saturating_add(other.calls_ns);
        self.lone_writes += other.lone_writes;
        self.counter = match (self.counter, other.counter) {
            (Some(a), Some(b)) if (a.target, a.displacement) == (b.target, b.displacement) => {
                Some(HotCounter { fetches: a.fetches.saturating_add(b.fetches), ns: a.ns.saturating_add(b.ns), ..a })
            }
            (a, b) => a.into_iter().chain(b).max_by_key(|counter| counter.ns),
        };
        self.lock = match (self.lock, other.lock) {
            (Some(a), Some(b)) if a.target == b.target => {
                Some(Lock { wait_ns: a.wait_ns.saturating_add(b.wait_ns), ..a })
            }
            (a, b) => a.into_iter().chain(b).max_by_key(|lock| lock.wait_ns),
        };
    }
}
