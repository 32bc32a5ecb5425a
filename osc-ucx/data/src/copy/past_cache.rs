//! A copy for bytes that a distant core will read next.

/// Copies with non-temporal stores where the CPU has them, and orders them before any later store.
///
/// # Safety
/// `from` must be readable and `to` writable for `bytes` bytes, and they must not overlap.
#[inline]
pub unsafe fn copy_past_cache(to: *mut u8, from: *const u8, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every part lies within `bytes`, the streamed one is aligned, and SSE2 is part of x86-64.
    unsafe {
        use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        // Only whole cache lines leave without being read first.
        let start = to.align_offset(64).min(bytes);
        let end = start + (bytes - start) / 64 * 64;
        for at in (start..end).step_by(16) {
            _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
        }
        super::copy(to, from, start);
        super::copy(to.add(end), from.add(end), bytes - end);
        _mm_sfence();
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: passed on to the caller.
    unsafe {
        super::copy(to, from, bytes)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn copies_exactly_its_range_at_any_alignment() {
        let from: Vec<u8> = (1..=255).cycle().take(400).collect();
        for (skip, bytes) in (0..70).flat_map(|skip| [0, 1, 63, 64, 65, 128, 300].map(|bytes| (skip, bytes))) {
            let (mut to, mut expected) = ([0; 400], [0; 400]);
            // SAFETY: both ranges are inside their arrays.
            unsafe { super::copy_past_cache(to.as_mut_ptr().add(skip), from.as_ptr(), bytes) };
            expected[skip..][..bytes].copy_from_slice(&from[..bytes]);
            assert_eq!(to, expected, "{bytes} bytes at {skip}");
        }
    }
}
