//! Disjoint address ranges, looked up in logarithmic time.

use crate::memory::{Block, for_each_block};
use osc_data::Runs;
use std::collections::BTreeMap;
use std::ops::Range;

pub(crate) struct Region<T> {
    pub end: u64,
    pub on_device: bool,
    pub detail: T,
}

/// Host memory that an earlier look-up found attached. It spares the next ones a lock and a search.
#[derive(Default)]
pub struct KnownRegion(pub(super) Range<u64>);

impl KnownRegion {
    #[inline]
    pub(crate) fn holds(&self, at: u64, runs: &impl Runs) -> bool {
        let span = runs.span();
        let (first, end) = (at.wrapping_add_signed(span.start), at.wrapping_add_signed(span.end));
        self.0.start <= first && first < end && end <= self.0.end
    }
}

pub(crate) struct RegionMap<T>(pub BTreeMap<u64, Region<T>>);

impl<T> Default for RegionMap<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> RegionMap<T> {
    #[inline]
    pub fn containing(&self, address: u64) -> Option<&Region<T>> {
        self.0.range(..=address).next_back().map(|(_, region)| region).filter(|region| address < region.end)
    }

    /// The bounds of the regions that overlap `range`, from the highest down.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let below = self.0.range(..range.end).rev().map(|(&start, region)| start..region.end);
        below.take_while(move |region| region.end > range.start && !range.is_empty())
    }

    /// If every byte of `runs` around `at` is attached, to however many regions: whether any is on a device.
    /// If one region of host memory holds them all, it is left in `known`.
    #[inline]
    pub fn cover(&self, at: u64, runs: &impl Runs, known: &mut KnownRegion) -> Option<bool> {
        let found = self.0.range(..=at.wrapping_add_signed(runs.span().start)).next_back();
        if let Some((&base, region)) = found
            && KnownRegion(base..region.end).holds(at, runs)
        {
            if !region.on_device {
                *known = KnownRegion(base..region.end);
            }
            return Some(region.on_device);
        }
        let mut on_device = false;
        let covered = for_each_block(at, runs, |Block { mut address, bytes }| {
            let end = address.checked_add(bytes as u64).ok_or(())?;
            while address < end {
                let region = self.containing(address).ok_or(())?;
                (address, on_device) = (region.end, on_device | region.on_device);
            }
            Ok::<(), ()>(())
        });
        covered.ok().map(|()| on_device)
    }
}
