//! The reduction loop, written once and compiled for each operator, type and instruction set.

use std::mem::MaybeUninit;
use std::num::Wrapping;
use std::sync::atomic::{Ordering, compiler_fence};

use super::operators::{Operator, Replace, Sum};
use crate::copy::Blocks;

/// The routines for one operation on one type. All take unaligned, packed data.
#[derive(Clone, Copy)]
pub struct Kernel {
    pub size: usize,
    pub common_sum: Option<CommonSum>,
    one: unsafe fn(target: *mut u8, source: *const u8),
    fetch_one: unsafe fn(target: *mut u8, source: *const u8, result: *mut u8),
    /// Bytes after the last whole element of a block are left alone.
    pub blocks: unsafe fn(&Blocks),
}

/// The sums that counters and most accumulates use. Inlined, they cost less than the indirect call would.
#[derive(Clone, Copy, PartialEq)]
#[expect(missing_docs)]
pub enum CommonSum {
    Integer32,
    Integer64,
    Double,
}

impl CommonSum {
    /// Adds one element, and fetches its old value unless `result` is `None`.
    ///
    /// # Safety
    /// All pointers are valid for an element of the sum's type.
    #[inline(always)]
    pub unsafe fn apply(self, target: *mut u8, source: *const u8, result: Option<*mut u8>) {
        macro_rules! add {
            ($type:ty) => {
                // SAFETY: passed on to the caller.
                unsafe {
                    match result {
                        None => one::<Sum, $type>(target, source),
                        Some(result) => fetch_one::<Sum, $type>(target, source, result),
                    }
                }
            };
        }
        match self {
            Self::Integer32 => add!(Wrapping<u32>),
            Self::Integer64 => add!(Wrapping<u64>),
            Self::Double => add!(f64),
        }
    }
}

impl Kernel {
    /// Reduces one element, and fetches its old value unless `result` is `None`.
    #[inline(always)]
    pub unsafe fn single(&self, target: *mut u8, source: *const u8, result: Option<*mut u8>) {
        // SAFETY: passed on to the caller.
        unsafe {
            match (self.common_sum, result) {
                (Some(sum), _) => sum.apply(target, source, result),
                (None, None) => (self.one)(target, source),
                (None, Some(result)) => (self.fetch_one)(target, source, result),
            }
        }
    }

    pub const fn of<O: Operator<T>, T: Copy>() -> Self {
        Self {
            size: size_of::<T>(),
            common_sum: None,
            one: one::<O, T>,
            fetch_one: fetch_one::<O, T>,
            blocks: widest::<O, T>,
        }
    }

    pub const fn replace<const SIZE: usize>() -> Self {
        // SAFETY: the caller of a kernel vouches for the blocks.
        Self { blocks: |blocks| unsafe { blocks.copy() }, ..Self::of::<Replace, MaybeUninit<[u8; SIZE]>>() }
    }

    pub const fn no_op<const SIZE: usize>() -> Self {
        // SAFETY: the caller of a kernel has an element at the target and at the result.
        let fetch_one = |target: *mut u8, _, result| unsafe { crate::copy(result, target, SIZE) };
        Self { size: SIZE, common_sum: None, one: |_, _| (), fetch_one, blocks: |_| () }
    }
}

#[inline(always)]
unsafe fn exchange<O: Operator<T>, T: Copy>(target: *mut u8, source: *const u8) -> T {
    // SAFETY: the caller has a `T` at both, and every bit pattern is one.
    unsafe {
        let old = target.cast::<T>().read_unaligned();
        target.cast::<T>().write_unaligned(O::combine(old, source.cast::<T>().read_unaligned()));
        old
    }
}

#[inline(always)]
unsafe fn one<O: Operator<T>, T: Copy>(target: *mut u8, source: *const u8) {
    // SAFETY: passed on to the caller.
    unsafe { exchange::<O, T>(target, source) };
}

#[inline(always)]
unsafe fn fetch_one<O: Operator<T>, T: Copy>(target: *mut u8, source: *const u8, result: *mut u8) {
    // SAFETY: passed on to the caller. The source is read before the result is written.
    unsafe { result.cast::<T>().write_unaligned(exchange::<O, T>(target, source)) }
}

