//! The normal form of a layout: runs whose items are blocks, or shared lists of further runs.

use std::ops::Range;
use std::sync::Arc;

use super::limits::{LayoutError, MAX_DEPTH, within_limit};
use crate::Run;
use crate::run::hull;

/// `run.count` items of `run.len` packed bytes each.
#[derive(Clone, Debug, Default)]
pub struct Part {
    pub run: Run,
    /// The packed bytes before this part in its list, by which a slice finds its first part.
    pub start: usize,
    /// What an item consists of, unless it is a plain block.
    pub list: Option<Arc<List>>,
}

/// Parts, none of them empty.
pub struct List {
    parts: Vec<Part>,
    span: Range<i64>,
    depth: usize,
    lengths: usize,
}

// A derived one would print a shared list once for every path to it.
impl std::fmt::Debug for List {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} parts over {:?}", self.parts.len(), self.span)
    }
}

impl Part {
    #[inline]
    pub fn block(offset: i64, len: usize) -> Self {
        Self { run: Run::block(offset, len), start: 0, list: None }
    }

    /// `parts` one after the other.
    pub fn sequence(mut parts: Vec<Part>) -> Result<Self, LayoutError> {
        if parts.len() <= 1 { Ok(parts.pop().unwrap_or_default()) } else { Self::enclose(parts) }
    }

    fn enclose(mut parts: Vec<Part>) -> Result<Self, LayoutError> {
        let (mut size, mut span, mut depth, mut lengths) = (0, None, 0, 0);
        for part in &mut parts {
            part.start = size;
            size = within_limit(size.checked_add(part.size()))?;
            span = Some(hull(span, part.span()?));
            depth = depth.max(part.depth() + 1);
            lengths |= part.lengths();
        }
        if depth > MAX_DEPTH {
            return Err(LayoutError::TooDeep);
        }
        parts.shrink_to_fit();
        let list = List { parts, span: span.unwrap_or(0..0), depth, lengths };
        Ok(Self { list: Some(Arc::new(list)), ..Self::block(0, size) })
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.run.len * self.run.count
    }

    /// The parts of one item; none for a plain block.
    #[inline]
    pub fn inner(&self) -> &[Part] {
        self.list.as_ref().map_or(&[], |list| &list.parts)
    }

    pub fn depth(&self) -> usize {
        self.list.as_ref().map_or(0, |list| list.depth)
    }

    /// The lengths of all blocks, or-ed together.
    #[inline]
    pub fn lengths(&self) -> usize {
        self.list.as_ref().map_or(self.run.len, |list| list.lengths)
    }

    #[inline]
    pub fn span(&self) -> Result<Range<i64>, LayoutError> {
        if self.size() == 0 {
            return Ok(0..0);
        }
        let item = self.list.as_ref().map_or(0..self.run.len as i64, |list| list.span.clone());
        self.run.span_of_items(item).ok_or(LayoutError::Overflow)
    }

    pub fn shifted(mut self, by: i64) -> Result<Self, LayoutError> {
        self.run.offset = self.run.offset.checked_add(by).ok_or(LayoutError::Overflow)?;
        Ok(self)
    }

    pub fn repeated(&self, count: usize, stride: i64) -> Result<Self, LayoutError> {
        if within_limit(self.size().checked_mul(count))? == 0 {
            return Ok(Self::default());
        }
        if let Some(run) = self.fused(count, stride) {
            return Ok(Self { run, start: 0, list: self.list.clone() });
        }
        let mut outer = Self::enclose(vec![self.clone()])?;
        (outer.run.count, outer.run.stride) = (count, stride);
        Ok(outer)
    }

    /// The one run of this part's items that `count` copies of it make, if they need no loop of their own.
    /// Their total size must be within the limit.
    #[inline]
    pub fn fused(&self, count: usize, stride: i64) -> Option<Run> {
        let run = self.run;
        if count == 1 {
            Some(run)
        } else if run.count == 1 && self.list.is_none() && stride == run.len as i64 {
            Some(Run::block(run.offset, run.len * count))
        } else if run.count == 1 {
            Some(Run { count, stride, ..run })
        } else {
            (run.stride.checked_mul(run.count as i64) == Some(stride))
                .then_some(Run { count: run.count * count, ..run })
        }
    }

    pub fn has_same_item(&self, other: &Self) -> bool {
        self.run.len == other.run.len && self.list.as_ref().map(Arc::as_ptr) == other.list.as_ref().map(Arc::as_ptr)
    }
}
