//! Contiguous data, which on a mapped target needs no mutex, no allocation and no decoding.

use super::Window;
use crate::epoch::{Link, Mode};
use crate::memory::{Contiguous, change_integer};
use crate::protocol::Protocol;
use crate::step::Cause;
use crate::sync::{SpanGuard, State};
use crate::{Action, Result, Tuning};
use std::ops::Range;

/// An operation that is contiguous on every side. Its fields are as in [`Operation`](crate::Operation).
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
                && bytes < Tuning::SHARED_COPY_BYTES
                && counter.is_none_or(|counter| link.is_immediate() && self.may_notify(link, counter))
        });
        let direct = link.and_then(|link| {
            let (target, state) = (link.direct_address(displacement, bytes)?, link.state.as_ref()?);
            Some((target, (state, link.offset_of(target))))
        });
        let lock = |(state, offset)| match State::try_lock_stripe(state, offset, bytes) {
            Some(guard) => guard.into(),
            None => self.await_accumulate_lock(rank, state, offset..offset + bytes as u64),
        };
        // SAFETY: the target was checked, and the caller vouches for the rest.
        unsafe {
            match (direct, action) {
                (Some((target, _)), Action::Put) => osc_data::copy(target, source, bytes),
                (Some((target, _)), Action::Get) => osc_data::copy(result, target, bytes),
                (Some((target, (state, _))), _)
                    if state.exclusion().has_atomic_integers() && action.is_on_atomic_type() =>
                {
                    if bytes != action.granule()
                        || !change_integer(action, target, source, source.wrapping_add(bytes), result)
                    {
                        return self.issue_in_full(
                            rank,
                            displacement,
                            &Contiguous::new(action, bytes, source, result),
                            counter,
                        );
                    }
                }
                (Some((target, place)), Action::Accumulate(reduction)) => {
                    let _guard = lock(place);
                    reduction.apply(target, source, bytes);
                }
                (Some((target, place)), Action::Fetch(reduction)) => {
                    let _guard = lock(place);
                    reduction.fetch_apply(target, source, result, bytes);
                }
                (None, _) | (_, Action::CompareSwap(_)) => {
                    let data = Contiguous::new(action, bytes, source, result);
                    if let (Some(link), None) = (link, counter)
                        && let Some(started) = self.try_route(link, displacement, bytes, &data)
                    {
                        return started;
                    }
                    return self.issue_in_full(rank, displacement, &data, counter);
                }
            }
        }
        origin.count(Protocol::InPlace, bytes);
        link.zip(counter).map_or(Ok(()), |(link, counter)| origin.run(link.route.notify(origin, counter)))
    }

    /// Offers the operation to the route's short way, if its epoch is open and it is in range.
    #[inline(always)]
    fn try_route(&self, link: &Link, displacement: i64, bytes: usize, data: &Contiguous) -> Option<Result<()>> {
        let (targets, origin) = (&self.targets, &self.targets.origin);
        let offset = (displacement as u64).checked_mul(link.unit)?;
        let is_in_range = offset.checked_add(bytes as u64)? <= link.size || origin.plan.is_dynamic();
        if !is_in_range || targets.mode.is(Mode::LockEach) && !link.access.get().is_open() {
            return None;
        }
        let started = link.route.try_plain(origin, data, offset, targets.epoch(link))?;
        targets.touch(link);
        Some(started.map(|protocol| origin.count(protocol, bytes)))
    }

    #[inline(never)]
    fn issue_in_full(&self, rank: u32, displacement: i64, data: &Contiguous, counter: Option<u32>) -> Result<()> {
        let mut operation = data.at(0);
        operation.counter = counter;
        self.issue(rank, displacement, &mut operation)
    }

    #[inline(never)]
    fn await_accumulate_lock<'a>(&self, rank: u32, state: &'a State, span: Range<u64>) -> SpanGuard<'a> {
        self.targets.origin.wait_for(Cause::AccumulateLock, Some(rank), || state.try_lock_span(span.clone()))
    }
}
