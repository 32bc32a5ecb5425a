//! Which change would make the job faster.
//!
//! A long wait alone proves little: a rank that had no CPU looks just like one that was busy. So each piece of advice
//! needs evidence of its cause: a pattern in the calls, the target's own word that it was away, or a wait that is longer
//! than any rank's lack of a CPU explains.

use crate::record::{LoneWrites, Record};
use crate::run::Run;
use crate::units::{bytes, count, quoted, ranks, share, time, window};
use std::collections::BTreeMap;

/// A cause that takes less of the time of the ranks that suffer from it is not worth a change.
const NOTABLE_SHARE: f64 = 0.1;
/// Shorter waits, in all, are no evidence.
const NOTABLE_NS: f64 = 50e6;
/// Nor are fewer calls a pattern.
const NOTABLE_CALLS: u64 = 1000;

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
}

impl Cost {
    fn add(&mut self, record: &Record, calls: u64, ns: u64) {
        self.ranks += 1;
        self.calls = self.calls.saturating_add(calls);
        self.ns += ns as f64;
        self.span_ns += record.span_ns as f64;
    }

    /// Whether it matters, even if each rank has lost `excused_ns` for another reason.
    fn is_notable(&self, excused_ns: f64) -> bool {
        self.ns - excused_ns * self.ranks as f64 >= NOTABLE_SHARE * self.span_ns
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
    let found = [hot_counter(run), lone_writes(run), contended_lock(run, no_cpu_ns), uneven_load(run, no_cpu_ns)];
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
                blame.entry(target.rank).or_default().add(record, 0, late_ns);
                lost_ns = lost_ns.saturating_add(late_ns);
            }
        }
        if lost_ns as f64 >= NOTABLE_NS.max(NOTABLE_SHARE * record.span_ns as f64) {
            origins.add(record, 0, lost_ns);
        }
    }
    let others = blame.len().checked_sub(1).filter(|_| origins.ranks != 0)?;
    let (target, _) = costliest(blame)?;
    let others = if others == 0 { String::new() } else { format!(", and for {others} more like it") };
    Some(format!(
        "A target computes with progress off: {} waited {} for rank {target}, which was outside MPI for {}{others}. \
         Turn on the progress thread: --mca osc_ucx_async_progress true, and no info key against it.",
        ranks(origins.ranks),
        origins.share(),
        time(run.records.get(&target)?.away_ns as f64),
    ))
}

fn hot_counter(run: &Run) -> Option<Advice> {
    let mut words = BTreeMap::<_, Cost>::new();
    for (record, used) in run.window_uses() {
        if let Some(counter) = used.counter {
            let word = (used.name.as_deref(), counter.target, counter.displacement);
            words.entry(word).or_default().add(record, counter.fetches, counter.ns);
        }
    }
    words.retain(|_, cost| cost.ranks > 1 && cost.calls >= NOTABLE_CALLS && cost.is_notable(0.0));
    let ((name, target, displacement), cost) = costliest(words)?;
    let words = format!(
        "A hot counter: {} spent {} on {} atomic fetches of one word, at displacement {displacement} of rank {target} \
         in window {}. Take more work with each fetch, or spread the counter over several ranks.",
        ranks(cost.ranks),
        cost.share(),
        count(cost.calls),
        window(name),
    );
    Some(Advice { cost_ns: cost.ns, words })
}

fn lone_writes(run: &Run) -> Option<Advice> {
    let (mut cost, mut all, mut by_window) = (Cost::default(), LoneWrites::default(), BTreeMap::<_, Cost>::new());
    for record in run.active() {
        let mut own = LoneWrites::default();
        record.windows.iter().for_each(|used| own += used.lone_writes);
        if own.traffic.operations >= NOTABLE_CALLS && own.ns as f64 >= NOTABLE_SHARE * record.span_ns as f64 {
            cost.add(record, own.traffic.operations, own.ns);
            all += own;
            for used in &record.windows {
                by_window.entry(used.name.as_deref()).or_default().add(record, 0, used.lone_writes.ns);
            }
        }
    }
    let (name, _) = costliest(by_window)?;
    let (kind, cure) = match all.strided > cost.calls / 2 {
        true => ("strided ", "Describe the data with one datatype, or issue many and flush once"),
        false => ("", "Issue many and flush once"),
    };
    let words = format!(
        "Tiny {kind}puts with a flush each: {} spent {} on {} puts or accumulates of {} on average, each completed by \
         itself, mostly in window {}. {cure}.",
        ranks(cost.ranks),
        cost.share(),
        count(cost.calls),
        bytes(all.traffic.bytes as f64 / cost.calls as f64),
        window(name),
    );
    Some(Advice { cost_ns: cost.ns, words })
}

