//! A table by rank whose entries are made on first use.

use parking_lot::Mutex;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicPtr, Ordering::*};

/// An unused entry costs one pointer, in zeroed pages that nothing touches.
pub(crate) struct LazyTable<T> {
    slots: Box<[AtomicPtr<T>]>,
    filled: Mutex<Vec<u32>>,
}

impl<T: Send + Sync> LazyTable<T> {
    pub fn new(len: usize) -> Self {
        let mut zeroed = ManuallyDrop::new(vec![0usize; len].into_boxed_slice());
        let slots = std::ptr::slice_from_raw_parts_mut(zeroed.as_mut_ptr().cast(), len);
        // SAFETY: an `AtomicPtr` has the layout of a `usize`, zero is its null, and the box above is never dropped.
        Self { slots: unsafe { Box::from_raw(slots) }, filled: Mutex::default() }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<&T> {
        // SAFETY: a slot is null or holds a box that lives until the table is dropped.
        unsafe { self.slots.get(index as usize)?.load(Acquire).as_ref() }
    }

    /// The entries that are made so far.
    pub fn entries(&self) -> impl Iterator<Item = &T> {
        let filled = self.filled.lock().clone();
        filled.into_iter().filter_map(|index| self.get(index))
    }

    /// Fills the entry, unless another thread was first, and returns it. `make` runs under the table's lock.
    pub fn get_or_make<E>(&self, index: u32, make: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
        let mut filled = self.filled.lock();
        if let Some(entry) = self.get(index) {
            return Ok(entry);
        }
        let (slot, entry) = (&self.slots[index as usize], Box::into_raw(Box::new(make()?)));
        slot.store(entry, Release);
        filled.push(index);
        // SAFETY: as in `get`.
        Ok(unsafe { &*entry })
    }
}

impl<T> Drop for LazyTable<T> {
    fn drop(&mut self) {
        for &index in self.filled.get_mut().iter() {
            // SAFETY: `filled` names each slot that holds a box once.
            drop(unsafe { Box::from_raw(*self.slots[index as usize].get_mut()) });
        }
    }
}
