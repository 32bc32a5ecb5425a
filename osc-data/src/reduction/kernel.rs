//! The reduction loop, written once and compiled for each operator, type and instruction set.

use std::mem::MaybeUninit;

use super::operators::{Operator, Replace};
use crate::copy::Blocks;

/// The routines for one operation on one type. All take unaligned, packed data.
#[derive(Clone, Copy)]
pub struct Kernel {
    pub size: usize,
    pub one: unsafe fn(target: *mut u8, source: *const u8),
    pub fetch_one: unsafe fn(target: *mut u8, source: *const u8, result: *mut u8),
    /// Bytes after the last whole element of a block are left alone.
    pub blocks: unsafe fn(&Blocks),
}

impl Kernel {
    pub const fn of<O: Operator<T>, T: Copy>() -> Self {
        Self { size: size_of::<T>(), one: one::<O, T>, fetch_one: fetch_one::<O, T>, blocks: widest::<O, T> }
    }

    pub const fn replace<const SIZE: usize>() -> Self {
        // SAFETY: the caller of a kernel vouches for the blocks.
        Self { blocks: |blocks| unsafe { blocks.copy() }, ..Self::of::<Replace, MaybeUninit<[u8; SIZE]>>() }
    }

    pub const fn no_op<const SIZE: usize>() -> Self {
        // SAFETY: the caller of a kernel has an element at the target and at the result.
        let fetch_one = |target: *mut u8, _, result| unsafe { crate::copy(result, target, SIZE) };
        Self { size: SIZE, one: |_, _| (), fetch_one, blocks: |_| () }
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

unsafe fn fetch_one<O: Operator<T>, T: Copy>(target: *mut u8, source: *const u8, result: *mut u8) {
    // SAFETY: passed on to the caller. The source is read before the result is written.
    unsafe { result.cast::<T>().write_unaligned(exchange::<O, T>(target, source)) }
}

#[inline(always)]
unsafe fn each<O: Operator<T>, T: Copy>(blocks: &Blocks) {
    let size = size_of::<T>();
    // SAFETY: every element lies within its block.
    unsafe {
        match blocks.len / size {
            1 => blocks.for_each(|target, source| one::<O, T>(target, source)),
            elements => blocks.for_each(|target, source| {
                for index in 0..elements {
                    one::<O, T>(target.add(index * size), source.add(index * size));
                }
            }),
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn each_avx2<O: Operator<T>, T: Copy>(blocks: &Blocks) {
    // SAFETY: passed on to the caller.
    unsafe { each::<O, T>(blocks) }
}

unsafe fn widest<O: Operator<T>, T: Copy>(blocks: &Blocks) {
    // SAFETY: the processor has the instructions; the blocks are the caller's concern.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            return each_avx2::<O, T>(blocks);
        }
        each::<O, T>(blocks)
    }
}
