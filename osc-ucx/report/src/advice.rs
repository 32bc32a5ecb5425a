//! Which change would make the job faster.
//!
//! A long wait alone proves little: a rank that had no CPU looks just like one that was busy. So each piece of advice
//! needs evidence of its cause: a pattern in the calls, the target's own word that it was away, or a wait that is longer
//! than any rank's lack of a CPU explains.

use crate::record::{Record, Traffic, WindowUse};
use crate::run::Run;
use crate::units::{bytes, count, printable, ranks, share, time};
use std::collections::BTreeMap;

/// A cause that takes less of the time of the ranks that suffer from it is not worth a change.
pub const NOTABLE_SHARE: f64 = 0.1;
/// Shorter waits, in all, are no evidence.
pub const NOTABLE_NS: f64 = 50e6;
/// Nor are fewer calls a pattern.
pub const NOTABLE_CALLS: u64 = 1000;
/// A program that makes fewer windows at one site may well need each.
const NOTABLE_WINDOWS: u64 = 100;

struct Advice {
    /// What its cause has cost all ranks together.
    cost_ns: f64,
    words: String,
}

/// What one cause has cost the ranks that suffer from it.
#[derive(Default)]
struct Cost {
    ranks: u64,
    calls: u64,
    ns: f64,
    span_ns: f64,
    /// What it has cost at each site.
    sites: BTreeMap<String, u64>,
}

impl Cost {
    fn add(&mut self, record: &Record, calls: u64, ns: u64, site: Option<&String>) {
        if let Some(site) = site {
            let at_site = self.sites.entry(printable(site)).or_default();
            *at_site = at_site.saturating_add(ns);
        }
        self.ranks += 1;
        self.calls = self.calls.saturating_add(calls);
        self.ns += ns as f64;
        self.span_ns += record.span_ns as f64;
    }

    /// Whether it matters, even if each rank has lost `excused_ns` for another reason.
    fn is_notable(&self, excused_ns: f64) -> bool {
        self.ns - excused_ns * self.ranks as f64 >= NOTABLE_SHARE * self.span_ns
    }

    /// The costliest site after the words that introduce it, or nothing if none is known.
    fn site(&self, introduction: &str) -> String {
        let costliest = self.sites.iter().max_by_key(|&(_, ns)| ns);
        costliest.map_or(String::new(), |(site, _)| format!(", {introduction} {site}"))
    }

    fn share(&self) -> String {
        format!("{} of {} time", share(self.ns, self.span_ns), if self.ranks == 1 { "its" } else { "their" })
    }
}

/// The most useful first.
pub fn advice(run: &Run) -> Vec<String> {
    if !run.is_detailed() {
        return Vec::new();
    }
    let no_cpu_ns = run.spread(|record| record.no_cpu_ns).most;
    let found = [
        hot_counter(run),
        lone_writes(run),
        lone_reads(run),
        window_churn(run),
        private_memory(run),
        contended_lock(run, no_cpu_ns),
        uneven_load(run, no_cpu_ns),
    ];
    let mut found: Vec<_> = found.into_iter().flatten().collect();
    found.sort_by(|a, b| b.cost_ns.total_cmp(&a.cost_ns));
    // A target that is away makes every other cause look costly.
    absent_target(run).into_iter().chain(found.into_iter().map(|advice| advice.words)).collect()
}

fn costliest<K>(costs: impl IntoIterator<Item = (K, Cost)>) -> Option<(K, Cost)> {
    costs.into_iter().max_by(|(_, a), (_, b)| a.ns.total_cmp(&b.ns))
}

fn absent_target(run: &Run) -> Option<String> {
    let (mut origins, mut blame) = (Cost::default(), BTreeMap::<u32, Cost>::new());
    for record in run.active() {
        let mut lost_ns = 0u64;
        for target in &record.targets {
            let late_ns = target.late_ns.min(run.records.get(&target.rank).map_or(0, |target| target.away_ns));
            if late_ns != 0 {
                blame.entry(target.rank).or_default().add(record, 0, late_ns, None);
                lost_ns = lost_ns.saturating_add(late_ns);
            }
        }
        if lost_ns as f64 >= NOTABLE_NS.max(NOTABLE_SHARE * record.span_ns as f64) {
            origins.add(record, 0, lost_ns, record.late_site.as_ref());
        }
    }
    let others = blame.len().checked_sub(1).filter(|_| origins.ranks != 0)?;
    let (target, _) = costliest(blame)?;
    let others = if others == 0 { String::new() } else { format!(", and for {others} more like it") };
    Some(format!(
        "A target computes with progress off: {} waited {} for rank {target}, which was outside MPI for \
         {}{others}{}. Turn on the progress thread: --mca osc_ucx_async_progress true, and no info key against it.",
        ranks(origins.ranks),
        origins.share(),
        time(run.records.get(&target)?.away_ns as f64),
        origins.site("mostly in the call at"),
    ))
}

