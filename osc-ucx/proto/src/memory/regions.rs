//! The regions of a dynamic window: disjoint address ranges, looked up in logarithmic time.

use super::{Area, Backing, Block, Checked, Foreign, for_each_block};
use osc_data::Runs;
use std::any::Any;
use std::collections::BTreeMap;
use std::ops::{Deref, Range};
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub(crate) struct Region<T> {
    pub end: u64,
    pub backing: Backing,
    pub detail: T,
}

/// Private memory that an earlier look-up found attached. It spares the next ones a lock and a search.
#[derive(Default)]
pub(crate) struct KnownRegion(Range<u64>);

impl KnownRegion {
    pub fn range(&self) -> Range<u64> {
        self.0.clone()
    }

    /// Whether `runs` around `at` lie in `range`.
    #[inline(always)]
    pub fn would_hold(range: Range<u64>, at: u64, runs: &impl Runs) -> bool {
        let span = runs.span();
        let (first, end) = (at.wrapping_add_signed(span.start), at.wrapping_add_signed(span.end));
        range.start <= first && first < end && end <= range.end
    }
}

pub(crate) struct RegionMap<T>(BTreeMap<u64, Region<T>>);

impl<T> Default for RegionMap<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Deref for RegionMap<T> {
    type Target = BTreeMap<u64, Region<T>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> RegionMap<T> {
    pub fn insert(&mut self, range: Range<u64>, backing: Backing, detail: T) {
        self.0.insert(range.start, Region { end: range.end, backing, detail });
    }

    pub fn remove(&mut self, base: u64) -> Option<T> {
        self.0.remove(&base).map(|region| region.detail)
    }

    #[inline]
    pub fn containing(&self, address: u64) -> Option<&Region<T>> {
        self.0.range(..=address).next_back().map(|(_, region)| region).filter(|region| address < region.end)
    }

    pub fn containing_mut(&mut self, address: u64) -> Option<&mut Region<T>> {
        self.0.range_mut(..=address).next_back().map(|(_, region)| region).filter(|region| address < region.end)
    }

    /// The bounds of the regions that overlap `range`, from the highest down.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let below = self.0.range(..range.end).rev().map(|(&start, region)| start..region.end);
        below.take_while(move |region| region.end > range.start && !range.is_empty())
    }

    /// If every byte of `runs` around `at` is attached, to however many regions: the backing that is hardest to reach.
    /// Also the region, if a single one of private memory holds them all.
    #[inline]
    pub fn cover(&self, at: u64, runs: &impl Runs) -> Option<(Backing, Option<Range<u64>>)> {
        let found = self.0.range(..=at.wrapping_add_signed(runs.span().start)).next_back();
        if let Some((&base, region)) = found
            && KnownRegion::would_hold(base..region.end, at, runs)
        {
            return Some((region.backing, (region.backing == Backing::Private).then_some(base..region.end)));
        }
        let mut backing = Backing::Private;
        let mut cover = |Block { mut address, bytes }| {
            let end = address.checked_add(bytes as u64).ok_or(())?;
            while address < end {
                let region = self.containing(address).ok_or(())?;
                (address, backing) = (region.end, backing.max(region.backing));
            }
            Ok::<(), ()>(())
        };
        runs.all(|run| for_each_block(at, &run, &mut cover).is_ok()).then_some((backing, None))
    }
}

/// Where memory lies in a file that the processes of its host can map.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Location {
    /// Tells the file from all others.
    pub file: [u64; 2],
    /// Of the first byte.
    pub offset: u64,
}

/// Memory that has been prepared for a window. Dropping it ends that.
#[derive(Default)]
pub struct Registration {
    /// What a peer needs to reach it natively. Empty where no peer does.
    pub key: Vec<u8>,
    /// The transport's handle.
    pub handle: Option<Box<dyn Any + Send + Sync>>,
    /// Where neighbours can map it, if they can. For device memory, where they read how to.
    pub location: Option<Location>,
    /// The memory.
    pub area: Area,
}

/// The regions that this process has attached. Each lies in the program's memory.
#[derive(Default)]
pub(crate) struct OwnRegions(RegionMap<Arc<Registration>>);

impl Deref for OwnRegions {
    type Target = RegionMap<Arc<Registration>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl OwnRegions {
    pub fn insert(&mut self, range: Range<u64>, registration: Arc<Registration>) {
        let area = &registration.area;
        let is_inside = area.address() <= range.start && range.end <= area.address() + area.bytes();
        assert!(is_inside && area.is_the_programs(), "a region lies in memory that the program has promised");
        self.0.insert(range, area.backing(), registration);
    }

    pub fn remove(&mut self, base: u64) -> Option<Arc<Registration>> {
        self.0.remove(base)
    }

    /// The target of `runs` around `at`, if all of them are attached. `regions` is called unless `known` holds them.
    #[inline]
    pub fn check<'a, R: Runs, G: Deref<Target = Self>>(
        regions: impl FnOnce() -> G,
        at: u64,
        runs: R,
        known: &mut KnownRegion,
        device: Option<&'a dyn Foreign>,
    ) -> Option<Checked<'a, R>> {
        let mut backing = Backing::Private;
        if !KnownRegion::would_hold(known.range(), at, &runs) {
            let single;
            (backing, single) = regions().cover(at, &runs)?;
            known.0 = single.unwrap_or(known.range());
        }
        // SAFETY: the runs lie in memory that the program keeps until it is detached and no access is under way.
        Some(unsafe { Checked::new(backing.space(device)?, at, runs) })
    }
}
