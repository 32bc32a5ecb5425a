//! The tables that the text and the page have in common.

use crate::record::{ROUTES, Record, SIZE_LIMITS, SIZES, Traffic, WindowUse};
use crate::run::Run;
use crate::units::{bytes, count, ranks, share, time};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The first row is the heading, and the first column the labels.
pub struct Table(pub Vec<Vec<String>>);

/// A name, and how much of it a rank has.
pub type Quantity = (&'static str, fn(&Record) -> u64);

/// What the time in one-sided calls consists of.
pub const PARTS: [Quantity; 5] = [
    ("issuing, copying, polling", |record| {
        let waits = [record.lock_wait_ns, record.target_wait_ns, record.sync_wait_ns];
        waits.into_iter().fold(record.calls_ns, u64::saturating_sub)
    }),
    ("waiting for targets", |record| record.target_wait_ns),
    ("waiting for locks", |record| record.lock_wait_ns),
    ("waiting for fence, post, complete", |record| record.sync_wait_ns),
    ("making and freeing windows", |record| record.windows_ns),
];

pub fn title(run: &Run) -> String {
    let (all, active) = (run.ranks(), run.active().count() as u64);
    if active == 0 {
        return format!("No window was served by osc-ucx, in a job of {}", ranks(all));
    }
    let some = if active == all { String::new() } else { format!(", {} with windows", count(active)) };
    let span = time(run.spread(|record| record.span_ns).most);
    let ending = if run.records.values().any(|record| record.is_cut_short) { ", cut short" } else { "" };
    format!("One-sided communication of {}{some}, over {span}{ending}", ranks(all))
}

/// Those that have any rows. Lists of windows and of targets have at most `most_rows`.
pub fn tables(run: &Run, most_rows: usize) -> Vec<Table> {
    let mut tables = vec![times(run), windows(run, most_rows), targets(run, most_rows), routes(run)];
    tables.retain(|table| table.0.len() > 1 && run.active().next().is_some());
    tables
}

fn table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Table {
    Table([heading.map(String::from)].into_iter().chain(rows).map(Vec::from).collect())
}

fn times(run: &Run) -> Table {
    let span_ns = run.spread(|record| record.span_ns).mean;
    let row = |indent: &str, &(name, quantity): &Quantity| {
        let spread = run.spread(quantity);
        let most_at = if spread.most == 0.0 { "-".into() } else { spread.most_at.to_string() };
        let [least, mean, most] = [spread.least, spread.mean, spread.most].map(time);
        [format!("{indent}{name}"), share(spread.mean, span_ns), least, mean, most, most_at]
    };
    let all: Quantity = ("in one-sided calls", |record| record.calls_ns.saturating_add(record.windows_ns));
    let rows: Vec<_> = match run.is_detailed() {
        true => [row("", &all)].into_iter().chain(PARTS.iter().map(|part| row("  ", part))).collect(),
        false => PARTS.iter().filter(|(name, _)| name.starts_with("waiting")).map(|part| row("", part)).collect(),
    };
    table(["time of a rank", "share", "min", "mean", "max", "at rank"], rows.into_iter())
}

fn windows(run: &Run, most_rows: usize) -> Table {
    let mut by_name = BTreeMap::<_, WindowUse>::new();
    run.window_uses().for_each(|(_, used)| by_name.entry(used.label()).or_default().absorb(used));
    let mut windows: Vec<_> = by_name.into_iter().filter(|(_, used)| used.calls_ns != 0).collect();
    windows.sort_by_key(|(_, used)| Reverse(used.calls_ns));
    let (span_ns, ranks) = (run.total(|record| record.span_ns), run.active().count() as f64);
    let rows = windows.into_iter().take(most_rows).map(|(name, WindowUse { traffic, calls_ns, .. })| {
        let (ns, moved) = (calls_ns as f64, bytes(traffic.bytes as f64));
        [name, share(ns, span_ns), time(ns / ranks), count(traffic.operations), moved]
    });
    table(["busiest windows", "share", "mean time", "operations", "data"], rows)
}

fn targets(run: &Run, most_rows: usize) -> Table {
    let mut targets: Vec<_> = run.targets().into_iter().collect();
    let operations: f64 = targets.iter().map(|(_, (used, _))| used.traffic.operations as f64).sum();
    let wait_ns: f64 = targets.iter().map(|(_, (used, _))| used.wait_ns as f64).sum();
    // A target is hot by its share of the operations or of the waiting, whichever is larger.
    let heat = |operations_there: u64, wait_ns_there: u64| {
        (operations_there as f64 / operations.max(1.0)).max(wait_ns_there as f64 / wait_ns.max(1.0))
    };
    targets.sort_by(|(_, (a, _)), (_, (b, _))| {
        heat(b.traffic.operations, b.wait_ns).total_cmp(&heat(a.traffic.operations, a.wait_ns))
    });
    let rows = targets.into_iter().take(most_rows).map(|(rank, (used, origins))| {
        let Traffic { operations: there, bytes: moved } = used.traffic;
        let (label, part) = (format!("rank {rank}"), share(there as f64, operations));
        [label, count(there), part, bytes(moved as f64), count(origins), time(used.wait_ns as f64)]
    });
    table(["hottest targets", "operations", "of all", "data", "origins", "waited for"], rows)
}

fn routes(run: &Run) -> Table {
    let mut sums = [[Traffic::default(); SIZES]; ROUTES.len()];
    for record in run.active() {
        let pairs = sums.as_flattened_mut().iter_mut().zip(record.by_route_and_size.as_flattened());
        pairs.for_each(|(sum, &traffic)| *sum += traffic);
    }
    let classes = if run.is_detailed() { SIZES } else { 0 };
    let sizes = SIZE_LIMITS.iter().map(|&limit| format!("to {}", bytes(limit as f64))).chain(["larger".into()]);
    let heading = ["operations by route".into()].into_iter().chain(sizes.take(classes));
    let mut rows = vec![heading.chain(["all".into(), "data".into()]).collect()];
    for (route, sizes) in ROUTES.iter().zip(sums) {
        let mut all = Traffic::default();
        sizes.iter().for_each(|&traffic| all += traffic);
        let counts = sizes[..classes].iter().chain([&all]).map(|traffic| count(traffic.operations));
        let row = [route.to_string()].into_iter().chain(counts).chain([bytes(all.bytes as f64)]);
        rows.extend((all.operations != 0).then(|| row.collect()));
    }
    Table(rows)
}
