//! The fast path: one element, or a short put or get, on a mapped target. Any thread may take it.
//!
//! Nothing here waits, fails or calls out, so an entry point that inlines it needs no stack frame. Each function says
//! whether it did the work. If not, nothing has changed, and the ordinary call does it or reports why it cannot.

use super::Window;
use crate::Action;
use crate::memory::{add_integer, change_integer};
use crate::statistics::{Statistic, Tally};
use crate::sync::State;
use osc_data::{CommonSum, Element};

/// Some checked bytes of a mapped target.
pub struct Word<'a> {
    tally: &'a Tally,
    state: &'a State,
    address: *mut u8,
    /// Their offset in the target's part, which selects their stripe.
    offset: u64,
    bytes: usize,
}

/// The fast path of a window.
#[derive(Clone, Copy)]
pub struct Fast<'a>(pub(super) &'a Window);

impl Window {
    /// Its fast path.
    #[inline(always)]
    pub fn fast(&self) -> Fast<'_> {
        Fast(self)
    }
}

impl<'a> Fast<'a> {
    /// The `bytes` at a displacement, if their epoch is open and they are in range. `bytes` must not be zero.
    #[inline(always)]
    pub fn word(self, rank: u32, displacement: i64, bytes: usize) -> Option<Word<'a>> {
        let link = self.0.targets.links.get(rank).filter(|link| link.access.is_open(&self.0.targets.mode))?;
        let state = link.state.as_ref()?;
        let address = link.direct_address(displacement, bytes)?;
        Some(Word { tally: Tally::current()?, state, address, offset: link.offset_of(address), bytes })
    }

    /// Counts a call that has nothing to wait for. It returns false if progress is due.
    #[inline(always)]
    pub fn tick(self) -> bool {
        Tally::current().is_some_and(Tally::skip_poll)
    }
}

impl Word<'_> {
    /// A put.
    ///
    /// # Safety
    /// `source` is readable for the bytes.
    #[inline(always)]
    pub unsafe fn put(self, source: *const u8) -> bool {
        // SAFETY: the target was checked, and the caller vouches for the rest.
        (unsafe { osc_data::copy_if_short(self.address, source, self.bytes) }) && self.count()
    }

    /// A get.
    ///
    /// # Safety
    /// `result` is writable for the bytes.
    #[inline(always)]
    pub unsafe fn get(self, result: *mut u8) -> bool {
        // SAFETY: as in `put`.
        (unsafe { osc_data::copy_if_short(result, self.address, self.bytes) }) && self.count()
    }

    /// An accumulate, which fetches if it has a result.
    ///
    /// # Safety
    /// The bytes are one element of the sum's type, and the pointers are valid for it.
    #[inline(always)]
    pub unsafe fn add(self, sum: CommonSum, source: *const u8, result: Option<*mut u8>) -> bool {
        if self.state.exclusion().has_atomic_integers() && sum != CommonSum::Double {
            // SAFETY: as in `put`.
            return unsafe { add_integer(self.bytes, self.address, source, result) } && self.count();
        }
        let Some(_guard) = self.state.try_lock_stripe(self.offset, self.bytes) else { return false };
        // SAFETY: as in `put`.
        unsafe { sum.apply(self.address, source, result) };
        self.count()
    }

    /// A compare-and-swap.
    ///
    /// # Safety
    /// The pointers are valid for the element.
    #[inline(always)]
    pub unsafe fn compare_swap(self, new: *const u8, expected: *const u8, result: *mut u8) -> bool {
        if self.state.exclusion().has_atomic_integers() {
            // SAFETY: as in `put`.
            let swap =
                |element| unsafe { change_integer(Action::CompareSwap(element), self.address, new, expected, result) };
            return (self.bytes == 8 && swap(Element::U64) || self.bytes == 4 && swap(Element::U32)) && self.count();
        }
        let Some(_guard) = self.state.try_lock_stripe(self.offset, self.bytes) else { return false };
        // SAFETY: as in `put`, and the element fits `old` and `wanted`.
        let swap = |bytes| unsafe {
            let (mut old, mut wanted) = (0u64, 0u64);
            osc_data::copy((&raw mut old).cast(), self.address, bytes);
            osc_data::copy((&raw mut wanted).cast(), expected, bytes);
            if old == wanted {
                osc_data::copy(self.address, new, bytes);
            }
            osc_data::copy(result, (&raw const old).cast(), bytes);
        };
        self.with_size(swap) && self.count()
    }

    /// Runs `act` with the size as a constant, for the usual sizes.
    #[inline(always)]
    fn with_size(&self, act: impl Fn(usize)) -> bool {
        match self.bytes {
            8 => act(8),
            4 => act(4),
            _ => return false,
        }
        true
    }

    #[inline(always)]
    fn count(&self) -> bool {
        self.tally.add(Statistic::MappedOperations, 1);
        self.tally.add(Statistic::MappedBytes, self.bytes as u64);
        true
    }
}
