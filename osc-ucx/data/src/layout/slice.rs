//! Walks a packed range of a layout.

use std::ops::{ControlFlow, Range};

use super::Layout;
use super::part::Part;
use crate::run::{batch_of, grain_of};
use crate::{Packed, Run, Runs};

/// A range of the packed bytes of some items of a [`Layout`].
#[derive(Clone, Debug)]
pub struct Slice<'a> {
    items: Items<'a>,
    from: usize,
    len: usize,
    span: Range<i64>,
    lengths: usize,
}

/// A run whose items consist of `inner`, or are plain blocks if that is empty.
#[derive(Clone, Copy, Debug)]
pub struct Items<'a> {
    pub run: Run,
    pub inner: &'a [Part],
}

impl Layout {
    /// Packed bytes `from..from + len` of `count` items. The slice's span is that of all `count` items.
    ///
    /// # Panics
    /// If [`measure`](Self::measure) refuses `count`, or the range passes the end.
    #[inline]
    pub fn slice(&self, count: usize, from: usize, len: usize) -> Slice<'_> {
        let (bytes, span) = self.measure(count).expect("the items were measured");
        assert!(from <= bytes && len <= bytes - from, "a slice lies within its items");
        let items = match self.root.fused(count, self.extent()) {
            Some(run) => Items { run, inner: self.root.inner() },
            None => Items {
                run: Run { offset: 0, len: self.size(), count, stride: self.extent() },
                inner: std::slice::from_ref(&self.root),
            },
        };
        Slice { items, from, len, span, lengths: self.root.lengths() | from | len }
    }
}

impl<'a> Slice<'a> {
    /// Packed bytes `from..from + len` of this slice, with the same span.
    ///
    /// # Panics
    /// If the range passes the end.
    #[inline]
    pub fn part(&self, from: usize, len: usize) -> Self {
        assert!(from <= self.len && len <= self.len - from, "a part lies within its slice");
        Self { from: self.from + from, len, lengths: self.lengths | from | len, ..self.clone() }
    }

    /// Visits the largest whole pieces that make up the slice.
    #[inline]
    pub(crate) fn pieces(&self, visit: &mut impl FnMut(Items<'a>) -> ControlFlow<()>) -> ControlFlow<()> {
        if self.len == 0 { ControlFlow::Continue(()) } else { self.items.pieces(self.from, self.len, visit) }
    }

    #[inline(always)]
    fn walk<const ORDERED: bool>(&self, f: &mut impl FnMut(Run, Packed)) {
        let mut packed = 0;
        let _ = self.pieces(&mut |items| {
            items.walk::<ORDERED>(packed, f);
            packed += items.run.len * items.run.count;
            ControlFlow::Continue(())
        });
    }
}

// SAFETY: `Layout::slice` has measured the items and checked the range, and a layout never changes.
unsafe impl Runs for Slice<'_> {
    #[inline]
    fn bytes(&self) -> usize {
        self.len
    }

    #[inline]
    fn span(&self) -> Range<i64> {
        self.span.clone()
    }

    #[inline]
    fn for_each(&self, mut f: impl FnMut(Run)) {
        self.walk::<true>(&mut |run, _| f(run));
    }

    fn all(&self, mut holds: impl FnMut(Run) -> bool) -> bool {
        // A walk cannot be left, so each covers little.
        const STEP_BYTES: usize = 1 << 20;
        (0..self.len).step_by(STEP_BYTES).all(|from| {
            let mut so_far = true;
            self.part(from, STEP_BYTES.min(self.len - from)).for_each(|run| so_far = so_far && holds(run));
            so_far
        })
    }

    #[inline]
    fn for_each_placed(&self, mut f: impl FnMut(Run, Packed)) {
        self.walk::<false>(&mut f);
    }

    #[inline]
    fn is_strewn(&self) -> bool {
        let blocks = self.items.inner.len();
        blocks >= 32
            && self.span.end.abs_diff(self.span.start) >= 8 << 20
            && (64 * blocks..4096 * blocks).contains(&self.items.run.len)
    }

