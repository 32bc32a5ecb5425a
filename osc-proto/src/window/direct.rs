//! The fast path: contiguous data of one predefined type, on a mapped target in an open epoch.

use super::{Link, Window};
use crate::counters::Counter;
use osc_data::Reduction;

/// Checked bytes of a mapped target.
pub struct Direct<'a> {
    window: &'a Window,
    link: &'a Link,
    first: *mut u8,
    bytes: usize,
}

impl Window {
    /// None says only that the operation needs [`Window::issue`], which also reports every error.
    #[inline(always)]
    pub fn direct(&self, rank: u32, displacement: i64, bytes: usize) -> Option<Direct<'_>> {
        let link = self.links.get(rank).filter(|link| self.is_open(link))?;
        let offset = (displacement as u64).checked_mul(link.unit)?;
        if bytes == 0 || offset.checked_add(bytes as u64)? > link.direct_bytes {
            return None;
        }
        self.count((Counter::MappedOperations, Counter::MappedBytes), bytes);
        Some(Direct { window: self, link, first: (link.direct_base + offset) as *mut u8, bytes })
    }
}

impl Direct<'_> {
    /// The most that one hold of the accumulate lock should cover.
    pub const MAX_ATOMIC_BYTES: usize = 256 << 10;

    /// # Safety
    /// `source` is readable for the checked bytes.
    #[inline(always)]
    pub unsafe fn put(self, source: *const u8) {
        // SAFETY: the target was checked, and the caller vouches for the rest.
        unsafe { osc_data::copy(self.first, source, self.bytes) }
    }

    /// # Safety
    /// `result` is writable for the checked bytes.
    #[inline(always)]
    pub unsafe fn get(self, result: *mut u8) {
        // SAFETY: as in `put`.
        unsafe { osc_data::copy(result, self.first, self.bytes) }
    }

    /// # Safety
    /// `source` is readable for the checked bytes, which are whole elements.
    #[inline(always)]
    pub unsafe fn accumulate(self, reduction: Reduction, source: *const u8) {
        // SAFETY: as in `put`.
        self.exclusively(|| unsafe { reduction.apply(self.first, source, self.bytes) })
    }

    /// # Safety
    /// As for `get` and, unless the operation is `NoOp`, for `accumulate`.
    #[inline(always)]
    pub unsafe fn fetch(self, reduction: Reduction, source: *const u8, result: *mut u8) {
        // SAFETY: as in `put`.
        self.exclusively(|| unsafe { reduction.fetch_apply(self.first, source, result, self.bytes) })
    }

    /// # Safety
    /// The checked bytes are one `T`, and the pointers are valid for one, though perhaps not aligned.
    #[inline(always)]
    pub unsafe fn compare_swap<T: Copy + PartialEq>(self, new: *const T, expected: *const T, result: *mut T) {
        let cell = self.first.cast::<T>();
        // SAFETY: as in `put`.
        self.exclusively(|| unsafe {
            let old = cell.read_unaligned();
            if old == expected.read_unaligned() {
                cell.write_unaligned(new.read_unaligned());
            }
            result.write_unaligned(old);
        })
    }

    #[inline(always)]
    fn exclusively(&self, step: impl FnOnce()) {
        let state = self.link.state.as_ref().expect("a direct link has its state mapped");
        self.window.with_accumulate_lock(self.link.rank, state, step)
    }
}
