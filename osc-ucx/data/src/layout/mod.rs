//! Where the bytes of a datatype lie, as nested loops.

mod builder;
mod limits;
mod part;
#[allow(unsafe_code)]
mod slice;

use std::ops::Range;

pub use builder::Builder;
use limits::within_limit;
pub use limits::{LayoutError, MAX_BYTES, MAX_DEPTH};
use part::Part;
pub(crate) use slice::Items;
pub use slice::Slice;

use crate::{Element, Run};

/// One item of a datatype. Immutable; a clone, and a layout built from this one, share its memory.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    root: Part,
    element: Option<Element>,
    /// The bytes touched.
    span: Range<i64>,
    /// MPI's lower and upper bound, whose difference is the distance between items and may be negative.
    bounds: Range<i64>,
}

impl Layout {
    fn new(root: Part, element: Option<Element>, bounds: Range<i64>) -> Result<Self, LayoutError> {
        bounds.end.checked_sub(bounds.start).ok_or(LayoutError::Overflow)?;
        Ok(Self { span: root.span()?, element: element.filter(|_| root.size() != 0), root, bounds })
    }

    /// One element, padded as C pads it.
    pub fn of(element: Element) -> Self {
        let root = match element {
            Element::ShortInt => Part::sequence(vec![Part::block(0, 2), Part::block(4, 4)]),
            _ => Ok(Part::block(0, element.size())),
        };
        root.and_then(|root| Self::new(root, Some(element), 0..element.extent() as i64)).expect("an element is small")
    }

    /// `count` items, `stride` bytes apart.
    pub fn repeated(&self, count: usize, stride: i64) -> Result<Self, LayoutError> {
        if count == 0 {
            return Ok(Self::default());
        }
        let bounds = Run { offset: 0, len: 0, count, stride }.span_of_items(self.bounds.clone());
        Self::new(self.root.repeated(count, stride)?, self.element, bounds.ok_or(LayoutError::Overflow)?)
    }

    /// `count` consecutive items.
    pub fn contiguous(&self, count: usize) -> Result<Self, LayoutError> {
        self.repeated(count, self.extent())
    }

    /// `count` blocks of `block` consecutive items, `stride` items apart.
    pub fn vector(&self, count: usize, block: usize, stride: i64) -> Result<Self, LayoutError> {
        self.contiguous(block)?.repeated(count, self.displacement(stride)?)
    }

    /// The same data, `by` bytes further from the origin and within the same bounds.
    pub fn shifted(self, by: i64) -> Result<Self, LayoutError> {
        Self::new(self.root.shifted(by)?, self.element, self.bounds)
    }

    /// The same data with other bounds.
    pub fn resized(self, lower_bound: i64, extent: i64) -> Result<Self, LayoutError> {
        Ok(Self { bounds: lower_bound..lower_bound.checked_add(extent).ok_or(LayoutError::Overflow)?, ..self })
    }

    /// Where item `index` starts.
    pub fn displacement(&self, index: i64) -> Result<i64, LayoutError> {
        self.extent().checked_mul(index).ok_or(LayoutError::Overflow)
    }

    /// The packed size of one item.
    #[inline]
    pub fn size(&self) -> usize {
        self.root.size()
    }

    /// The distance from one item to the next.
    #[inline]
    pub fn extent(&self) -> i64 {
        self.bounds.end - self.bounds.start
    }

    /// The one kind of element in the layout; `None` if it is mixed or empty.
    #[inline]
    pub fn element(&self) -> Option<Element> {
        self.element
    }

    /// The offset of `count` items, if they are one block in packed order.
    #[inline]
    pub fn as_block(&self, count: usize) -> Option<i64> {
        let run = self.root.run;
        if count == 0 || self.size() == 0 {
            return Some(0);
        }
        (run.count == 1 && self.root.list.is_none() && (count == 1 || self.extent() == run.len as i64))
            .then_some(run.offset)
    }

    /// The packed size of `count` items, and the exact range that they touch. `None` on overflow.
    #[inline]
    pub fn measure(&self, count: usize) -> Option<(usize, Range<i64>)> {
        match within_limit(self.size().checked_mul(count)).ok()? {
            0 => Some((0, 0..0)),
            bytes => {
                Some((bytes, Run { offset: 0, len: 0, count, stride: self.extent() }.span_of_items(self.span.clone())?))
            }
        }
    }
}
