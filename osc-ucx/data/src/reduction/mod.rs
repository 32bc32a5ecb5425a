//! An operation bound to an element type.

mod kernel;
mod operators;
mod table;
mod wide;

use std::fmt;
use std::mem::MaybeUninit;

use crate::copy::Blocks;
use crate::{Element, Op, copy};

pub use kernel::CommonSum;

/// An operation that is defined on an element type. Integers wrap.
#[derive(Clone, Copy)]
pub struct Reduction(&'static table::Definition);

impl Reduction {
    /// `None` where MPI does not define `op` on `element`.
    #[inline(always)]
    pub fn new(op: Op, element: Element) -> Option<Self> {
        table::TABLE[element as usize][op as usize].as_ref().map(Self)
    }

    /// The operation.
    #[inline(always)]
    pub fn op(self) -> Op {
        self.0.op
    }

    /// The type that it works on.
    #[inline(always)]
    pub fn element(self) -> Element {
        self.0.element
    }

    /// Combines `source` into `target`: packed elements, at any alignment.
    ///
    /// # Safety
    /// Both must hold `bytes`, a multiple of the element's size. `NoOp` touches neither.
    #[inline(always)]
    pub unsafe fn apply(self, target: *mut u8, source: *const u8, bytes: usize) {
        // SAFETY: passed on to the caller.
        unsafe {
            if bytes == self.0.kernel.size {
                self.0.kernel.single(target, source, None);
            } else {
                self.apply_blocks(&Blocks {
                    to: target,
                    to_stride: 0,
                    from: source,
                    from_stride: 0,
                    len: bytes,
                    count: 1,
                });
            }
        }
    }

    /// As [`apply`](Self::apply), and leaves in `result` what `target` held before.
    ///
    /// # Safety
    /// All three must hold `bytes`, a multiple of the element's size. `result` may be `source`. `NoOp` neither reads
    /// `source` nor writes `target`.
    #[inline(always)]
    pub unsafe fn fetch_apply(self, target: *mut u8, source: *const u8, result: *mut u8, bytes: usize) {
        // SAFETY: passed on to the caller.
        unsafe {
            if bytes == self.0.kernel.size {
                self.0.kernel.single(target, source, Some(result));
            } else if self.op() == Op::NoOp {
                copy(result, target, bytes);
            } else {
                self.fetch_apply_many(target, source, result, bytes);
            }
        }
    }

    /// The sum that it is, if that is one of the common ones.
    #[inline(always)]
    pub fn as_common_sum(self) -> Option<CommonSum> {
        self.0.kernel.common_sum
    }

    #[inline(never)]
    unsafe fn fetch_apply_many(self, target: *mut u8, source: *const u8, result: *mut u8, bytes: usize) {
        /// A multiple of every element size and of a cache line, small enough to stay in cache between two passes,
        /// and for the C library to copy it with no start-up cost.
        const CHUNK: usize = 1920;
        let mut saved = MaybeUninit::<[u8; CHUNK]>::uninit();
        let overlap = result.addr().abs_diff(source.addr()) < bytes;
        for done in (0..bytes).step_by(CHUNK) {
            let len = CHUNK.min(bytes - done);
            // SAFETY: each chunk lies within `bytes`, and fits in `saved`.
            unsafe {
                let mut source = source.add(done);
                if overlap {
                    copy(saved.as_mut_ptr().cast(), source, len);
                    source = saved.as_ptr().cast();
                }
                copy(result.add(done), target.add(done), len);
                self.apply(target.add(done), source, len);
            }
        }
    }

    #[inline]
    pub(crate) unsafe fn apply_blocks(self, blocks: &Blocks) {
        // SAFETY: passed on to the caller.
        unsafe { (self.0.kernel.blocks)(blocks) }
    }

    /// Whether `len` bytes are whole elements. Spares the division for the usual sizes.
    #[inline]
    pub(crate) fn divides(self, len: usize) -> bool {
        let size = self.0.kernel.size;
        if size & (size - 1) == 0 { len & (size - 1) == 0 } else { len.is_multiple_of(size) }
    }
}

impl PartialEq for Reduction {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Reduction {}

impl fmt::Debug for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} on {:?}", self.op(), self.element())
    }
}
