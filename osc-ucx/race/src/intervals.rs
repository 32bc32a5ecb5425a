//! Ranges of addresses that may overlap, found by any of their bytes.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::access::Kind;
use crate::rules::may_conflict;

/// Ranges of about one length share a shelf, so a search needs to look back only by that length.
pub struct Intervals<V> {
    /// By the shelf's greatest length, and then by start, end and tag.
    shelves: BTreeMap<u64, BTreeMap<(u64, u64, u64), V>>,
}

impl<V> Default for Intervals<V> {
    fn default() -> Self {
        Self { shelves: BTreeMap::new() }
    }
}

fn shelf_of(range: &Range<u64>) -> u64 {
    let bits = u64::BITS - (range.end - range.start).saturating_sub(1).leading_zeros();
    1u64.checked_shl(bits.next_multiple_of(3)).unwrap_or(u64::MAX)
}

impl<V> Intervals<V> {
    /// `tag` tells apart entries of one range.
    pub fn get_or_insert(&mut self, range: &Range<u64>, tag: u64, new: impl FnOnce() -> V) -> &mut V {
        self.shelves.entry(shelf_of(range)).or_default().entry((range.start, range.end, tag)).or_insert_with(new)
    }

    pub fn remove(&mut self, range: &Range<u64>, tag: u64) -> Option<V> {
        self.shelves.get_mut(&shelf_of(range))?.remove(&(range.start, range.end, tag))
    }

    /// The entries that share a byte with `range`, each with its own range and tag.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, u64, &V)> {
        let Range { start, end } = range;
        let near = self
            .shelves
            .iter()
            .flat_map(move |(&longest, shelf)| shelf.range((start.saturating_sub(longest - 1), 0, 0)..(end, 0, 0)));
        near.filter(move |(key, _)| key.1 > start).map(|(key, value)| (key.0..key.1, key.2, value))
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(&mut V) -> bool) {
        self.shelves.retain(|_, shelf| {
            shelf.retain(|_, value| keeps(value));
            !shelf.is_empty()
        });
    }
}

/// Accesses, kept apart by kind. Many reads of one word, or many sums, are thus never compared with each other.
pub struct ByKind<V>(Vec<(Kind, Intervals<V>)>);

impl<V> Default for ByKind<V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<V> ByKind<V> {
    pub fn of(&mut self, kind: Kind) -> &mut Intervals<V> {
        let index = self.0.iter().position(|(known, _)| *known == kind).unwrap_or_else(|| {
            self.0.push((kind, Intervals::default()));
            self.0.len() - 1
        });
        &mut self.0[index].1
    }

    /// The entries that an access of `kind` to `range` may conflict with, each with its kind and the shared bytes.
    pub fn conflicting(&self, kind: Kind, range: &Range<u64>) -> impl Iterator<Item = (Kind, Range<u64>, &V)> {
        self.0.iter().filter(move |(other, _)| may_conflict(kind, *other)).flat_map(move |(other, entries)| {
            let shared = |found: Range<u64>| found.start.max(range.start)..found.end.min(range.end);
            entries.overlapping(range.clone()).map(move |(found, _, value)| (*other, shared(found), value))
        })
    }

    pub fn each_kind(&mut self) -> impl Iterator<Item = &mut Intervals<V>> {
        self.0.iter_mut().map(|(_, entries)| entries)
    }
}

#[test]
fn every_overlap_is_found_and_nothing_else() {
    let ranges = || (0..90).flat_map(|start| [1, 7, 8, 9, 64, 65].map(|length| start..start + length));
    let mut intervals = Intervals::default();
    ranges().for_each(|range| _ = intervals.get_or_insert(&range, 0, || ()));
    for asked in ranges() {
        let expected = ranges().filter(|range| range.start < asked.end && asked.start < range.end);
        assert_eq!(intervals.overlapping(asked.clone()).count(), expected.count(), "{asked:?}");
    }
}
