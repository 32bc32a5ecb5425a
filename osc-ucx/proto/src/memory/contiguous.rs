//! The commonest kind of operation, in a form that costs little to make and to pass on.

use super::{Buffer, Operation, Place};
use crate::Action;
use std::mem::ManuallyDrop;

/// An operation that is one block of host memory on every side.
pub(crate) struct Contiguous {
    action: Action,
    bytes: usize,
    source: *const u8,
    result: *mut u8,
}

impl Contiguous {
    /// # Safety
    /// The buffers that `action` uses for `bytes` of the target are host memory, and are as [`Buffer::new`] requires.
    #[inline(always)]
    pub unsafe fn new(action: Action, bytes: usize, source: *const u8, result: *mut u8) -> Self {
        Self { action, bytes, source, result }
    }

    /// The general form, for a target at `offset`. It holds no layout, so there is nothing to drop. Code that is
    /// inlined after this call loses its tests for layouts, devices and counters.
    #[inline(always)]
    pub fn at(&self, offset: u64) -> ManuallyDrop<Operation> {
        let Self { action, bytes, source, result } = *self;
        // SAFETY: `new` vouches for both.
        let source = unsafe { Buffer::new(Place::block(source as u64), action.source_bytes(bytes)) };
        // SAFETY: as above.
        let result = unsafe { Buffer::new(Place::block(result as u64), action.result_bytes(bytes)) };
        ManuallyDrop::new(Operation::new(action, Place::block(offset), 0..bytes, source, result))
    }

    /// Runs `act` on the general form. An `act` that is inlined is compiled once for each kind of action.
    #[inline(always)]
    pub fn by_action<T>(&self, offset: u64, act: impl FnOnce(&Operation) -> T) -> T {
        match self.action {
            Action::Put => act(&self.with_action(Action::Put).at(offset)),
            Action::Get => act(&self.with_action(Action::Get).at(offset)),
            Action::Accumulate(reduction) => act(&self.with_action(Action::Accumulate(reduction)).at(offset)),
            Action::Fetch(reduction) => act(&self.with_action(Action::Fetch(reduction)).at(offset)),
            Action::CompareSwap(element) => act(&self.with_action(Action::CompareSwap(element)).at(offset)),
        }
    }

    #[inline(always)]
    fn with_action(&self, action: Action) -> Self {
        Self { action, ..*self }
    }
}
