//! Moves data between runs in memory and packed buffers.
//!
//! A base may be null, with absolute addresses for offsets (`MPI_BOTTOM`), so addresses are computed as integers.
//! Blocks are taken in no fixed order: where runs overlap, which MPI forbids of a destination, either write may win.

use crate::copy::{Blocks, CopyAhead};
use crate::{Element, Op, Packed, Reduction, Run, Runs};

#[inline(always)]
fn address(base: *const u8, offset: i64) -> *mut u8 {
    std::ptr::with_exposed_provenance_mut(base.expose_provenance().wrapping_add(offset as usize))
}

/// From a packed buffer to a run.
#[inline(always)]
fn unpacking(base: *const u8, run: Run, buffer: *const u8, packed: Packed) -> Blocks {
    Blocks {
        to: address(base, run.offset),
        to_stride: run.stride as isize,
        from: buffer.wrapping_add(packed.offset),
        from_stride: packed.stride as isize,
        len: run.len,
        count: run.count,
    }
}

#[inline(always)]
fn packing(base: *const u8, run: Run, buffer: *mut u8, packed: Packed) -> Blocks {
    let Blocks { to, to_stride, from, from_stride, len, count } = unpacking(base, run, buffer, packed);
    Blocks { to: from.cast_mut(), to_stride: from_stride, from: to, from_stride: to_stride, len, count }
}

/// Packs the bytes that `runs` name.
///
/// # Safety
/// Every run must be readable from `base`, and `packed` writable for `runs.bytes()`.
#[inline]
pub unsafe fn gather(base: *const u8, runs: &impl Runs, packed: *mut u8) {
    if runs.is_strewn() {
        // SAFETY: as below.
        return unsafe { copy_strewn(base, runs, |run, place| packing(base, run, packed, place)) };
    }
    runs.for_each_placed(
        #[inline(always)]
        // SAFETY: every place lies within `runs.bytes()`.
        move |run, place| unsafe { packing(base, run, packed, place).copy() },
    );
}

/// Unpacks into the bytes that `runs` name.
///
/// # Safety
/// Every run must be writable from `base`, and `packed` readable for `runs.bytes()`.
#[inline]
pub unsafe fn scatter(base: *mut u8, runs: &impl Runs, packed: *const u8) {
    if runs.is_strewn() {
        // SAFETY: as below.
        return unsafe { copy_strewn(base, runs, |run, place| unpacking(base, run, packed, place)) };
    }
    runs.for_each_placed(
        #[inline(always)]
        // SAFETY: every place lies within `runs.bytes()`.
        move |run, place| unsafe { unpacking(base, run, packed, place).copy() },
    );
}

/// # Safety
/// The blocks that `pair` makes of each run can be copied.
#[inline(never)]
unsafe fn copy_strewn(base: *const u8, runs: &impl Runs, pair: impl Fn(Run, Packed) -> Blocks) {
    let mut ahead = CopyAhead::new();
    // SAFETY: as the caller promises.
    runs.for_each_placed(|run, place| unsafe { ahead.push(pair(run, place), address(base, run.offset)) });
    ahead.finish();
}

/// Reduces the packed `source` into `runs`, and packs their former contents into `result` unless it is null.
///
/// An element may be split over several runs. If the runs end inside one, its bytes are fetched but not changed.
///
/// # Safety
/// Every run must be readable and writable from `base`. `source` (unless the operation is `NoOp`) and `result` (unless
/// null) must hold `runs.bytes()`; they may be the same buffer.
#[inline]
pub unsafe fn reduce(base: *mut u8, runs: &impl Runs, reduction: Reduction, source: *const u8, result: *mut u8) {
    let operands = Operands { reduction, base, source, result };
    // SAFETY: every place lies within `runs.bytes()`.
    unsafe {
        if reduction.divides(runs.grain()) {
            runs.for_each_placed(
                #[inline(always)]
                move |run, place| operands.run(run, place),
            );
        } else {
            let mut elements = SplitElements { operands, done: 0, split: 0, places: [base; Element::MAX_SIZE] };
            runs.for_each(|run| elements.run(run));
            if !result.is_null() {
                elements.load_split(result.add(elements.done));
            }
        }
    }
}

