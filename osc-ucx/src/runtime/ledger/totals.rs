//! The sum over this rank's windows.

use super::entries::{Entries, Making};
use super::sampler::Sampler;
use crate::os::{RunQueue, now};
use call_site::Site;
use osc_report::Record;
use osc_report::record::{Churn, LongestCall, TargetUse, WindowUse};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A program may make any number of windows, so only the busiest keep their names.
const MOST_NAMES: usize = 32;

/// These are over the windows that have ended.
#[derive(Clone, Default)]
struct Sums {
    record: Record,
    /// By their labels.
    windows: BTreeMap<String, WindowUse>,
    /// The windows that were too many to list.
    others: Option<WindowUse>,
    targets: BTreeMap<u32, TargetUse>,
    /// By where the windows were made.
    churn: BTreeMap<Arc<Site>, Churn>,
    sync_waits: Sampler,
    late_waits: Sampler,
}

#[derive(Default)]
struct Totals {
    sums: Sums,
    /// The windows that are not in the sums yet, by the addresses of their entries.
    live: BTreeMap<usize, Arc<Mutex<Entries>>>,
    unfreed_windows: usize,
    started: u64,
    /// The thread that made the first window, and its time without a CPU until then.
    run_queue: Option<(RunQueue, u64)>,
}

/// Whoever holds this takes no lock of a window's entries.
static TOTALS: Mutex<Option<Totals>> = Mutex::new(None);
/// The time of the record's longest call, which other calls compare with their own without the lock.
static LONGEST_NS: AtomicU64 = AtomicU64::new(0);

/// The making of a window of `ranks` has taken `ns`, and has succeeded.
pub(super) fn window_made(entries: &Arc<Mutex<Entries>>, ns: u64, ranks: u32) {
    let mut totals = TOTALS.lock();
    let totals = totals.get_or_insert_with(|| {
        let run_queue = RunQueue::of_this_thread().and_then(|queue| queue.waited_ns().map(|before| (queue, before)));
        // Finding the window's site has read the program's line tables, which is no part of the program's time.
        Totals { started: now() - ns, run_queue, ..Totals::default() }
    });
    totals.live.insert(Arc::as_ptr(entries).addr(), entries.clone());
    totals.unfreed_windows += 1;
    // This stands in for the job's size if the launcher does not give that.
    totals.sums.record.ranks = totals.sums.record.ranks.max(ranks);
    totals.sums.record.windows_ns += ns;
}

/// The free of a window has taken `ns`, and has succeeded. Returns whether any window is left.
pub(super) fn window_freed(making: &Making, ns: u64) -> bool {
    let Some(totals) = &mut *TOTALS.lock() else { return false };
    totals.sums.record.windows_ns += ns;
    let churn = totals.sums.churn.entry(making.site.clone()).or_default();
    // The first window may have started UCX, which keeping it would not save.
    churn.ns += if churn.windows == 0 { 0 } else { making.ns + ns };
    churn.windows += 1;
    totals.unfreed_windows -= 1;
    if totals.unfreed_windows == 0 {
        totals.end_span();
    }
    totals.unfreed_windows != 0
}

/// Nothing more will be noted in these entries.
pub(super) fn window_ended(entries: &Arc<Mutex<Entries>>) {
    let ended = entries.lock();
    if let Some(totals) = &mut *TOTALS.lock()
        && totals.live.remove(&Arc::as_ptr(entries).addr()).is_some()
    {
        totals.sums.add(&ended);
    }
}

/// Few calls are longer than all before them, so few pay for finding their caller.
pub(super) fn note_if_longest(name: &str, ns: u64) {
    if ns <= LONGEST_NS.load(Relaxed) {
        return;
    }
    let caller = Some(Site::of_this_call().short());
    if let Some(totals) = &mut *TOTALS.lock()
        && LONGEST_NS.fetch_max(ns, Relaxed) < ns
    {
        totals.sums.record.longest_call = Some(LongestCall { name: name.into(), caller, ns });
    }
}

/// The rank's record until now. Any thread may ask, and no MPI function is called.
pub fn record() -> Record {
    let copy = TOTALS.lock().as_mut().map(|totals| {
        if totals.unfreed_windows != 0 {
            totals.end_span();
        }
        (totals.sums.clone(), Vec::from_iter(totals.live.values().cloned()))
    });
    let (mut sums, live) = copy.unwrap_or_default();
    live.iter().for_each(|entries| sums.add(&entries.lock()));
    let churn = sums.churn.into_iter().max_by_key(|(_, churn)| churn.ns);
    Record {
        windows: sums.others.into_iter().chain(sums.windows.into_values()).collect(),
        targets: sums.targets.into_iter().map(|(rank, used)| TargetUse { rank, ..used }).collect(),
        churn: churn.map(|(site, churn)| Churn { made_at: site.short(), ..churn }),
        sync_site: sums.sync_waits.costliest(),
        late_site: sums.late_waits.costliest(),
        ..sums.record
    }
}

pub fn reset() {
    LONGEST_NS.store(0, Relaxed);
    *TOTALS.lock() = None;
}

impl Totals {
    fn end_span(&mut self) {
        self.sums.record.span_ns = now() - self.started;
        let no_cpu_ns = self.run_queue.as_ref().and_then(|(queue, before)| queue.waited_ns()?.checked_sub(*before));
        self.sums.record.no_cpu_ns = no_cpu_ns.unwrap_or(0);
    }
}

impl Sums {
    fn add(&mut self, entries: &Entries) {
        if entries.calls == 0 {
            return;
        }
        let (window, used) = entries.findings();
        let record = &mut self.record;
        record.calls_ns += window.calls_ns;
        record.lock_wait_ns += window.lock_wait_ns;
        record.target_wait_ns += window.target_wait_ns;
        record.sync_wait_ns += window.sync_wait_ns;
        record.syncs += window.syncs;
        record.own_polls += window.own_polls;
        let classes =
            record.by_route_and_size.as_flattened_mut().iter_mut().zip(window.by_route_and_size.as_flattened());
        classes.for_each(|(sum, &class)| *sum += class);
        for &target in &window.targets {
            *self.targets.entry(target.rank).or_default() += target;
        }
        self.sync_waits.absorb(&entries.sync_waits);
        self.late_waits.absorb(&entries.late_waits);
        if used.calls_ns != 0 {
            self.windows.entry(used.label()).and_modify(|sum| sum.absorb(&used)).or_insert(used);
        }
        if self.windows.len() > MOST_NAMES {
            let idlest = self.windows.iter().min_by_key(|(_, used)| used.calls_ns).map(|(label, _)| label.clone());
            let idlest = idlest.and_then(|label| self.windows.remove(&label)).unwrap_or_default();
            // Their counters, locks and makers have nothing to do with each other.
            let idlest = WindowUse { counter: None, lock: None, made_at: None, ..idlest };
            self.others.get_or_insert_default().absorb(&idlest);
        }
    }
}
