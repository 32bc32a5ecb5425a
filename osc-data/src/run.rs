//! Evenly spaced blocks: the unit in which every layout is walked.

use std::ops::Range;

/// `count` blocks of `len` bytes, the first at `offset` and each `stride` after the one before.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Run {
    pub offset: i64,
    pub len: usize,
    pub count: usize,
    pub stride: i64,
}

/// Places in memory, relative to a buffer's origin, in the order in which their bytes are packed.
pub trait Runs {
    /// The packed size.
    fn bytes(&self) -> usize;

    /// A range that covers every byte touched.
    fn span(&self) -> Range<i64>;

    /// Visits the runs, none of them empty, in packed order.
    fn for_each(&self, f: impl FnMut(Run));
}

impl Run {
    #[inline]
    pub const fn block(offset: i64, len: usize) -> Self {
        Self { offset, len, count: 1, stride: 0 }
    }

    /// Where block `index` starts. Offsets wrap on the way down a layout: only their sum is known to fit.
    #[inline]
    pub(crate) fn offset_of(&self, index: usize) -> i64 {
        self.offset.wrapping_add(self.stride.wrapping_mul(index as i64))
    }

    #[inline]
    pub(crate) fn shifted(self, by: i64) -> Self {
        Self { offset: self.offset.wrapping_add(by), ..self }
    }

    /// What is covered if each of the (at least one) blocks covers `item` from its start. `None` on overflow.
    #[inline]
    pub(crate) fn sweep(&self, item: Range<i64>) -> Option<Range<i64>> {
        let reach = i64::try_from(self.count - 1).ok()?.checked_mul(self.stride)?;
        let start = self.offset.checked_add(item.start)?.checked_add(reach.min(0))?;
        let end = self.offset.checked_add(item.end)?.checked_add(reach.max(0))?;
        Some(start..end)
    }
}

impl Runs for Run {
    #[inline]
    fn bytes(&self) -> usize {
        self.len.saturating_mul(self.count)
    }

    /// On overflow, a range that no window holds.
    #[inline]
    fn span(&self) -> Range<i64> {
        if self.bytes() == 0 {
            return self.offset..self.offset;
        }
        i64::try_from(self.len).ok().and_then(|len| self.sweep(0..len)).unwrap_or(i64::MIN..i64::MAX)
    }

    #[inline]
    fn for_each(&self, mut f: impl FnMut(Run)) {
        if self.len != 0 && self.count != 0 {
            f(*self);
        }
    }
}

/// The smallest range that covers both.
#[inline]
pub(crate) fn hull(so_far: Option<Range<i64>>, next: Range<i64>) -> Range<i64> {
    match so_far {
        Some(range) => range.start.min(next.start)..range.end.max(next.end),
        None => next,
    }
}