fn hot_counter(run: &Run) -> Option<Advice> {
    let mut words = BTreeMap::<_, Cost>::new();
    for (record, used) in run.window_uses() {
        if let Some(counter) = used.counter {
            let word = (used.label(), counter.target, counter.displacement);
            words.entry(word).or_default().add(record, counter.fetches, counter.ns, used.counter_site.as_ref());
        }
    }
    words.retain(|_, cost| cost.ranks > 1 && cost.calls >= NOTABLE_CALLS && cost.is_notable(0.0));
    let ((name, target, displacement), cost) = costliest(words)?;
    let words = format!(
        "A hot counter: {} spent {} on {} atomic fetches of one word, at displacement {displacement} of rank {target} \
         in window {name}{}. Take more work with each fetch, or spread the counter over several ranks.",
        ranks(cost.ranks),
        cost.share(),
        count(cost.calls),
        cost.site("called at"),
    );
    Some(Advice { cost_ns: cost.ns, words })
}

/// The small operations of one kind that were completed one by one, on the ranks that had many.
struct Lone {
    cost: Cost,
    /// Such as "2 ranks spent 90% of their time on 5,000".
    spent: String,
    /// Such as "of 8 B on average, each completed by itself, mostly in window 'grid', called at a.c:7".
    details: String,
    ranks: Vec<u32>,
}

impl Lone {
    /// `part` gives such operations of a window, their time and their site.
    fn find(run: &Run, part: fn(&WindowUse) -> (Traffic, u64, Option<&String>)) -> Option<Self> {
        let (mut cost, mut all, mut by_window) = (Cost::default(), Traffic::default(), BTreeMap::<_, Cost>::new());
        let mut sufferers = Vec::new();
        for record in run.active() {
            let (mut own, mut own_ns) = (Traffic::default(), 0u64);
            for (traffic, ns, _) in record.windows.iter().map(part) {
                own += traffic;
                own_ns = own_ns.saturating_add(ns);
            }
            if own.operations >= NOTABLE_CALLS && own_ns as f64 >= NOTABLE_SHARE * record.span_ns as f64 {
                cost.add(record, own.operations, own_ns, None);
                all += own;
                sufferers.push(record.rank);
                for used in &record.windows {
                    let (_, ns, site) = part(used);
                    by_window.entry(used.label()).or_default().add(record, 0, ns, site);
                }
            }
        }
        let (name, in_window) = costliest(by_window)?;
        let spent = format!("{} spent {} on {}", ranks(cost.ranks), cost.share(), count(cost.calls));
        let details = format!(
            "of {} on average, each completed by itself, mostly in window {name}{}",
            bytes(all.bytes as f64 / cost.calls as f64),
            in_window.site("called at"),
        );
        Some(Self { cost, spent, details, ranks: sufferers })
    }
}

fn lone_writes(run: &Run) -> Option<Advice> {
    let Lone { cost, spent, details, ranks } =
        Lone::find(run, |used| (used.lone_writes.traffic, used.lone_writes.ns, used.lone_writes_site.as_ref()))?;
    let windows = ranks.iter().flat_map(|rank| &run.records[rank].windows);
    let strided = windows.map(|used| used.lone_writes.strided).fold(0, u64::saturating_add);
    let (kind, cure) = match strided > cost.calls / 2 {
        true => ("strided ", "Describe the data with one datatype, or issue many and flush once"),
        false => ("", "Issue many and flush once"),
    };
    let words = format!("Tiny {kind}puts with a flush each: {spent} puts or accumulates {details}. {cure}.");
    Some(Advice { cost_ns: cost.ns, words })
}

fn lone_reads(run: &Run) -> Option<Advice> {
    let Lone { cost, spent, details, .. } =
        Lone::find(run, |used| (used.lone_reads.traffic, used.lone_reads.ns, used.lone_reads_site.as_ref()))?;
    let words = format!(
        "Tiny gets with a round trip each: {spent} gets {details}. Issue many, and then flush or wait once, or get \
         larger blocks."
    );
    Some(Advice { cost_ns: cost.ns, words })
}

