//! The locks of a neighbour, which the origin takes itself, and the operations that it applies under them.

use super::interface::LockWords;
use super::native::{CpuBackoff, Hold, NativeTarget};
use super::origin::Origin;
use crate::memory::{Checked, Piece};
use crate::step::{Cause, Step, until};
use crate::sync::{SpanGuard, State};
use crate::{Operation, Result};
use osc_data::Runs;
use std::sync::Arc;
use std::sync::atomic::{Ordering::SeqCst, fence};

/// Who changes the target's lock words for this origin. The window's atomic domain decides that.
pub(super) enum Atomics {
    Cpu {
        rank: u32,
        state: State,
    },
    Nic(Arc<NativeTarget>),
    /// The adapter changes the window lock, and this CPU its own side of the accumulate lock.
    Mixed(Arc<NativeTarget>, State),
}

/// Takes what covers the target of `operation`, whose range is checked.
#[inline]
fn try_lock<'a>(state: &'a State, operation: &Operation) -> Option<SpanGuard<'a>> {
    let (at, span) = (operation.target.at, operation.piece().span());
    state.try_lock_span(at.wrapping_add_signed(span.start)..at.wrapping_add_signed(span.end))
}

impl Atomics {
    pub fn rank(&self) -> u32 {
        match self {
            Self::Cpu { rank, .. } => *rank,
            Self::Nic(target) | Self::Mixed(target, _) => target.rank,
        }
    }

    #[inline]
    pub fn lock_words(&self) -> LockWords<'_> {
        match self {
            Self::Cpu { state, .. } => LockWords::Cpu(state),
            Self::Nic(target) | Self::Mixed(target, _) => LockWords::Adapter(&target.access.state),
        }
    }

    #[inline]
    pub fn adapter(&self) -> Option<&NativeTarget> {
        match self {
            Self::Cpu { .. } => None,
            Self::Nic(target) | Self::Mixed(target, _) => Some(target),
        }
    }

    /// The state region, if this CPU takes the accumulate lock there.
    #[inline]
    pub fn cpu_side(&self) -> Option<&State> {
        match self {
            Self::Cpu { state, .. } | Self::Mixed(_, state) => Some(state),
            Self::Nic(_) => None,
        }
    }

    /// Says whether this CPU may apply any operation to mapped memory by itself.
    pub fn needs_no_adapter(&self) -> bool {
        self.cpu_side().is_some() && !self.adapter().is_some_and(|target| target.uses_intrinsics)
    }

    pub fn close(&self) -> Step<'_> {
        self.adapter().map_or(Step::done(()), |target| Step::later(target.finish_releases()))
    }

    /// Applies an operation with this CPU for as long as the accumulate lock is free. It returns how far it has got.
    #[inline]
    pub fn try_apply<'a>(
        &self,
        origin: &Origin,
        target: &Checked<'a, Piece<'a>>,
        operation: &Operation,
    ) -> Result<usize> {
        let lock = &mut || try_lock(self.cpu_side()?, operation);
        target.apply(operation, operation.range.start, origin.granularity(), lock)
    }

    /// Applies an operation from its packed byte `from` on, and pauses whenever the accumulate lock is taken.
    pub async fn apply<'a>(
        &self,
        origin: &Origin,
        target: &Checked<'a, Piece<'a>>,
        operation: &Operation,
        mut from: usize,
    ) -> Result<()> {
        let mut backoff = CpuBackoff::default();
        while from < operation.range.end {
            from = match self {
                _ if !operation.action.is_atomic() => target.apply(operation, from, 0, &mut || Some(()))?,
                Self::Cpu { state, .. } | Self::Mixed(_, state) => {
                    let free = until(Cause::AccumulateLock, self.rank(), || try_lock(state, operation));
                    let mut held = Some(free.await);
                    let lock = &mut || held.take().or_else(|| try_lock(state, operation));
                    target.apply(operation, from, origin.granularity(), lock)?
                }
                // In the nic domain no CPU takes its side of the lock, so the adapter's side is enough.
                Self::Nic(native) => {
                    let hold = Hold::take(origin, native, &mut backoff).await?;
                    let mut one_turn = Some(());
                    let reached = target.apply(operation, from, origin.granularity(), &mut || one_turn.take());
                    // The adapter must not release the lock before this CPU's stores are visible.
                    fence(SeqCst);
                    hold.release().await.and(reached)?
                }
            };
        }
        Ok(())
    }
}
