//! The accumulate lock, as a CPU of the target's host takes it.
//!
//! An adapter's atomics do not exclude a CPU's, so the lock has a word for each: `HOST` and `REMOTE`. Each side sets its
//! own and then reads the other. If both do so at once, the CPU steps back. `route::native::remote_lock` is the adapter's side.
//!
//! A part may also have stripe locks, which count up as `HOST` does. Their takers step back from `REMOTE` too, and from
//! `SHUT`. A taker of the whole part sets `SHUT` and then reads the stripes. `SHUT` stays set for a while even if it finds
//! one taken, so the stripes drain and it is not starved. Meanwhile all CPUs take `HOST`.

use super::State;
use super::word::{GROUP, HOST, HOST_WAITS, REMOTE, SHUT};
use crate::Tuning;
use crate::memory::AtomicU64;
use std::ops::Range;
use std::sync::atomic::Ordering::*;

/// This bit of `SHUT` says that no stripe is held any more. The others count the holds that are left until they open.
const DRAINED: u64 = 1 << 63;

/// Holds the accumulate lock, or one stripe, until it is dropped.
pub struct AccumulateGuard<'a> {
    host: &'a AtomicU64,
    /// The even value before it was taken.
    before: u64,
}

/// Holds what covers some bytes of a part: one stripe, two, or the whole.
pub struct SpanGuard<'a> {
    _first: AccumulateGuard<'a>,
    _second: Option<AccumulateGuard<'a>>,
}

impl Drop for AccumulateGuard<'_> {
    /// The new value tells an adapter that was reading meanwhile that memory may have changed.
    #[inline(always)]
    fn drop(&mut self) {
        debug_assert_eq!(self.host.load(Relaxed), self.before + 1, "only the holder changes the accumulate lock");
        self.host.store(self.before + 2, Release);
    }
}

impl<'a> AccumulateGuard<'a> {
    /// Makes `host` odd, and undoes that if `has_rival` then finds the other side taken.
    #[inline(always)]
    fn take(host: &'a AtomicU64, has_rival: impl FnOnce() -> bool) -> Option<Self> {
        let before = host.load(Relaxed) & !1;
        host.compare_exchange(before, before + 1, SeqCst, Relaxed).ok()?;
        if has_rival() {
            host.store(before, Release);
            return None;
        }
        Some(Self { host, before })
    }

    /// Leaves the lock held, for [`State::inherit_accumulate_lock`].
    pub(crate) fn pass_on(self) {
        std::mem::forget(self);
    }
}

impl<'a> From<AccumulateGuard<'a>> for SpanGuard<'a> {
    #[inline(always)]
    fn from(guard: AccumulateGuard<'a>) -> Self {
        Self { _first: guard, _second: None }
    }
}

#[inline(always)]
fn looks_free(host: &AtomicU64) -> bool {
    host.load(Relaxed) & 1 == 0
}

/// Tries for about as long as a small operation holds a lock.
#[inline(always)]
fn briefly<T>(attempt: impl Fn() -> Option<T>) -> Option<T> {
    (0..Tuning::ACCUMULATE_LOCK_TRIES).find_map(|_| {
        attempt().or_else(|| {
            std::hint::spin_loop();
            None
        })
    })
}

