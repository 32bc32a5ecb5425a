//! Evenly spaced blocks: the unit in which every layout is walked.

use std::ops::Range;

/// `count` blocks of `len` bytes, the first at `offset` and each `stride` after the one before.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Run {
    /// Where the first block starts, in bytes from the buffer's origin.
    pub offset: i64,
    /// The bytes in each block.
    pub len: usize,
    /// How many blocks there are.
    pub count: usize,
    /// The bytes from the start of one block to the start of the next. It may be negative.
    pub stride: i64,
}

/// Places in memory, relative to a buffer's origin, in the order in which their bytes are packed.
///
/// # Safety
/// Callers check an access by [`span`](Self::span) and size a buffer by [`bytes`](Self::bytes), and then copy with no
/// further check. So an implementation gives the same answers on every call, and:
/// - every block that it visits lies within `span`;
/// - the blocks add up to `bytes`, or `bytes` is `usize::MAX` and they add up to more;
/// - [`for_each_placed`](Self::for_each_placed) visits the blocks of `for_each`, each with its place in that order;
/// - [`grain`](Self::grain) divides the length of every block.
pub unsafe trait Runs {
    /// The packed size.
    fn bytes(&self) -> usize;

    /// A range that covers every byte touched.
    fn span(&self) -> Range<i64>;

    /// Visits the runs, none of them empty, in packed order.
    fn for_each(&self, f: impl FnMut(Run));

    /// Whether `holds` is true of all runs, in which a block may be cut in two. It stops soon after the first false.
    #[inline]
    fn all(&self, mut holds: impl FnMut(Run) -> bool) -> bool {
        let mut so_far = true;
        self.for_each(|run| so_far = so_far && holds(run));
        so_far
    }

    /// Visits every block once, in any order, with its place among the packed bytes. So the same member of each struct
    /// in an array can be visited as one run.
    #[inline]
    fn for_each_placed(&self, mut f: impl FnMut(Run, Packed)) {
        let mut offset = 0;
        self.for_each(|run| {
            f(run, Packed { offset, stride: run.len });
            offset += run.len * run.count;
        });
    }

    /// Whether there are many blocks of a few cache lines, at irregular places in more memory than the caches keep.
    #[inline]
    fn is_strewn(&self) -> bool {
        false
    }

    /// A power of two that divides the length of every block.
    #[inline]
    fn grain(&self) -> usize {
        1
    }
}

/// Where the blocks of a run lie in a packed buffer.
#[derive(Clone, Copy, Debug)]
pub struct Packed {
    /// Where the first block starts.
    pub offset: usize,
    /// The bytes from the start of one block to the start of the next.
    pub stride: usize,
}

/// How many items of `len` packed bytes to take member by member: few enough to stay in cache meanwhile.
#[inline]
pub(crate) fn batch_of(len: usize) -> usize {
    (4096 >> len.ilog2().min(12)).min(64)
}

/// The largest power of two that divides each of the lengths that were or-ed into `lengths`.
#[inline]
pub(crate) fn grain_of(lengths: usize) -> usize {
    1 << lengths.trailing_zeros().min(usize::BITS - 1)
}

impl Run {
    /// A run of one block.
    #[inline(always)]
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

    /// Takes this run's blocks for items, and visits the run `member` within each of them. `packed` is the packed
    /// offset of the member in the first item.
    #[inline(always)]
    pub(crate) fn for_each_member(&self, member: Run, packed: usize, f: &mut impl FnMut(Run, Packed)) {
        if member.count == 1 {
            f(Run { len: member.len, ..self.shifted(member.offset) }, Packed { offset: packed, stride: self.len });
        } else {
            for index in 0..self.count {
                let place = Packed { offset: packed + index * self.len, stride: member.len };
                f(member.shifted(self.offset_of(index)), place);
            }
        }
    }

    /// Splits the items into runs of at most `size`, each with its packed offset.
    #[inline(always)]
    pub(crate) fn batches(self, size: usize) -> impl Iterator<Item = (Run, usize)> {
        let firsts = std::iter::successors(Some(0), move |first| Some(first + size).filter(|&next| next < self.count));
        firsts.map(move |first| {
            (Run { offset: self.offset_of(first), count: size.min(self.count - first), ..self }, first * self.len)
        })
    }

    /// The range that the run touches, if each block touches the range `item` from its own start. There must be at
    /// least one block. `None` on overflow.
    #[inline]
    pub(crate) fn span_of_items(&self, item: Range<i64>) -> Option<Range<i64>> {
        let reach = i64::try_from(self.count - 1).ok()?.checked_mul(self.stride)?;
        let start = self.offset.checked_add(item.start)?.checked_add(reach.min(0))?;
        let end = self.offset.checked_add(item.end)?.checked_add(reach.max(0))?;
        Some(start..end)
    }
}

// SAFETY: `span_of_items` covers the first and the last block, and the others lie between them.
unsafe impl Runs for Run {
    #[inline]
    fn bytes(&self) -> usize {
        self.len.saturating_mul(self.count)
    }

    /// On overflow, a range that no window holds.
    #[inline(always)]
    fn span(&self) -> Range<i64> {
        if self.bytes() == 0 {
            return self.offset..self.offset;
        }
        i64::try_from(self.len).ok().and_then(|len| self.span_of_items(0..len)).unwrap_or(i64::MIN..i64::MAX)
    }

    #[inline]
    fn for_each(&self, mut f: impl FnMut(Run)) {
        if self.len != 0 && self.count != 0 {
            f(*self);
        }
    }

    #[inline]
    fn grain(&self) -> usize {
        grain_of(self.len)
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

/// One block of this many bytes, at offset zero. Code that is generic over [`Runs`] loses its loops for this type.
#[derive(Clone, Copy)]
pub struct OneBlock(pub usize);

// SAFETY: every method forwards to a `Run`.
unsafe impl Runs for OneBlock {
    #[inline(always)]
    fn bytes(&self) -> usize {
        self.0
    }

    #[inline(always)]
    fn span(&self) -> Range<i64> {
        Run::block(0, self.0).span()
    }

    #[inline(always)]
    fn for_each(&self, visit: impl FnMut(Run)) {
        Run::block(0, self.0).for_each(visit);
    }

    #[inline(always)]
    fn all(&self, holds: impl FnMut(Run) -> bool) -> bool {
        Run::block(0, self.0).all(holds)
    }

    #[inline(always)]
    fn grain(&self) -> usize {
        self.0
    }
}
