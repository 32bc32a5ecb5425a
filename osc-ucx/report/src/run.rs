//! The records of one job, and sums over them.

use crate::record::{Record, TargetUse, WindowUse};
use std::collections::BTreeMap;

/// The records of one job. Some ranks may be missing.
pub struct Run {
    /// By rank.
    pub(crate) records: BTreeMap<u32, Record>,
    /// The lines of the file that hold no record, each as its number and the cause.
    pub(crate) unread_lines: Vec<String>,
}

/// A quantity over the ranks that made a window.
pub(crate) struct Spread {
    pub least: f64,
    pub mean: f64,
    pub most: f64,
    /// The rank that has the most.
    pub most_at: u32,
}

impl Run {
    /// From the records of different ranks.
    pub fn new(records: Vec<Record>) -> Self {
        Self { records: records.into_iter().map(|record| (record.rank, record)).collect(), unread_lines: Vec::new() }
    }

    /// The ranks that made a window.
    pub(crate) fn active(&self) -> impl Iterator<Item = &Record> + Clone {
        self.records.values().filter(|record| record.span_ns != 0)
    }

    /// False if it comes from summaries, which have only totals.
    pub(crate) fn is_detailed(&self) -> bool {
        self.records.values().all(|record| !record.job.is_empty())
    }

    /// The size of the job, as far as it is known.
    pub(crate) fn ranks(&self) -> u64 {
        self.records.values().map(|record| u64::from(record.ranks).max(u64::from(record.rank) + 1)).max().unwrap_or(0)
    }

    /// How many ranks have left no record, and the first of them.
    pub(crate) fn missing(&self) -> Option<(u64, u32)> {
        let count = self.ranks().checked_sub(self.records.len() as u64).filter(|&count| count != 0)?;
        Some((count, (0..).find(|rank| !self.records.contains_key(rank))?))
    }

    pub(crate) fn spread(&self, quantity: impl Fn(&Record) -> u64) -> Spread {
        let values = self.active().map(|record| (quantity(record), record.rank));
        let (most, most_at) = values.clone().max().unwrap_or_default();
        Spread {
            least: values.clone().min().unwrap_or_default().0 as f64,
            mean: values.clone().map(|(value, _)| value as f64).sum::<f64>() / values.count().max(1) as f64,
            most: most as f64,
            most_at,
        }
    }

    /// The sum over all ranks.
    pub(crate) fn total(&self, quantity: impl Fn(&Record) -> u64) -> f64 {
        self.active().map(|record| quantity(record) as f64).sum()
    }

    /// Each rank's use of each of its windows.
    pub(crate) fn window_uses(&self) -> impl Iterator<Item = (&Record, &WindowUse)> {
        self.active().flat_map(|record| record.windows.iter().map(move |window| (record, window)))
    }

    /// For each target, what all origins did with it, and how many those are.
    pub(crate) fn targets(&self) -> BTreeMap<u32, (TargetUse, u64)> {
        let mut targets = BTreeMap::<_, (TargetUse, u64)>::new();
        for &target in self.active().flat_map(|record| &record.targets) {
            let (sum, origins) = targets.entry(target.rank).or_default();
            *sum += target;
            *origins += 1;
        }
        targets
    }
}
