//! Contiguous data, which on a mapped target needs no mutex, no allocation and no decoding.

use super::Window;
use crate::memory::{Buffer, Place};
use crate::protocol::Protocol;
use crate::step::Cause;
use crate::sync::{AccumulateGuard, State};
use crate::{Action, Operation, Result, Tuning};
use std::mem::ManuallyDrop;

/// An operation that is contiguous on every side. Its fields are as in [`Operation`].
#[derive(Clone, Copy)]
#[expect(missing_docs)]
pub struct Plain {
    pub action: Action,
    pub bytes: usize,
    pub source: *const u8,
    pub result: *mut u8,
    pub counter: Option<u32>,
}

impl Window {
    /// As [`Self::issue`].
    ///
    /// # Safety
    /// `bytes` is a positive number of whole elements. The buffers that `action` uses are host memory of that length,
    /// and stay valid until the operation is complete at the origin.
    #[inline(always)]
    pub unsafe fn issue_plain(&self, rank: u32, displacement: i64, plain: Plain) -> Result<()> {
        let (Plain { action, bytes, source, result, counter }, origin) = (plain, &self.targets.origin);
        let link = self.targets.links.get(rank).filter(|link| {
            link.access.is_open(&self.targets.mode)
                && (!action.is_atomic() || bytes <= Tuning::STEP_BYTES)
                && counter.is_none_or(|counter| link.is_immediate && self.may_notify(link, counter))
        });
        let direct = link.and_then(|link| Some((link.direct_address(displacement, bytes)?, link.state.as_ref()?)));
        let lock = |state| State::try_lock_accumulate(state).unwrap_or_else(|| self.await_accumulate_lock(rank, state));
        // SAFETY: the target was checked, and the caller vouches for the rest.
        unsafe {
            match (direct, action) {
                (Some((target, _)), Action::Put) => osc_data::copy(target, source, bytes),
                (Some((target, _)), Action::Get) => osc_data::copy(result, target, bytes),
                (Some((target, state)), Action::Accumulate(reduction)) => {
                    let _guard = lock(state);
                    reduction.apply(target, source, bytes);
                }
                (Some((target, state)), Action::Fetch(reduction)) => {
                    let _guard = lock(state);
                    reduction.fetch_apply(target, source, result, bytes);
                }
                (None, _) | (_, Action::CompareSwap(_)) => {
                    let source = Buffer::new(Place::block(source as u64), action.source_bytes(bytes));
                    let result = Buffer::new(Place::block(result as u64), action.result_bytes(bytes));
                    let operation = Operation::new(action, Place::block(0), 0..bytes, source, result);
                    // The operation holds no layout, so there is nothing to drop.
                    return self.issue(rank, displacement, &mut ManuallyDrop::new(operation.notifying(counter)));
                }
            }
        }
        origin.count(Protocol::InPlace, bytes);
        link.zip(counter).map_or(Ok(()), |(link, counter)| origin.run(link.route.notify(origin, counter)))
    }

    #[cold]
    #[inline(never)]
    fn await_accumulate_lock<'a>(&self, rank: u32, state: &'a State) -> AccumulateGuard<'a> {
        self.targets.origin.wait_for(Cause::AccumulateLock, Some(rank), || state.try_lock_accumulate_if_free())
    }
}
