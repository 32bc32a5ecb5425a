//! Finds the costly patterns in a window's calls. An *interval* is some operations and the calls that complete them.

use super::sampler::Sampler;
use crate::runtime::events::{Operation, Verb};
use call_site::Site;
use osc_data::Op;
use osc_report::record::{HotCounter, LoneReads, LoneWrites, Traffic, WindowUse};
use std::collections::BTreeMap;
use std::sync::Arc;

/// A round trip costs far more than this much data.
const TINY_BYTES: u64 = 256;

/// What an operation may be a part of, if it is completed by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pattern {
    Writes,
    Reads,
    Counter,
}

impl Pattern {
    #[inline]
    fn of(operation: &Operation) -> Option<Self> {
        let is_tiny = operation.bytes <= TINY_BYTES;
        match operation.verb {
            Verb::Put | Verb::PutOnStream | Verb::Accumulate => is_tiny.then_some(Self::Writes),
            Verb::Get | Verb::Fetch(Some(Op::NoOp)) => is_tiny.then_some(Self::Reads),
            // A swap of one word is a lock or a flag, and no counter.
            Verb::Fetch(Some(Op::Replace)) | Verb::CompareSwap => None,
            Verb::Fetch(_) => (operation.count == 1).then_some(Self::Counter),
        }
    }
}

/// The only operation of an interval.
#[derive(Clone, Copy)]
struct Lone {
    pattern: Pattern,
    operation: Operation,
    is_mapped: bool,
}

#[derive(Clone, Default)]
enum Interval {
    #[default]
    Empty,
    One(Lone),
    /// It has several operations, or one that fits no pattern.
    Other,
}

#[derive(Clone, Default)]
pub struct Intervals {
    interval: Interval,
    /// Where its operation was called, if that has been sampled.
    site: Option<Arc<Site>>,
    ns: u64,
    is_complete: bool,
    /// The last interval, if it had a lone operation, and how many bytes that lay from the one before.
    last: Option<(Lone, i64)>,
    lone_writes: LoneWrites,
    lone_reads: LoneReads,
    /// For each target, the word that leads a majority vote among the fetches, and its lead.
    counters: BTreeMap<u32, (HotCounter, u64)>,
    /// By [`Pattern`].
    samplers: [Sampler; 3],
}

impl Intervals {
    /// Returns whether [`Self::place`] should be told the operation's site.
    #[inline]
    pub fn issue(&mut self, operation: Operation, is_mapped: bool, ns: u64) -> bool {
        // Such a request is complete at once, so nothing shows whether the program waits for each by itself.
        if is_mapped && operation.has_request {
            return false;
        }
        if self.is_complete {
            self.end();
        }
        let pattern = Pattern::of(&operation).filter(|_| matches!(self.interval, Interval::Empty));
        self.interval =
            pattern.map_or(Interval::Other, |pattern| Interval::One(Lone { pattern, operation, is_mapped }));
        self.ns += ns;
        pattern.is_some_and(|pattern| self.samplers[pattern as usize].takes_try())
    }

    pub fn place(&mut self, site: Arc<Site>) {
        self.site = Some(site);
    }

    /// A flush, an unlock or the wait for a request. The interval goes on until the next operation, since a local flush
    /// may precede a remote one.
    #[inline]
    pub fn complete(&mut self, ns: u64) {
        self.is_complete = true;
        self.ns += ns;
    }

    #[inline]
    pub fn end(&mut self) {
        let (interval, ns) = (std::mem::take(&mut self.interval), std::mem::take(&mut self.ns));
        let (last, site) = (self.last.take(), self.site.take());
        let (Interval::One(lone), true) = (interval, std::mem::take(&mut self.is_complete)) else { return };
        let counts = match lone.pattern {
            Pattern::Writes | Pattern::Reads => self.note_series(lone, last, ns),
            Pattern::Counter => self.vote(lone.operation, ns),
        };
        if counts {
            let sampler = &mut self.samplers[lone.pattern as usize];
            if let Some(site) = site {
                sampler.place(site);
            }
            sampler.charge(ns);
        }
    }

