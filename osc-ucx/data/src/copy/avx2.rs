//! Long copies on x86-64, for the cases in which a plain vector loop beats the C library.

use std::arch::x86_64::{__m256i, _MM_HINT_T0, _mm_prefetch, _mm_sfence, _mm256_storeu_si256, _mm256_stream_si256};
use std::sync::atomic::compiler_fence;

use super::blocks::Blocks;

const VECTOR: usize = size_of::<__m256i>();
const STEP: usize = 4 * VECTOR;
/// The least that `copy_long` takes.
pub const LONG: usize = 2048;
/// From here on the data is not in the second-level cache, and is asked for `AHEAD` bytes early.
const PREFETCHING: usize = 512 << 10;
const AHEAD: usize = 1024;
/// From here on the data would flush the last-level cache, so stores bypass it.
const STREAMING: usize = 8 << 20;
/// The block lengths that `copy_rows` takes: those for which a call per block shows.
pub const ROWS: std::ops::Range<usize> = 2 * VECTOR + 1..LONG;

/// Whether `copy_long` is the faster at these addresses.
#[inline]
pub fn prefers(to: *mut u8, from: *const u8, bytes: usize) -> bool {
    const PAGE: usize = 4096;
    // A load stalls behind a recent store to the same offset in another page. The C library copies backwards then.
    let trails = (1..4 * STEP).contains(&(to.addr().wrapping_sub(from.addr()) % PAGE));
    !trails || bytes >= STREAMING
}

/// # Safety
/// As for [`copy`](super::copy), on a processor with AVX2, for at least `LONG` bytes that do not overlap.
#[target_feature(enable = "avx2")]
pub unsafe fn copy_long(to: *mut u8, from: *const u8, bytes: usize) {
    let skew = to.addr().wrapping_neg() % (2 * VECTOR);
    let steps = (0..(bytes - skew) / STEP).map(|step| skew + step * STEP);
    // SAFETY: every vector lies within `bytes`, and the streamed ones are aligned. The fence orders those before
    // whatever store announces the copy.
    unsafe {
        vectors::<2, false>(to, from, 0);
        if bytes >= STREAMING {
            steps.for_each(|at| vectors::<4, true>(to, from, at));
            _mm_sfence();
        } else if bytes >= PREFETCHING {
            steps.for_each(|at| {
                for line in [at + AHEAD, at + AHEAD + STEP / 2] {
                    _mm_prefetch::<_MM_HINT_T0>(from.wrapping_add(line).cast());
                    _mm_prefetch::<_MM_HINT_T0>(to.wrapping_add(line).cast());
                }
                vectors::<4, false>(to, from, at);
            });
        } else {
            steps.for_each(|at| vectors::<4, false>(to, from, at));
        }
        vectors::<4, false>(to, from, bytes - STEP);
    }
}

/// # Safety
/// As for [`Blocks::copy`], on a processor with AVX2 and for a length in `ROWS`.
#[target_feature(enable = "avx2")]
pub unsafe fn copy_rows(blocks: Blocks) {
    let (len, last) = (blocks.len, blocks.len - 2 * VECTOR);
    // SAFETY: every vector lies within its block.
    blocks.for_each(|to, from| unsafe {
        if to.addr().abs_diff(from.addr()) < len {
            return std::ptr::copy(from, to, len);
        }
        let mut at = 0;
        while at < last {
            vectors::<2, false>(to, from, at);
            at += 2 * VECTOR;
        }
        vectors::<2, false>(to, from, last);
    });
}

#[inline(always)]
unsafe fn vectors<const COUNT: usize, const STREAM: bool>(to: *mut u8, from: *const u8, at: usize) {
    // SAFETY: the caller has AVX2, and `COUNT` vectors at `at` on both sides.
    unsafe {
        let values = from.add(at).cast::<[__m256i; COUNT]>().read_unaligned();
        for (index, value) in values.into_iter().enumerate() {
            let place = to.add(at).cast::<__m256i>().add(index);
            if STREAM {
                _mm256_stream_si256(place, value)
            } else {
                _mm256_storeu_si256(place, value)
            }
            // Keeps the stores in ascending order, and the loop from becoming a call to the C library.
            compiler_fence(std::sync::atomic::Ordering::SeqCst);
        }
    }
}
