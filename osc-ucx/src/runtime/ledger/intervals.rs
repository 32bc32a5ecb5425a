//! Finds the costly patterns in a window's calls. An *interval* is some operations and the calls that complete them.

use crate::runtime::events::{Operation, Verb};
use osc_data::Op;
use osc_report::record::{HotCounter, LoneWrites, Traffic};
use std::collections::BTreeMap;

/// A round trip costs far more than this much data.
const TINY_BYTES: u64 = 256;

#[derive(Default)]
enum Interval {
    #[default]
    Empty,
    One(Operation),
    Many,
}

#[derive(Default)]
pub struct Intervals {
    interval: Interval,
    ns: u64,
    is_complete: bool,
    /// The last interval, if it was one tiny write, and how far that lay from the one before.
    last_write: Option<(Operation, i64)>,
    lone_writes: LoneWrites,
    /// For each target, the word that leads a majority vote among the fetches, and its lead.
    counters: BTreeMap<u32, (HotCounter, u64)>,
}

impl Intervals {
    #[inline]
    pub fn issue(&mut self, operation: Operation, ns: u64) {
        if self.is_complete {
            self.end();
        }
        self.interval =
            if matches!(self.interval, Interval::Empty) { Interval::One(operation) } else { Interval::Many };
        self.ns += ns;
    }

    /// A flush or an unlock. The interval goes on until the next operation, since a local flush may precede a remote one.
    #[inline]
    pub fn complete(&mut self, ns: u64) {
        self.is_complete = true;
        self.ns += ns;
    }

    #[inline]
    pub fn end(&mut self) {
        let (interval, ns) = (std::mem::take(&mut self.interval), std::mem::take(&mut self.ns));
        let last_write = self.last_write.take();
        let (Interval::One(operation), true) = (interval, std::mem::take(&mut self.is_complete)) else { return };
        match operation.verb {
            Verb::Put | Verb::PutOnStream | Verb::Accumulate if operation.bytes <= TINY_BYTES => {
                self.note_write(operation, last_write, ns)
            }
            // A swap or a read of one word is a lock or a flag, and no counter.
            Verb::Fetch(Some(Op::NoOp | Op::Replace)) => {}
            Verb::Fetch(_) if operation.count == 1 => self.vote(operation, ns),
            _ => {}
        }
    }

    /// A write after a read, or to the same place again, may need its flush. One in a series of writes seldom does.
    fn note_write(&mut self, write: Operation, last: Option<(Operation, i64)>, ns: u64) {
        let step = last.map_or(0, |(last, _)| write.displacement.wrapping_sub(last.displacement));
        if let Some((_, last_step)) = last.filter(|(last, _)| step != 0 || last.target != write.target) {
            let (traffic, is_strided) = (Traffic { operations: 1, bytes: write.bytes }, step != 0 && step == last_step);
            self.lone_writes += LoneWrites { traffic, strided: (write.has_gaps || is_strided).into(), ns };
        }
        self.last_write = Some((write, step));
    }

    fn vote(&mut self, Operation { target, displacement, .. }: Operation, ns: u64) {
        let (counter, lead) = self.counters.entry(target).or_default();
        if *lead == 0 && (counter.fetches == 0 || counter.displacement != displacement) {
            *counter = HotCounter { target, displacement, fetches: 0, ns: 0 };
        }
        if counter.displacement == displacement {
            (counter.fetches, counter.ns, *lead) = (counter.fetches + 1, counter.ns + ns, *lead + 1);
        } else {
            *lead -= 1;
        }
    }

    /// The lone writes, and the costliest counter. Its target is a rank of the window.
    pub fn findings(&mut self) -> (LoneWrites, Option<HotCounter>) {
        self.end();
        (self.lone_writes, self.counters.values().map(|&(counter, _)| counter).max_by_key(|counter| counter.ns))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADD: Verb = Verb::Fetch(Some(Op::Sum));

    /// Each interval is of these operations, as verbs and displacements, and a flush.
    fn findings(intervals: impl Fn(i64) -> Vec<(Verb, i64)>) -> (u64, u64, Option<(i64, u64)>) {
        let mut seen = Intervals::default();
        for interval in 0..100 {
            for (verb, displacement) in intervals(interval) {
                seen.issue(
                    Operation {
                        verb,
                        target: 1,
                        displacement,
                        count: 1,
                        bytes: 8,
                        has_gaps: false,
                        is_in_mapped_region: false,
                    },
                    1,
                );
            }
            seen.complete(1);
        }
        let (writes, counter) = seen.findings();
        (writes.traffic.operations, writes.strided, counter.map(|counter| (counter.displacement, counter.fetches)))
    }

    #[test]
    fn only_a_series_of_writes_could_share_a_flush() {
        assert_eq!(findings(|interval| vec![(Verb::Put, 16 * interval)]), (99, 98, None));
        assert_eq!(findings(|interval| vec![(Verb::Put, interval * interval)]), (99, 0, None));
        assert_eq!(findings(|interval| vec![(Verb::Put, interval); 2]).0, 0);
        assert_eq!(findings(|_| vec![(Verb::Put, 5)]).0, 0);
        assert_eq!(findings(|interval| vec![(if interval % 2 == 0 { Verb::Get } else { Verb::Put }, interval)]).0, 0);
    }

    #[test]
    fn a_counter_is_found_among_other_words() {
        assert_eq!(findings(|interval| vec![(ADD, if interval % 4 == 3 { interval } else { 0 })]).2, Some((0, 75)));
        assert!(findings(|interval| vec![(ADD, interval)]).2.is_some_and(|(_, fetches)| fetches == 1));
    }
}