    /// A write after a read, or to the same place again, may need its flush, and so may such a read. One in a series of
    /// its own kind seldom does. Returns whether it counts.
    fn note_series(&mut self, lone: Lone, last: Option<(Lone, i64)>, ns: u64) -> bool {
        let Operation { target, displacement, unit, bytes, has_gaps, .. } = lone.operation;
        let last = last.filter(|(last, _)| last.pattern == lone.pattern);
        let step = last.map_or(0, |(last, _)| displacement.wrapping_sub(last.operation.displacement));
        let step = step.wrapping_mul(unit as i64);
        self.last = Some((lone, step));
        let Some((_, last_step)) = last.filter(|(last, _)| step != 0 || last.operation.target != target) else {
            return false;
        };
        let traffic = Traffic { operations: 1, bytes };
        if lone.pattern == Pattern::Writes {
            let is_strided = step == last_step && step.unsigned_abs() > bytes;
            self.lone_writes += LoneWrites { traffic, strided: (has_gaps || is_strided).into(), ns };
        } else if lone.is_mapped {
            // It is a load, and has no round trip to share.
            return false;
        } else {
            self.lone_reads += LoneReads { traffic, ns };
        }
        true
    }

    /// Returns whether the word is the one that leads.
    fn vote(&mut self, Operation { target, displacement, .. }: Operation, ns: u64) -> bool {
        let (counter, lead) = self.counters.entry(target).or_default();
        if *lead == 0 && (counter.fetches == 0 || counter.displacement != displacement) {
            *counter = HotCounter { target, displacement, fetches: 0, ns: 0 };
        }
        if counter.displacement == displacement {
            (counter.fetches, counter.ns, *lead) = (counter.fetches + 1, counter.ns + ns, *lead + 1);
        } else {
            *lead -= 1;
        }
        counter.displacement == displacement
    }

    /// The lone writes and reads, the costliest counter, and their sites. The counter's target is a rank of the window.
    pub fn findings(mut self) -> WindowUse {
        self.end();
        let counter = self.counters.values().map(|&(counter, _)| counter).max_by_key(|counter| counter.ns);
        let site = |pattern: Pattern| self.samplers[pattern as usize].costliest();
        WindowUse {
            lone_writes: self.lone_writes,
            lone_writes_site: site(Pattern::Writes),
            lone_reads: self.lone_reads,
            lone_reads_site: site(Pattern::Reads),
            counter,
            counter_site: site(Pattern::Counter),
            ..WindowUse::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADD: Verb = Verb::Fetch(Some(Op::Sum));

    /// Each interval is of these operations, as verbs and displacements, and a flush.
    fn seen(intervals: impl Fn(i64) -> Vec<(Verb, i64)>) -> WindowUse {
        let mut seen = Intervals::default();
        for interval in 0..100 {
            for (verb, displacement) in intervals(interval) {
                seen.issue(
                    Operation {
                        verb,
                        target: 1,
                        displacement,
                        unit: 1,
                        count: 1,
                        has_request: false,
                        fetches_word_to: None,
                        bytes: 8,
                        has_gaps: false,
                        is_in_mapped_region: false,
                    },
                    false,
                    1,
                );
            }
            seen.complete(1);
        }
        seen.findings()
    }

    fn findings(intervals: impl Fn(i64) -> Vec<(Verb, i64)>) -> (u64, u64, Option<(i64, u64)>) {
        let WindowUse { lone_writes: writes, counter, .. } = seen(intervals);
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
    fn consecutive_writes_are_not_strided() {
        assert_eq!(findings(|interval| vec![(Verb::Put, 8 * interval)]), (99, 0, None));
        assert_eq!(findings(|interval| vec![(Verb::Put, -8 * interval)]), (99, 0, None));
    }

    #[test]
    fn only_a_series_of_reads_could_share_a_flush() {
        let reads = |intervals: fn(i64) -> Vec<(Verb, i64)>| seen(intervals).lone_reads.traffic.operations;
        assert_eq!(reads(|interval| vec![(Verb::Get, interval)]), 99);
        assert_eq!(reads(|interval| vec![(Verb::Get, interval); 2]), 0);
        assert_eq!(reads(|_| vec![(Verb::Get, 5)]), 0);
        assert_eq!(reads(|interval| vec![(if interval % 2 == 0 { Verb::Get } else { Verb::Put }, interval)]), 0);
    }

    #[test]
    fn a_counter_is_found_among_other_words() {
        assert_eq!(findings(|interval| vec![(ADD, if interval % 4 == 3 { interval } else { 0 })]).2, Some((0, 75)));
        assert!(findings(|interval| vec![(ADD, interval)]).2.is_some_and(|(_, fetches)| fetches == 1));
    }
}