/// Both calls are collective, so what a rank spends beyond the quickest is only its wait for a late one.
fn window_churn(run: &Run) -> Option<Advice> {
    let mut sites = BTreeMap::<_, Vec<_>>::new();
    for (record, churn) in run.active().filter_map(|record| Some((record, record.churn.as_ref()?))) {
        if churn.windows >= NOTABLE_WINDOWS {
            sites.entry(&churn.made_at).or_default().push((record, churn));
        }
    }
    let costs = sites.into_iter().map(|(site, makers)| {
        let least_ns = makers.iter().map(|(_, churn)| churn.ns).min().unwrap_or(0);
        let mut cost = Cost::default();
        makers.iter().for_each(|(record, churn)| cost.add(record, churn.windows, least_ns, None));
        (site, cost)
    });
    let (site, cost) = costliest(costs.filter(|(_, cost)| cost.is_notable(0.0)))?;
    let words = format!(
        "Windows are made and freed all the time: {} spent {} on {} windows each, made at {}. Make one window and \
         keep it, or attach the memory to a dynamic window.",
        ranks(cost.ranks),
        cost.share(),
        count(cost.calls / cost.ranks),
        printable(site),
    );
    Some(Advice { cost_ns: cost.ns, words })
}

fn private_memory(run: &Run) -> Option<Advice> {
    let mut windows = BTreeMap::<_, Cost>::new();
    for (record, used) in run.window_uses().filter(|(_, used)| used.ring_ns != 0) {
        // The label of a window without a name has the site already.
        let site = used.made_at.as_ref().filter(|_| used.name.is_some());
        windows.entry(used.label()).or_default().add(record, 0, used.ring_ns, site);
    }
    windows.retain(|_, cost| cost.ns >= NOTABLE_NS && cost.is_notable(0.0));
    let (name, cost) = costliest(windows)?;
    let words = format!(
        "Memory that neighbours cannot map: {} spent {} on the ring route in window {name}{}. Use MPI_Win_allocate, or \
         take the memory from MPI_Alloc_mem with the info key mpool_hints set to mpool=osc_ucx. Ranks of one host then \
         reach it by loads and stores.",
        ranks(cost.ranks),
        cost.share(),
        cost.site("made at"),
    );
    Some(Advice { cost_ns: cost.ns, words })
}

fn contended_lock(run: &Run, no_cpu_ns: f64) -> Option<Advice> {
    let mut locks = BTreeMap::<_, Cost>::new();
    for (record, used) in run.window_uses() {
        if let Some(lock) = used.lock {
            locks.entry((used.label(), lock.target)).or_default().add(record, 0, lock.wait_ns, used.lock_site.as_ref());
        }
    }
    locks.retain(|_, cost| cost.ns >= NOTABLE_NS && cost.is_notable(no_cpu_ns));
    let ((name, target), cost) = costliest(locks)?;
    let words = format!(
        "A contended lock: {} waited {} for the lock of rank {target} in window {name}{}. Hold it for less long, or \
         use shared locks and atomic operations.",
        ranks(cost.ranks),
        cost.share(),
        cost.site("mostly in the call at"),
    );
    Some(Advice { cost_ns: cost.ns, words })
}

/// What even the slowest rank waits is the price of synchronising, and no sign of uneven load.
fn uneven_load(run: &Run, no_cpu_ns: f64) -> Option<Advice> {
    let members = run.active().filter(|record| record.syncs != 0);
    let slowest = members.clone().min_by_key(|record| record.sync_wait_ns)?;
    let mut cost = Cost::default();
    for record in members.filter(|record| record.rank != slowest.rank) {
        cost.add(record, 0, record.sync_wait_ns - slowest.sync_wait_ns, record.sync_site.as_ref());
    }
    let words = format!(
        "Uneven load: {} waited {} longer in fences, posts and completes than rank {}, which waited least{}. Move \
         work away from that rank.",
        ranks(cost.ranks),
        cost.share(),
        slowest.rank,
        cost.site("mostly in the call at"),
    );
    (cost.ns >= NOTABLE_NS && cost.is_notable(no_cpu_ns)).then_some(Advice { cost_ns: cost.ns, words })
}
