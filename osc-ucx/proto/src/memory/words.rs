//! Atomic words in memory that other processes may map.

use crate::platform::ReadWords;
use crate::{Result, error};
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering::Acquire};

#[derive(Clone, Copy)]
pub struct SharedWords(&'static [AtomicU64]);

impl SharedWords {
    /// # Safety
    /// `first` is aligned, and `count` words from it stay mapped for as long as any copy of the result is used.
    pub unsafe fn new(first: *mut u8, count: usize) -> Self {
        // SAFETY: the caller vouches for the range, and atomics tolerate other writers.
        Self(unsafe { std::slice::from_raw_parts(first.cast(), count) })
    }

    /// The words from `first` on.
    pub fn from(self, first: usize) -> Self {
        Self(&self.0[first..])
    }

    pub(crate) fn as_slice(self) -> &'static [AtomicU64] {
        self.0
    }
}

impl Deref for SharedWords {
    type Target = [AtomicU64];

    #[inline(always)]
    fn deref(&self) -> &[AtomicU64] {
        self.0
    }
}

impl ReadWords for SharedWords {
    fn read(&self, first: usize, words: &mut [u64]) -> Result<()> {
        let shared = self.get(first..).and_then(|rest| rest.get(..words.len()));
        let shared = shared.ok_or_else(|| error!(Other, "a peer's region log is shorter than it claims"))?;
        words.iter_mut().zip(shared).for_each(|(word, shared)| *word = shared.load(Acquire));
        Ok(())
    }
}
