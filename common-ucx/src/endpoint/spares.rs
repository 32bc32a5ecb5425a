//! Reused allocations for what UCX holds by its address until a callback.

use std::cell::RefCell;
use std::mem::MaybeUninit;

/// How many allocations are kept.
const MOST: usize = 64;

#[allow(clippy::vec_box, reason = "the allocations are what is kept")]
pub(crate) struct Spares<T>(RefCell<Vec<Box<MaybeUninit<T>>>>);

impl<T> Default for Spares<T> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<T> Spares<T> {
    /// Gives `contents` an address, which stays valid until [`Self::take`].
    #[inline(always)]
    pub fn place(&self, contents: T) -> *mut T {
        let spare = self.0.borrow_mut().pop();
        Box::into_raw(Box::write(spare.unwrap_or_else(Box::new_uninit), contents))
    }

    /// # Safety
    /// `placed` is from [`Self::place`], and is not used again.
    #[inline(always)]
    pub unsafe fn take(&self, placed: *mut T) -> T {
        // SAFETY: the caller's promise.
        let (contents, spare) = unsafe { (placed.read(), Box::from_raw(placed.cast())) };
        let mut spares = self.0.borrow_mut();
        if spares.len() < MOST {
            spares.push(spare);
        }
        contents
    }
}
