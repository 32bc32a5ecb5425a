//! Builds a layout from pieces at arbitrary displacements, and finds the regularity among them.

use std::ops::Range;

use super::limits::within_limit;
use super::part::Part;
use super::{Layout, LayoutError};
use crate::run::hull;
use crate::{Element, Run};

/// A list this short is copied into its parent, which saves a level on every walk.
const SHORT_LIST: usize = 4;
/// One list this deep is copied too, so that a struct grown a member at a time does not meet the nesting limit.
const DEEP_LIST: usize = 16;
/// A longer list may well be regular, and end as a few parts.
const MOST_RESERVED: usize = 4096;

/// The general constructor, behind MPI's indexed and struct types.
#[derive(Default)]
pub struct Builder {
    parts: Vec<Part>,
    size: usize,
    element: Option<Element>,
    bounds: Option<Range<i64>>,
    copied_deep_list: bool,
}

impl Layout {
    /// Blocks of consecutive items, each given as (displacement in items, number of items).
    pub fn indexed(&self, blocks: impl IntoIterator<Item = (i64, usize)>) -> Result<Self, LayoutError> {
        self.placed(self.extent(), blocks.into_iter())
    }

    /// The same with displacements in bytes.
    pub fn hindexed(&self, blocks: impl IntoIterator<Item = (i64, usize)>) -> Result<Self, LayoutError> {
        self.placed(1, blocks.into_iter())
    }

    /// Programs make such a type for one operation, so a list of plain blocks takes a short cut.
    fn placed(&self, unit: i64, blocks: impl Iterator<Item = (i64, usize)>) -> Result<Self, LayoutError> {
        let parts = Vec::with_capacity(blocks.size_hint().0.min(MOST_RESERVED));
        let mut builder = Builder { parts, element: self.element, ..Builder::default() };
        let is_plain = self.as_block(2) == Some(0) && self.bounds == (0..self.size() as i64);
        for (index, count) in blocks {
            let displacement = index.checked_mul(unit).ok_or(LayoutError::Overflow)?;
            if is_plain {
                builder.push_block(displacement, within_limit(self.size().checked_mul(count))?)?;
            } else {
                builder.push(displacement, count, self)?;
            }
        }
        builder.finish()
    }
}

impl Builder {
    /// Appends `count` consecutive items of `layout`, `displacement` bytes from the origin.
    pub fn push(&mut self, displacement: i64, count: usize, layout: &Layout) -> Result<(), LayoutError> {
        let part = layout.root.repeated(count, layout.extent())?.shifted(displacement)?;
        if part.size() == 0 {
            return Ok(());
        }
        let items = Run { offset: displacement, len: 0, count, stride: layout.extent() };
        self.bounds =
            Some(hull(self.bounds.take(), items.span_of_items(layout.bounds.clone()).ok_or(LayoutError::Overflow)?));
        self.element = if self.size == 0 || self.element == layout.element { layout.element } else { None };
        self.size = within_limit(self.size.checked_add(part.size()))?;
        if self.should_copy_list(&part) {
            for inner in part.inner() {
                self.append(inner.clone().shifted(part.run.offset)?);
            }
        } else {
            self.append(part);
        }
        Ok(())
    }

    #[inline(always)]
    fn push_block(&mut self, offset: i64, len: usize) -> Result<(), LayoutError> {
        if len == 0 {
            return Ok(());
        }
        let end = offset.checked_add(len as i64).ok_or(LayoutError::Overflow)?;
        self.bounds = Some(hull(self.bounds.take(), offset..end));
        self.size = within_limit(self.size.checked_add(len))?;
        match self.parts.last().map(|last| last.run) {
            Some(last) if last.len == len || last.offset + last.len as i64 == offset => {
                self.append(Part::block(offset, len))
            }
            _ => self.parts.push(Part::block(offset, len)),
        }
        Ok(())
    }

    /// The extent reaches from the lowest bound of any piece to the highest, with no padding for alignment.
    pub fn finish(self) -> Result<Layout, LayoutError> {
        Layout::new(Part::sequence(self.parts)?, self.element, self.bounds.unwrap_or(0..0))
    }

    fn should_copy_list(&mut self, part: &Part) -> bool {
        let deep = part.depth() >= DEEP_LIST;
        part.run.count == 1
            && part.list.is_some()
            && (part.inner().len() <= SHORT_LIST || deep && !std::mem::replace(&mut self.copied_deep_list, true))
    }

    fn append(&mut self, part: Part) {
        let next = part.run;
        let is_block = |part: &Part| part.run.count == 1 && part.list.is_none();
        let distance = |from: &Part, to: &Part| to.run.offset.checked_sub(from.run.offset);
        match self.parts.as_mut_slice() {
            [.., last] if is_block(last) && is_block(&part) && distance(last, &part) == Some(last.run.len as i64) => {
                last.run.len += next.len;
            }
            [.., last] if last.has_same_item(&part) && continues(last.run, next) => last.run.count += next.count,
            // Any two items are evenly spaced: it takes three to suggest a pattern.
            [.., first, second]
                if [&*first, second, &part].iter().all(|item| item.run.count == 1 && item.has_same_item(&part))
                    && distance(first, second).is_some_and(|stride| distance(second, &part) == Some(stride)) =>
            {
                (first.run.count, first.run.stride) = (3, second.run.offset - first.run.offset);
                self.parts.pop();
            }
            _ => self.parts.push(Part { start: 0, ..part }),
        }
    }
}

fn continues(run: Run, next: Run) -> bool {
    run.count > 1
        && (next.count == 1 || next.stride == run.stride)
        && i128::from(run.offset) + i128::from(run.stride) * run.count as i128 == i128::from(next.offset)
}
