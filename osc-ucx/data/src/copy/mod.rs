//! Copies of one block, and of evenly spaced blocks.

mod ahead;
#[cfg(target_arch = "x86_64")]
mod avx2;
mod blocks;
#[cfg(target_arch = "x86_64")]
mod cpu;
mod past_cache;

pub(crate) use ahead::CopyAhead;
pub(crate) use blocks::Blocks;
pub use past_cache::copy_past_cache;

use std::mem::MaybeUninit;

/// Copies `bytes` bytes, which may overlap.
///
/// A copy of 1, 2, 4 or 8 bytes is one load and one store, so a process that polls an aligned flag never sees half of
/// it, nor sees it written a second time.
///
/// # Safety
/// `from` must be readable and `to` writable for `bytes` bytes. Either may be null if `bytes` is 0.
#[inline(always)]
pub unsafe fn copy(to: *mut u8, from: *const u8, bytes: usize) {
    // SAFETY: passed on to the caller.
    unsafe {
        if !copy_if_short(to, from, bytes) {
            copy_large(to, from, bytes);
        }
    }
}

/// As [`copy`], if that needs no call. Otherwise it returns false, and has copied nothing.
///
/// # Safety
/// As for [`copy`].
#[inline(always)]
pub unsafe fn copy_if_short(to: *mut u8, from: *const u8, bytes: usize) -> bool {
    // SAFETY: each arm stays within `bytes`, for which the caller vouches.
    unsafe {
        if bytes == 8 {
            exact::<u64>(to, from);
        } else if bytes > 64 {
            return false;
        } else if bytes > 32 {
            both_ends::<[u64; 4]>(to, from, bytes);
        } else if bytes > 16 {
            both_ends::<[u64; 2]>(to, from, bytes);
        } else if bytes > 8 {
            both_ends::<u64>(to, from, bytes);
        } else if bytes == 4 {
            exact::<u32>(to, from);
        } else if bytes > 4 {
            both_ends::<u32>(to, from, bytes);
        } else if bytes == 1 {
            exact::<u8>(to, from);
        } else if bytes == 2 {
            exact::<u16>(to, from);
        } else if bytes == 3 {
            exact::<[u8; 3]>(to, from);
        }
    }
    true
}

#[inline(never)]
unsafe fn copy_large(to: *mut u8, from: *const u8, bytes: usize) {
    // SAFETY: passed on to the caller.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if bytes >= avx2::LONG && to.addr().abs_diff(from.addr()) >= bytes {
            const PIECE: usize = 256 << 10;
            match cpu::Cpu::get() {
                cpu::Cpu::AmdWithAvx2 if avx2::prefers(to, from, bytes) => return avx2::copy_long(to, from, bytes),
                cpu::Cpu::AmdWithAvx512 if bytes > PIECE => {
                    let copy_piece =
                        |at| std::ptr::copy_nonoverlapping(from.add(at), to.add(at), PIECE.min(bytes - at));
                    return (0..bytes).step_by(PIECE).for_each(copy_piece);
                }
                _ => {}
            }
        }
        std::ptr::copy(from, to, bytes);
    }
}

#[inline(always)]
unsafe fn exact<T>(to: *mut u8, from: *const u8) {
    // SAFETY: the caller has a `T` at both; `MaybeUninit` admits padding that was never written.
    unsafe { to.cast::<MaybeUninit<T>>().write_unaligned(from.cast::<MaybeUninit<T>>().read_unaligned()) }
}

/// Copies between one and two `T`s' worth of bytes, as a first and a last `T`.
#[inline(always)]
unsafe fn both_ends<T>(to: *mut u8, from: *const u8, bytes: usize) {
    let last = bytes - size_of::<T>();
    // SAFETY: both `T`s lie within `bytes`, and both are read before either is written.
    unsafe {
        let tail = from.add(last).cast::<MaybeUninit<T>>().read_unaligned();
        exact::<T>(to, from);
        to.add(last).cast::<MaybeUninit<T>>().write_unaligned(tail);
    }
}

impl Blocks {
    /// # Safety
    /// As for [`copy`], for every pair.
    #[inline(always)]
    pub unsafe fn copy(self) {
        let Self { to, to_stride, from, from_stride, len, count } = self;
        // SAFETY: passed on to the caller.
        unsafe {
            if count == 1 { copy(to, from, len) } else { Self::copy_many(to, to_stride, from, from_stride, len, count) }
        }
    }

    /// Takes the fields one by one, so that a caller's loop need not spill them for the sake of this rare call.
    #[inline(never)]
    unsafe fn copy_many(to: *mut u8, to_stride: isize, from: *const u8, from_stride: isize, len: usize, count: usize) {
        let blocks = Self { to, to_stride, from, from_stride, len, count };
        // SAFETY: each arm copies exactly `len` bytes a block.
        unsafe {
            match blocks.len {
                1 => blocks.for_each(|to, from| exact::<u8>(to, from)),
                2 => blocks.for_each(|to, from| exact::<u16>(to, from)),
                4 => blocks.for_each_in_fours(|to, from| exact::<u32>(to, from)),
                8 => blocks.for_each_in_fours(|to, from| exact::<u64>(to, from)),
                16 => blocks.for_each(|to, from| exact::<[u64; 2]>(to, from)),
                len @ 9..=15 => blocks.for_each(|to, from| both_ends::<u64>(to, from, len)),
                len @ 17..=32 => blocks.for_each(|to, from| both_ends::<[u64; 2]>(to, from, len)),
                len @ 33..=64 => blocks.for_each(|to, from| both_ends::<[u64; 4]>(to, from, len)),
                #[cfg(target_arch = "x86_64")]
                len if avx2::ROWS.contains(&len) && is_x86_feature_detected!("avx2") => avx2::copy_rows(blocks),
                len => blocks.for_each(|to, from| copy(to, from, len)),
            }
        }
    }
}