/// Reduces `BYTES` bytes. All are read before any is written, so they vectorise with no test for overlap.
#[inline(always)]
unsafe fn several<O: Operator<T>, T: Copy, const BYTES: usize>(target: *mut u8, source: *const u8) {
    // SAFETY: the caller has `BYTES` at both, and the elements lie within the copies.
    unsafe {
        let mut values = target.cast::<MaybeUninit<[u8; BYTES]>>().read_unaligned();
        let operands = source.cast::<MaybeUninit<[u8; BYTES]>>().read_unaligned();
        for index in 0..BYTES / size_of::<T>() {
            let at = index * size_of::<T>();
            one::<O, T>(values.as_mut_ptr().cast::<u8>().add(at), operands.as_ptr().cast::<u8>().add(at));
        }
        target.cast::<MaybeUninit<[u8; BYTES]>>().write_unaligned(values);
    }
}

/// Reduces one block, with vectors of `WIDTH` bytes.
#[inline(always)]
unsafe fn block<O: Operator<T>, T: Copy, const WIDTH: usize>(target: *mut u8, source: *const u8, len: usize) {
    /// From here on it pays to bring the target to a vector's boundary first.
    const LONG: usize = 2048;
    let (size, mut at) = (size_of::<T>(), 0);
    macro_rules! advance {
        ($end:expr, $times:literal * $bytes:expr, $reduce:expr) => {
            while at + $times * $bytes <= $end {
                for _ in 0..$times {
                    // SAFETY: that many bytes remain in the block.
                    unsafe { $reduce(target.add(at), source.add(at)) };
                    at += $bytes;
                    // Keeps the accesses in ascending order, which the hardware's prefetcher needs.
                    compiler_fence(Ordering::SeqCst);
                }
            }
        };
    }
    if const { 16usize.is_multiple_of(size_of::<T>()) } {
        if len >= LONG {
            advance!(target.addr().wrapping_neg() % WIDTH, 1 * size, one::<O, T>);
        }
        advance!(len, 4 * WIDTH, several::<O, T, WIDTH>);
        advance!(len, 1 * 16, several::<O, T, 16>);
    }
    advance!(len, 1 * size, one::<O, T>);
}

#[inline(always)]
unsafe fn each<O: Operator<T>, T: Copy, const WIDTH: usize>(blocks: &Blocks) {
    let len = blocks.len;
    // SAFETY: passed on to the caller.
    unsafe {
        if len == size_of::<T>() {
            blocks.for_each(|target, source| one::<O, T>(target, source));
        } else {
            blocks.for_each(
                #[inline(always)]
                |target, source| block::<O, T, WIDTH>(target, source, len),
            );
        }
    }
}

macro_rules! compiled_for {
    ($($name:ident: $features:literal $width:literal),*) => {$(
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = $features)]
        unsafe fn $name<O: Operator<T>, T: Copy>(blocks: &Blocks) {
            // SAFETY: passed on to the caller.
            unsafe { each::<O, T, $width>(blocks) }
        }
    )*};
}
compiled_for!(each_avx2: "avx2" 32, each_avx512: "avx512bw,avx512dq,avx512vl" 64);

#[inline(never)]
unsafe fn each_baseline<O: Operator<T>, T: Copy>(blocks: &Blocks) {
    // SAFETY: passed on to the caller.
    unsafe { each::<O, T, 16>(blocks) }
}

unsafe fn widest<O: Operator<T>, T: Copy>(blocks: &Blocks) {
    // SAFETY: the processor has the instructions; the blocks are the caller's concern.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if const { size_of::<T>() <= 16 } {
            use std::is_x86_feature_detected as has;
            if blocks.len >= 4 * 64 && has!("avx512bw") && has!("avx512dq") && has!("avx512vl") {
                return each_avx512::<O, T>(blocks);
            } else if has!("avx2") {
                return each_avx2::<O, T>(blocks);
            }
        }
        each_baseline::<O, T>(blocks)
    }
}
