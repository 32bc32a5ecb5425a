//! Where the bytes of an operation lie.

use super::{Cells, Space};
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
    #[inline]
    pub fn block(at: u64) -> Self {
        Self { at, typed: None }
    }

    pub fn typed(at: u64, layout: Arc<Layout>, count: usize) -> Self {
        match layout.as_block(count) {
            Some(offset) => Self::block(at.wrapping_add_signed(offset)),
            None => Self { at, typed: Some((layout, count)) },
        }
    }

    /// The runs, relative to `at`, of a part of the packed stream.
    #[inline]
    pub fn piece(&self, from: usize, bytes: usize) -> Piece<'_> {
        match &self.typed {
            None => Piece::Block(Run::block(from as i64, bytes)),
            Some((layout, count)) => Piece::Typed(layout.slice(*count, from, bytes)),
        }
    }
}

pub enum Piece<'a> {
    Block(Run),
    Typed(Slice<'a>),
}

// SAFETY: every method forwards to a `Run` or a `Slice`, and a `Block` is made only of a run of one block.
unsafe impl Runs for Piece<'_> {
    #[inline]
    fn bytes(&self) -> usize {
        match self {
            Self::Block(run) => run.len,
            Self::Typed(slice) => slice.bytes(),
        }
    }

    #[inline]
    fn span(&self) -> Range<i64> {
        match self {
            Self::Block(run) => run.span(),
            Self::Typed(slice) => slice.span(),
        }
    }

    #[inline]
    fn for_each(&self, mut visit: impl FnMut(Run)) {
        match self {
            Self::Block(run) => visit(*run),
            Self::Typed(slice) => slice.for_each(visit),
        }
    }

    #[inline]
    fn for_each_placed(&self, visit: impl FnMut(Run, Packed)) {
        match self {
            Self::Block(run) => run.for_each_placed(visit),
            Self::Typed(slice) => slice.for_each_placed(visit),
        }
    }

    #[inline]
    fn grain(&self) -> usize {
        match self {
            Self::Block(run) => run.grain(),
            Self::Typed(slice) => slice.grain(),
        }
    }
}

/// Memory of the caller that an operation reads or writes. The default is empty.
#[derive(Clone, Default)]
pub struct Buffer {
    place: Place,
    bytes: usize,
}

impl Buffer {
    /// # Safety
    /// The parts of the first `bytes` of the packed stream at `place` that an operation moves stay valid, for reading
    /// as a source and for writing as a result, until that operation is complete at the origin.
    #[inline]
    pub unsafe fn new(place: Place, bytes: usize) -> Self {
        Self { place, bytes }
    }

    #[inline]
    pub fn place(&self) -> &Place {
        &self.place
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The address of a part of the packed stream, if the buffer is contiguous.
    #[inline]
    pub(crate) fn block(&self, from: usize, bytes: usize) -> Option<*mut u8> {
        assert!(from + bytes <= self.bytes, "an operation runs past its buffer");
        self.place.typed.is_none().then_some(self.place.at.wrapping_add(from as u64) as *mut u8)
    }

    /// As [`Self::block`], for a source.
    #[inline]
    pub(crate) fn as_slice(&self, from: usize, bytes: usize) -> Option<&[u8]> {
        // SAFETY: the range is within the buffer, which `new` vouches for.
        self.block(from, bytes).map(|first| unsafe { std::slice::from_raw_parts(first, bytes) })
    }

    /// A part of the buffer, which lies in `space`.
    #[inline]
    pub(crate) fn cells<'a>(&'a self, space: Space<'a>, from: usize, bytes: usize) -> Cells<'a, Piece<'a>> {
        assert!(from + bytes <= self.bytes, "an operation runs past its buffer");
        // SAFETY: the range is within the buffer, which `new` vouches for.
        unsafe { Cells::new(space, self.place.at, self.place.piece(from, bytes)) }
    }

    /// # Safety
    /// `packed` is writable for `bytes`.
    #[inline]
    pub(crate) unsafe fn pack(&self, from: usize, bytes: usize, packed: *mut u8) {
        // SAFETY: `block` checks the range against the buffer, and the caller vouches for `packed`.
        unsafe {
            match self.block(from, bytes) {
                Some(first) => osc_data::copy(packed, first, bytes),
                None => osc_data::gather(self.place.at as *const u8, &self.place.piece(from, bytes), packed),
            }
        }
    }

    #[inline]
    pub(crate) fn append_to(&self, from: usize, bytes: usize, packed: &mut Vec<u8>) {
        packed.reserve(bytes);
        // SAFETY: the spare capacity holds `bytes`, and `pack` fills all of them.
        unsafe {
            self.pack(from, bytes, packed.as_mut_ptr().add(packed.len()));
            packed.set_len(packed.len() + bytes);
        }
    }

    #[inline]
    pub(crate) fn unpack(&self, from: usize, packed: &[u8]) {
        // SAFETY: a slice is readable.
        unsafe { self.unpack_raw(from, packed.len(), packed.as_ptr()) }
    }

    /// # Safety
    /// `packed` is readable for `bytes`.
    #[inline]
    pub(crate) unsafe fn unpack_raw(&self, from: usize, bytes: usize, packed: *const u8) {
        // SAFETY: `block` checks the range against the buffer, and the caller vouches for `packed`.
        unsafe {
            match self.block(from, bytes) {
                Some(first) => osc_data::copy(first, packed, bytes),
                None => osc_data::scatter(self.place.at as *mut u8, &self.place.piece(from, bytes), packed),
            }
        }
    }
}

/// The address at which a window's memory lies in this process.
#[derive(Clone, Copy)]
pub struct Mapping(u64);

impl Mapping {
    /// # Safety
    /// The window's whole size from `base` stays valid until the window is closed.
    pub unsafe fn new(base: *mut u8) -> Self {
        Self(base as u64)
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0
    }
}