/// The lock of the whole part.
impl State {
    /// Takes over the accumulate lock from a holder that has passed it on to the caller.
    #[cold]
    pub(crate) fn inherit_accumulate_lock(&self) -> AccumulateGuard<'_> {
        let host = self.word(HOST);
        AccumulateGuard { host, before: host.load(Relaxed) & !1 }
    }

    /// Takes the accumulate lock, if it is free. It reads first, so that it disturbs no holder.
    #[inline]
    pub fn try_lock_accumulate(&self) -> Option<AccumulateGuard<'_>> {
        let guard = self.try_lock_host()?;
        (!self.exclusion().has_stripes() || self.shut_stripes()).then_some(guard)
    }

    /// Tries several times, so that a handler rarely has to park.
    #[inline]
    pub(crate) fn try_lock_accumulate_briefly(&self) -> Option<AccumulateGuard<'_>> {
        briefly(|| self.try_lock_accumulate())
    }

    #[inline(always)]
    fn try_lock_host(&self) -> Option<AccumulateGuard<'_>> {
        if self.waits_for_adapter() || !looks_free(self.word(HOST)) {
            return None;
        }
        AccumulateGuard::take(self.word(HOST), || self.is_held_by_adapter())
    }

    #[inline(always)]
    fn is_held_by_adapter(&self) -> bool {
        self.word(REMOTE).load(SeqCst) != 0
    }

    /// If an adapter holds the lock, this asks adapters to leave the caller a turn.
    #[inline(always)]
    fn waits_for_adapter(&self) -> bool {
        let is_taken = self.word(REMOTE).load(Relaxed) != 0;
        if is_taken {
            let waits = self.word(HOST_WAITS);
            waits.store(waits.load(Relaxed).wrapping_add(1), Relaxed);
        }
        is_taken
    }

    /// Keeps new takers out of the stripes, and says whether the earlier ones have left. The caller holds `HOST`.
    #[inline(never)]
    fn shut_stripes(&self) -> bool {
        let shut = self.word(SHUT);
        if shut.load(Relaxed) & DRAINED == 0 {
            // A handler that fails now comes back much later, and must then find the stripes still shut.
            shut.store(Tuning::HOLDS_WHILE_WHOLE_IS_AWAITED, SeqCst);
            if !self.are_stripes_free() {
                return false;
            }
        }
        shut.store(DRAINED | Tuning::HOLDS_UNTIL_STRIPES_OPEN, Relaxed);
        true
    }

    fn are_stripes_free(&self) -> bool {
        self.words()[self.exclusion().stripe_words()].iter().step_by(GROUP).all(|stripe| stripe.load(SeqCst) & 1 == 0)
    }
}

/// The locks of some bytes, which lie within the part.
impl State {
    /// Takes the one stripe that covers `bytes` at `offset`, if there is one, and it is open and free.
    #[inline(always)]
    pub fn try_lock_stripe(&self, offset: u64, bytes: usize) -> Option<AccumulateGuard<'_>> {
        let exclusion = self.exclusion();
        if !exclusion.are_in_one_stripe(offset, offset + bytes as u64 - 1) {
            return None;
        }
        self.take_stripe(self.words().get(exclusion.stripe_at(offset))?)
    }

    /// Takes what covers the bytes at these offsets, if it is free. It reads first, so that it disturbs no holder.
    #[inline]
    pub fn try_lock_span(&self, span: Range<u64>) -> Option<SpanGuard<'_>> {
        let exclusion = self.exclusion();
        if !exclusion.has_stripes() {
            return self.try_lock_host().map(SpanGuard::from);
        }
        self.try_lock_stripes(exclusion.stripe_at(span.start), exclusion.stripe_at(span.end - 1))
    }

    /// `first` and `last` are the words of the stripes at both ends of a span.
    fn try_lock_stripes(&self, first: usize, last: usize) -> Option<SpanGuard<'_>> {
        if last > first + GROUP {
            return self.try_lock_accumulate().map(SpanGuard::from);
        }
        if self.word(SHUT).load(Relaxed) != 0
            && let Some(whole) = self.try_lock_while_shut()?
        {
            return Some(whole.into());
        }
        if self.waits_for_adapter() {
            return None;
        }
        let take = |stripe| {
            Some(&self.words()[stripe]).filter(|word| looks_free(word)).and_then(|word| self.take_stripe(word))
        };
        let guard = take(first)?;
        // The first stripe is kept meanwhile, since two busy ones are seldom free at the same moment.
        let second = if last == first { None } else { Some(briefly(|| take(last))?) };
        Some(SpanGuard { _first: guard, _second: second })
    }

    #[inline(always)]
    fn take_stripe<'a>(&'a self, stripe: &'a AtomicU64) -> Option<AccumulateGuard<'a>> {
        AccumulateGuard::take(stripe, || self.word(SHUT).load(SeqCst) != 0 || self.is_held_by_adapter())
    }

    /// Takes the whole part in place of a stripe. It gives None if that is taken, and no guard if the stripes are open.
    fn try_lock_while_shut(&self) -> Option<Option<AccumulateGuard<'_>>> {
        let guard = self.try_lock_host()?;
        let shut = self.word(SHUT);
        let seen = shut.load(Relaxed);
        if seen & !DRAINED <= 1 {
            shut.store(0, Release);
            return Some(None);
        }
        if seen & DRAINED == 0 && !self.are_stripes_free() {
            return None;
        }
        shut.store(DRAINED | (seen - 1), Relaxed);
        Some(Some(guard))
    }
}
