//! From a checked operation to its target, by the route that the target's link has.

mod apply;
mod intrinsic;
mod native;
mod ring;
mod staged;

pub(crate) use apply::STEP_BYTES;
pub use native::NativeWords;
pub(crate) use ring::Race;

use crate::counters::Counter;
use crate::dynamic::KnownRegion;
use crate::memory::Space;
use crate::platform::{Cause, Path};
use crate::sync::State;
use crate::window::{Domain, Link, Window};
use crate::{Operation, Result, error};
use apply::apply;
use osc_data::Runs;

impl Window {
    /// For a window of fixed size, the operation has passed its range check.
    #[inline]
    pub(crate) fn route(&self, link: &Link, operation: &Operation) -> Result<()> {
        let counters = match &link.path {
            Path::Own => {
                let (space, base) = self.check_own(operation)?;
                // SAFETY: the exposure has just checked the range.
                unsafe { self.apply_here(link, operation, space, base) }?;
                (Counter::MappedOperations, Counter::MappedBytes)
            }
            Path::Mapped(mapping) => {
                // SAFETY: the range was checked against the size of the mapping.
                unsafe { self.apply_here(link, operation, Space::Local, mapping.address()) }?;
                (Counter::MappedOperations, Counter::MappedBytes)
            }
            Path::Ring(ring) => {
                self.send_by_ring(link, ring, operation)?;
                (Counter::RingOperations, Counter::RingBytes)
            }
            Path::Rdma if self.goes_natively(operation) => {
                self.send_natively(link, operation)?;
                (Counter::RdmaOperations, Counter::RdmaBytes)
            }
            Path::Message | Path::Rdma => {
                self.enqueue(link, operation, false, self.shape.is_dynamic);
                (Counter::MessageOperations, Counter::MessageBytes)
            }
        };
        self.count(counters, operation.range.len());
        Ok(())
    }

    /// Where offset zero of the caller's own window lies, if the operation is in range.
    #[inline]
    fn check_own(&self, operation: &Operation) -> Result<(Space<'_>, u64)> {
        let checked = self.inbox.exposure.check(operation.target.at, &operation.piece(), &mut KnownRegion::default());
        checked.ok_or_else(|| unattached(operation))
    }

    /// Applies an operation with this CPU, under the accumulate lock of the window's domain.
    ///
    /// # Safety
    /// The operation's target range around `base` is valid in `space`.
    unsafe fn apply_here(&self, link: &Link, operation: &Operation, space: Space<'_>, base: u64) -> Result<()> {
        // SAFETY: as the caller promises.
        let under_lock = |operation: &Operation| unsafe {
            apply(operation, space, base, &|step| match (self.shape.domain, &link.state) {
                (Domain::Cpu, Some(state)) => self.with_accumulate_lock(link.rank, state, step),
                _ => self.with_native_accumulate_lock(link, step),
            })
        };
        if self.is_intrinsic(link, operation)? {
            self.apply_intrinsic(link, operation, under_lock)
        } else {
            under_lock(operation)
        }
    }

    #[inline(always)]
    pub(crate) fn with_accumulate_lock<T>(&self, rank: u32, state: &State, step: impl FnOnce() -> T) -> T {
        let _guard = state.try_lock_accumulate().unwrap_or_else(|| self.wait_for_accumulate_lock(rank, state));
        step()
    }

    #[cold]
    #[inline(never)]
    fn wait_for_accumulate_lock<'a>(&self, rank: u32, state: &'a State) -> crate::sync::AccumulateGuard<'a> {
        self.wait_for(Cause::AccumulateLock, Some(rank), || state.try_lock_accumulate_if_free())
    }

    /// Whether the target memory is a device's, or hidden like one. On a dynamic window, this is also the range check.
    #[inline]
    fn is_on_device(&self, link: &Link, operation: &Operation) -> Result<bool> {
        if !self.shape.is_dynamic {
            return Ok(link.on_device);
        }
        let (at, piece) = (operation.target.at, operation.piece());
        if !self.shape.is_threaded && link.state.is_some_and(|state| link.recent_region.holds(&state, at, &piece)) {
            return Ok(false);
        }
        let found = self.wait_for(Cause::RegionLog, Some(link.rank), || {
            let mut replica = link.replica.lock();
            let is_current = match &link.state {
                Some(state) => replica.refresh(state.words(), &*self.platform, link.rank),
                None => replica.refresh(&NativeWords::of_state(link), &*self.platform, link.rank),
            };
            is_current.map(|is| is.then(|| replica.cover(at, &piece, &link.recent_region))).transpose()
        });
        found?.ok_or_else(|| unattached(operation))
    }

    #[inline]
    fn enqueue(&self, link: &Link, operation: &Operation, is_reachable: bool, is_unchecked: bool) {
        let outbox = link.outbox.as_ref().expect("every link that is not mapped has an outbox");
        let is_backlogged = outbox.push(link.destination(is_reachable), operation, is_unchecked, self.agenda());
        self.touch(link);
        if is_backlogged {
            self.wait(Cause::Credit, Some(link.rank), || !outbox.is_backlogged());
        }
    }
}

#[cold]
fn unattached(operation: &Operation) -> crate::Error {
    let span = operation.piece().span();
    let (start, end) =
        (operation.target.at.wrapping_add_signed(span.start), operation.target.at.wrapping_add_signed(span.end));
    error!(Range, "the addresses {start:#x}..{end:#x} are not all attached")
}