/// The arguments of `reduce`, whose contract covers every method. Reduces blocks of whole elements.
#[derive(Clone, Copy)]
struct Operands {
    reduction: Reduction,
    base: *mut u8,
    source: *const u8,
    result: *mut u8,
}

impl Operands {
    #[inline(always)]
    unsafe fn run(&self, run: Run, place: Packed) {
        // SAFETY: as for `reduce`.
        unsafe {
            if run.count == 1 {
                self.block(address(self.base, run.offset), run.len, place.offset);
            } else {
                self.strided(run, place);
            }
        }
    }

    #[inline(always)]
    unsafe fn block(&self, target: *mut u8, len: usize, packed: usize) {
        let source = self.source.wrapping_add(packed);
        // SAFETY: as for `reduce`.
        unsafe {
            if self.result.is_null() {
                self.reduction.apply(target, source, len);
            } else {
                self.reduction.fetch_apply(target, source, self.result.add(packed), len);
            }
        }
    }

    #[inline(always)]
    unsafe fn strided(&self, run: Run, place: Packed) {
        /// From here on, fetching block by block costs less than a second pass over the target.
        const LONG_BLOCK: usize = 256;
        // SAFETY: as for `reduce`; the result is written ahead of the reduction only where it is not the source.
        unsafe {
            if !self.result.is_null() {
                if run.len >= LONG_BLOCK || std::ptr::eq(self.result, self.source) {
                    for index in 0..run.count {
                        let target = address(self.base, run.offset_of(index));
                        self.block(target, run.len, place.offset + index * place.stride);
                    }
                    return;
                }
                packing(self.base, run, self.result, place).copy();
            }
            self.reduction.apply_blocks(&unpacking(self.base, run, self.source, place));
        }
    }
}

/// Takes runs in packed order, and puts together the elements that are split between them.
struct SplitElements {
    operands: Operands,
    /// Packed bytes reduced so far.
    done: usize,
    /// How many bytes of a split element have been met, and where each lies.
    split: usize,
    places: [*mut u8; Element::MAX_SIZE],
}

impl SplitElements {
    unsafe fn run(&mut self, run: Run) {
        // SAFETY: as for `reduce`.
        unsafe {
            if self.split == 0 && self.operands.reduction.divides(run.len) {
                self.operands.run(run, Packed { offset: self.done, stride: run.len });
                self.done += run.len * run.count;
            } else {
                (0..run.count).for_each(|index| self.block(address(self.operands.base, run.offset_of(index)), run.len));
            }
        }
    }

    /// One block that may start or end inside an element.
    unsafe fn block(&mut self, mut target: *mut u8, mut len: usize) {
        let size = self.operands.reduction.element().size();
        while len != 0 {
            let whole = self.split == 0 && len >= size;
            let taken = if whole { len - len % size } else { len.min(size - self.split) };
            // SAFETY: as for `reduce`; `taken` never passes the end of the block.
            unsafe {
                if whole {
                    self.operands.block(target, taken, self.done);
                    self.done += taken;
                } else {
                    (0..taken).for_each(|index| self.places[self.split + index] = target.add(index));
                    self.split += taken;
                    if self.split == size {
                        self.reduce_split();
                    }
                }
                target = target.add(taken);
            }
            len -= taken;
        }
    }

    unsafe fn load_split(&self, to: *mut u8) {
        // SAFETY: each place lies in a run, and the caller has room for `split` bytes.
        (0..self.split).for_each(|index| unsafe { to.add(index).write(self.places[index].read()) });
    }

    unsafe fn reduce_split(&mut self) {
        let mut element = [0; Element::MAX_SIZE];
        // SAFETY: `element` holds any element, and each place lies in a run.
        unsafe {
            self.load_split(element.as_mut_ptr());
            self.operands.block(element.as_mut_ptr(), self.split, self.done);
            if self.operands.reduction.op() != Op::NoOp {
                (0..self.split).for_each(|index| self.places[index].write(element[index]));
            }
        }
        self.done += std::mem::take(&mut self.split);
    }
}