    #[inline]
    fn grain(&self) -> usize {
        grain_of(self.lengths)
    }
}

impl<'a> Items<'a> {
    #[inline]
    pub fn of(part: &'a Part, origin: i64) -> Self {
        Self { run: part.run.shifted(origin), inner: part.inner() }
    }

    #[inline(always)]
    fn walk<const ORDERED: bool>(self, packed: usize, f: &mut impl FnMut(Run, Packed)) {
        if self.inner.is_empty() {
            f(self.run, Packed { offset: packed, stride: self.run.len });
        } else {
            self.walk_nested::<ORDERED>(packed, f);
        }
    }

    fn walk_nested<const ORDERED: bool>(self, packed: usize, f: &mut impl FnMut(Run, Packed)) {
        for (batch, skipped) in self.run.batches(if ORDERED { 1 } else { batch_of(self.run.len) }) {
            let packed = packed + skipped;
            if batch.count == 1 {
                Self::walk_item::<ORDERED>(self.inner, batch.offset, packed, f);
                continue;
            }
            for part in self.inner {
                if part.list.is_none() {
                    batch.for_each_member(part.run, packed + part.start, f);
                } else {
                    for (item, skipped) in batch.batches(1) {
                        Self::walk_part::<ORDERED>(part, item.offset, packed + skipped, f);
                    }
                }
            }
        }
    }

    #[inline(never)]
    fn walk_item<const ORDERED: bool>(parts: &'a [Part], origin: i64, packed: usize, f: &mut impl FnMut(Run, Packed)) {
        for part in parts {
            if part.list.is_none() {
                f(part.run.shifted(origin), Packed { offset: packed + part.start, stride: part.run.len });
            } else {
                Self::walk_part::<ORDERED>(part, origin, packed, f);
            }
        }
    }

    #[inline(never)]
    fn walk_part<const ORDERED: bool>(part: &'a Part, origin: i64, packed: usize, f: &mut impl FnMut(Run, Packed)) {
        Self::of(part, origin).walk_nested::<ORDERED>(packed + part.start, f);
    }

    #[inline(always)]
    fn pieces(self, from: usize, len: usize, visit: &mut impl FnMut(Self) -> ControlFlow<()>) -> ControlFlow<()> {
        if len == self.run.len * self.run.count { visit(self) } else { self.cut(from, len, visit) }
    }

    /// Splits a range into the end of one item, whole items, and the start of another.
    fn cut(self, from: usize, mut len: usize, visit: &mut impl FnMut(Self) -> ControlFlow<()>) -> ControlFlow<()> {
        let (mut index, skip) = (from / self.run.len, from % self.run.len);
        if skip != 0 {
            let head = len.min(self.run.len - skip);
            self.cut_item(index, skip, head, visit)?;
            index += 1;
            len -= head;
        }
        let (count, tail) = (len / self.run.len, len % self.run.len);
        if count != 0 {
            visit(Self { run: Run { offset: self.run.offset_of(index), count, ..self.run }, ..self })?;
        }
        if tail != 0 {
            self.cut_item(index + count, 0, tail, visit)?;
        }
        ControlFlow::Continue(())
    }

    fn cut_item(
        self,
        index: usize,
        from: usize,
        len: usize,
        visit: &mut impl FnMut(Self) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let (origin, end) = (self.run.offset_of(index), from + len);
        if self.inner.is_empty() {
            return visit(Self { run: Run::block(origin.wrapping_add(from as i64), len), ..self });
        }
        let first = self.inner.partition_point(|part| part.start <= from) - 1;
        self.inner[first..].iter().take_while(|part| part.start < end).try_for_each(|part| {
            let skip = from.saturating_sub(part.start);
            Self::of(part, origin).pieces(skip, part.size().min(end - part.start) - skip, visit)
        })
    }
}
