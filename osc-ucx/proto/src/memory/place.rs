//! Where the bytes of an operation lie.

use osc_data::{Layout, Packed, Run, Runs, Slice};
use std::ops::Range;
use std::sync::Arc;

/// A position and the arrangement of data around it. It says nothing about whether memory is there.
#[derive(Clone, Default)]
pub struct Place {
    /// An address or an offset. It wraps, as a layout's offsets may be absolute or negative.
    pub at: u64,
    /// A layout and its count, or None for one contiguous block.
    pub typed: Option<(Arc<Layout>, usize)>,
}

impl Place {
    /// One contiguous block.
    #[inline]
    pub fn block(at: u64) -> Self {
        Self { at, typed: None }
    }

    /// `count` items of a layout, which [`Layout::measure`] accepts.
    pub fn typed(at: u64, layout: Arc<Layout>, count: usize) -> Self {
        match layout.as_block(count) {
            Some(offset) => Self::block(at.wrapping_add_signed(offset)),
            None => Self { at, typed: Some((layout, count)) },
        }
    }

    /// The runs, relative to `at`, of some of the packed bytes.
    #[inline(always)]
    pub fn piece(&self, from: usize, bytes: usize) -> Piece<'_> {
        match &self.typed {
            None => Piece(Kind::Block(Run::block(from as i64, bytes))),
            Some((layout, count)) => Piece(Kind::Typed(layout.slice(*count, from, bytes))),
        }
    }
}

/// Some of the packed bytes of a [`Place`].
pub struct Piece<'a>(Kind<'a>);

enum Kind<'a> {
    /// A run of one block.
    Block(Run),
    Typed(Slice<'a>),
}

impl Piece<'_> {
    pub(super) fn block(bytes: usize) -> Self {
        Self(Kind::Block(Run::block(0, bytes)))
    }

    /// The offset of the piece, if its place is one block.
    #[inline]
    pub(super) fn as_block(&self) -> Option<i64> {
        if let Kind::Block(run) = self.0 { Some(run.offset) } else { None }
    }

    /// Its span lies within that of the whole.
    #[inline]
    pub(super) fn part(&self, from: usize, bytes: usize) -> Self {
        assert!(from <= self.bytes() && bytes <= self.bytes() - from, "a part lies within its piece");
        Self(match &self.0 {
            Kind::Block(run) => Kind::Block(Run::block(run.offset.wrapping_add(from as i64), bytes)),
            Kind::Typed(slice) => Kind::Typed(slice.part(from, bytes)),
        })
    }
}

// SAFETY: every method forwards to a `Run` or a `Slice`.
unsafe impl Runs for Piece<'_> {
    #[inline]
    fn bytes(&self) -> usize {
        match &self.0 {
            Kind::Block(run) => run.bytes(),
            Kind::Typed(slice) => slice.bytes(),
        }
    }

    #[inline(always)]
    fn span(&self) -> Range<i64> {
        match &self.0 {
            Kind::Block(run) => run.span(),
            Kind::Typed(slice) => slice.span(),
        }
    }

    #[inline]
    fn for_each(&self, visit: impl FnMut(Run)) {
        match &self.0 {
            Kind::Block(run) => run.for_each(visit),
            Kind::Typed(slice) => slice.for_each(visit),
        }
    }

    #[inline]
    fn is_strewn(&self) -> bool {
        matches!(&self.0, Kind::Typed(slice) if slice.is_strewn())
    }

    fn all(&self, holds: impl FnMut(Run) -> bool) -> bool {
        match &self.0 {
            Kind::Block(run) => run.all(holds),
            Kind::Typed(slice) => slice.all(holds),
        }
    }

    #[inline]
    fn for_each_placed(&self, visit: impl FnMut(Run, Packed)) {
        match &self.0 {
            Kind::Block(run) => run.for_each_placed(visit),
            Kind::Typed(slice) => slice.for_each_placed(visit),
        }
    }

    #[inline]
    fn grain(&self) -> usize {
        match &self.0 {
            Kind::Block(run) => run.grain(),
            Kind::Typed(slice) => slice.grain(),
        }
    }
}
