//! Moves data between runs in memory and packed buffers.
//!
//! A base may be null, with absolute addresses for offsets (`MPI_BOTTOM`), so addresses are computed as integers.

use crate::copy::Blocks;
use crate::{Element, Reduction, Run, Runs, copy};

#[inline(always)]
fn address(base: *const u8, offset: i64) -> *mut u8 {
    std::ptr::with_exposed_provenance_mut(base.expose_provenance().wrapping_add(offset as usize))
}

#[inline(always)]
fn out_of(base: *const u8, run: Run, packed: *mut u8) -> Blocks {
    let Run { offset, len, count, stride } = run;
    Blocks {
        to: packed,
        to_stride: len as isize,
        from: address(base, offset),
        from_stride: stride as isize,
        len,
        count,
    }
}

#[inline(always)]
fn into(base: *mut u8, run: Run, packed: *const u8) -> Blocks {
    let Run { offset, len, count, stride } = run;
    Blocks {
        to: address(base, offset),
        to_stride: stride as isize,
        from: packed,
        from_stride: len as isize,
        len,
        count,
    }
}

/// Packs the bytes that `runs` name.
///
/// # Safety
/// Every run must be readable from `base`, and `packed` writable for `runs.bytes()`.
#[inline]
pub unsafe fn gather(base: *const u8, runs: &impl Runs, mut packed: *mut u8) {
    runs.for_each(move |run| {
        // SAFETY: the runs' sizes add up to `runs.bytes()`.
        unsafe { out_of(base, run, packed).copy() };
        packed = packed.wrapping_add(run.len * run.count);
    });
}

/// Unpacks into the bytes that `runs` name.
///
/// # Safety
/// Every run must be writable from `base`, and `packed` readable for `runs.bytes()`.
#[inline]
pub unsafe fn scatter(base: *mut u8, runs: &impl Runs, mut packed: *const u8) {
    runs.for_each(move |run| {
        // SAFETY: the runs' sizes add up to `runs.bytes()`.
        unsafe { into(base, run, packed).copy() };
        packed = packed.wrapping_add(run.len * run.count);
    });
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
    let mut reducer = Reducer { reduction, source, result, done: 0, split: 0, places: [None; Element::MAX_SIZE] };
    // SAFETY: the runs' sizes add up to `runs.bytes()`, so `done` never passes it.
    unsafe {
        runs.for_each(|run| reducer.run(base, run));
        if reducer.split != 0 && !result.is_null() {
            reducer.load_split(result.add(reducer.done));
        }
    }
}

struct Reducer {
    reduction: Reduction,
    source: *const u8,
    result: *mut u8,
    /// Packed bytes reduced so far.
    done: usize,
    /// How many bytes of a split element have been met, and where each lies.
    split: usize,
    places: [Option<std::ptr::NonNull<u8>>; Element::MAX_SIZE],
}

impl Reducer {
    #[inline(always)]
    unsafe fn run(&mut self, base: *mut u8, run: Run) {
        // SAFETY: as for `reduce`.
        unsafe {
            if self.split != 0 || !self.reduction.divides(run.len) {
                (0..run.count).for_each(|index| self.ragged(address(base, run.offset_of(index)), run.len));
            } else if run.count == 1 {
                self.whole(address(base, run.offset), run.len);
            } else {
                self.strided(base, run);
            }
        }
    }

    /// One block of whole elements.
    #[inline(always)]
    unsafe fn whole(&mut self, target: *mut u8, len: usize) {
        let source = self.source.wrapping_add(self.done);
        // SAFETY: as for `reduce`.
        unsafe {
            if self.result.is_null() {
                self.reduction.apply(target, source, len);
            } else {
                self.reduction.fetch_apply(target, source, self.result.add(self.done), len);
            }
        }
        self.done += len;
    }

    /// Several blocks of whole elements.
    unsafe fn strided(&mut self, base: *mut u8, run: Run) {
        /// From here on, fetching block by block costs less than a second pass over the target.
        const LONG_BLOCK: usize = 256;
        let bytes = run.len * run.count;
        // SAFETY: as for `reduce`; the result is written ahead of the reduction only where it is not the source.
        unsafe {
            if !self.result.is_null() {
                if run.len >= LONG_BLOCK || self.result.addr().abs_diff(self.source.addr()) < bytes {
                    return (0..run.count).for_each(|index| self.whole(address(base, run.offset_of(index)), run.len));
                }
                out_of(base, run, self.result.add(self.done)).copy();
            }
            self.reduction.apply_blocks(&into(base, run, self.source.wrapping_add(self.done)));
        }
        self.done += bytes;
    }

    /// One block that may start or end inside an element.
    unsafe fn ragged(&mut self, mut target: *mut u8, mut len: usize) {
        let size = self.reduction.element().size();
        while len != 0 {
            // SAFETY: as for `reduce`; `taken` never passes the end of the block.
            unsafe {
                let taken = if self.split == 0 && len >= size {
                    let whole = len - len % size;
                    self.whole(target, whole);
                    whole
                } else {
                    let piece = len.min(size - self.split);
                    for (index, place) in self.places[self.split..][..piece].iter_mut().enumerate() {
                        *place = std::ptr::NonNull::new(target.add(index));
                    }
                    self.split += piece;
                    if self.split == size {
                        self.reduce_split();
                    }
                    piece
                };
                target = target.add(taken);
                len -= taken;
            }
        }
    }

    fn split_places(&self) -> impl Iterator<Item = (usize, *mut u8)> {
        self.places[..self.split].iter().flatten().map(|place| place.as_ptr()).enumerate()
    }

    unsafe fn load_split(&self, to: *mut u8) {
        // SAFETY: each place lies in a run, and the caller has room for `split` bytes.
        self.split_places().for_each(|(index, place)| unsafe { copy(to.add(index), place, 1) });
    }

    unsafe fn reduce_split(&mut self) {
        let mut element = [0; Element::MAX_SIZE];
        // SAFETY: `element` holds any element, and each place lies in a run.
        unsafe {
            self.load_split(element.as_mut_ptr());
            self.whole(element.as_mut_ptr(), self.split);
            if self.reduction.op() != crate::Op::NoOp {
                self.split_places().for_each(|(index, place)| place.write(element[index]));
            }
        }
        self.split = 0;
    }
}