fn contended_lock(run: &Run, no_cpu_ns: f64) -> Option<Advice> {
    let mut locks = BTreeMap::<_, Cost>::new();
    for (record, used) in run.window_uses() {
        if let Some(lock) = used.lock {
            locks.entry((used.name.as_deref(), lock.target)).or_default().add(record, 0, lock.wait_ns);
        }
    }
    locks.retain(|_, cost| cost.ns >= NOTABLE_NS && cost.is_notable(no_cpu_ns));
    let ((name, target), cost) = costliest(locks)?;
    let words = format!(
        "A contended lock: {} waited {} for the lock of rank {target} in window {}. Hold it for less long, or use \
         shared locks and atomic operations.",
        ranks(cost.ranks),
        cost.share(),
        window(name),
    );
    Some(Advice { cost_ns: cost.ns, words })
}

/// What even the slowest rank waits is the price of synchronising, and no sign of uneven load.
fn uneven_load(run: &Run, no_cpu_ns: f64) -> Option<Advice> {
    let members = run.active().filter(|record| record.syncs != 0);
    let slowest = members.clone().min_by_key(|record| record.sync_wait_ns)?;
    let mut cost = Cost::default();
    for record in members.filter(|record| record.rank != slowest.rank) {
        cost.add(record, 0, record.sync_wait_ns - slowest.sync_wait_ns);
    }
    let words = format!(
        "Uneven load: {} waited {} longer in fences, posts and completes than rank {}, which waited least. Move work \
         away from it.",
        ranks(cost.ranks),
        cost.share(),
        slowest.rank,
    );
    (cost.ns >= NOTABLE_NS && cost.is_notable(no_cpu_ns)).then_some(Advice { cost_ns: cost.ns, words })
}

/// What a reader must know to judge the figures.
pub fn notes(run: &Run) -> Vec<String> {
    const MOST_LINES_NAMED: usize = 3;
    let named = run.unread_lines.iter().take(MOST_LINES_NAMED);
    let mut notes: Vec<_> = named.map(|line| format!("Could not read {line}.")).collect();
    if run.unread_lines.len() > MOST_LINES_NAMED {
        notes.push(format!("In all, {} lines could not be read.", run.unread_lines.len()));
    }
    if !run.is_detailed() {
        notes.push("These are summaries. For windows, targets and advice, run with --mca osc_ucx_report true.".into());
    } else if let Some((number, first)) = run.missing() {
        notes.push(format!("No record from {}, the first of which is rank {first}.", ranks(number)));
    }
    let (no_cpu_ns, span_ns) = (run.total(|record| record.no_cpu_ns), run.total(|record| record.span_ns));
    if no_cpu_ns >= NOTABLE_NS.max(NOTABLE_SHARE * span_ns) {
        notes.push(format!(
            "Ranks were ready to run but had no CPU for {} of their time, which lengthens every wait. They share cores \
             with each other, with threads or with other programs.",
            share(no_cpu_ns, span_ns)
        ));
    }
    notes.extend(longest_call(run));
    notes
}

fn longest_call(run: &Run) -> Option<String> {
    let calls = run.active().filter_map(|record| Some((record.rank, record.longest_call.as_ref()?)));
    let (rank, call) = calls.max_by_key(|(_, call)| call.ns).filter(|(_, call)| call.ns as f64 >= NOTABLE_NS)?;
    let place = call.caller.as_deref().map_or(String::new(), |caller| format!(", called at {}", quoted(caller)));
    Some(format!("The longest call took {}: {} on rank {rank}{place}.", time(call.ns as f64), call.name.escape_debug()))
}
