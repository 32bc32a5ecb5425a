//! The accumulate lock, as an origin takes it through the target's adapter. `sync::accumulate` is the CPUs' side.
//!
//! ```text
//! trip 1   swap REMOTE from 0 to 1, get HOST      until the swap wins
//! trip 2   get the data, get HOST                 until HOST is even, and as it was before
//! trip 3   put the data
//!          send the release of REMOTE, and do not wait for it
//! ```
//!
//! A CPU that comes after trip 1 sees `REMOTE`, and writes nothing. One that came earlier shows in `HOST`, or in
//! a stripe lock. Where a part has those, they are read with `HOST` and must be even and unchanged too.

use super::image::Image;
use super::target::NativeTarget;
use crate::memory::{Atomic, Trip};
use crate::route::origin::Origin;
use crate::step::{Cause, Wait};
use crate::sync::word::{GROUP, HOST, REMOTE};
use crate::{Result, Tuning};

/// The origin leaves the lock free for a while when a CPU waits for it. Remote origins that take it one after another
/// would otherwise starve that CPU.
#[derive(Default)]
pub(in crate::route) struct CpuBackoff {
    /// `HOST_WAITS`, as last read.
    waits: Option<u64>,
    doublings: u32,
    not_before: u64,
}

impl CpuBackoff {
    /// An attempt or a hold has ended, whose last read of `HOST_WAITS` gave `waits`.
    fn note(&mut self, origin: &Origin, target: &NativeTarget, waits: u64) {
        if self.waits.replace(waits).is_none_or(|before| before == waits) {
            (self.doublings, self.not_before) = (0, 0);
            return;
        }
        self.not_before = origin.wire().now() + (target.access.contact.trip_ns().unwrap_or(0) << self.doublings);
        self.doublings = Tuning::CPU_BACKOFF_DOUBLINGS.min(self.doublings + 1);
    }
}

/// The CPUs' side of the lock, as last read.
struct CpuSide {
    /// `HOST` and `HOST_WAITS`.
    words: [u64; 2],
    stripes: Vec<u64>,
}

impl CpuSide {
    fn of(target: &NativeTarget) -> Self {
        Self { words: [0; 2], stripes: vec![0; target.stripe_words.len()] }
    }

    fn get<'a>(&'a mut self, target: &NativeTarget, trip: &mut Trip<'a, NativeTarget>) -> Result<()> {
        if !self.stripes.is_empty() {
            trip.get_words(target.stripe_words.start, &mut self.stripes)?;
        }
        trip.get_words(HOST, &mut self.words)
    }

    fn locks(&self) -> impl Iterator<Item = u64> {
        self.stripes.iter().step_by(GROUP).copied().chain([self.words[0]])
    }

    fn is_free(&self) -> bool {
        self.locks().all(|lock| lock.is_multiple_of(2))
    }

    /// No lock falls below an even value that it has had. So if they were all free, an equal sum means that none has moved.
    fn sum(&self) -> u64 {
        self.locks().fold(0, u64::wrapping_add)
    }

    fn waits(&self) -> u64 {
        self.words[1]
    }
}

/// This origin holds the adapters' side of the lock, and must release it.
#[must_use]
pub(in crate::route) struct Hold<'a> {
    origin: &'a Origin,
    target: &'a NativeTarget,
    backoff: &'a mut CpuBackoff,
    seen: CpuSide,
    /// No CPU holds the other side any more.
    is_alone: bool,
}

impl<'a> Hold<'a> {
    pub async fn take(origin: &'a Origin, target: &'a NativeTarget, backoff: &'a mut CpuBackoff) -> Result<Self> {
        Ok(Self::take_unless(origin, target, backoff, || false).await?.expect("the lock was needed"))
    }

    /// Gives None if `is_needless` turns true before the lock is taken.
    pub(super) async fn take_unless(
        origin: &'a Origin,
        target: &'a NativeTarget,
        backoff: &'a mut CpuBackoff,
        is_needless: impl Fn() -> bool,
    ) -> Result<Option<Self>> {
        let mut wait = Wait::new(Cause::AccumulateLock, target.rank);
        while !is_needless() {
            let start = origin.wire().now();
            if start >= backoff.not_before {
                let (mut seen, mut holder) = (CpuSide::of(target), 1);
                let attempt = target.trip(|trip| {
                    trip.atomic_on_word(REMOTE, Atomic::SwapIfEqual(0), 1, &mut holder)?;
                    seen.get(target, trip)
                });
                attempt.await?;
                target.access.contact.note_trip(origin.wire().now() - start);
                if holder == 0 {
                    wait.end().await;
                    backoff.waits = Some(seen.waits());
                    target.land_words().await?;
                    return Ok(Some(Self { origin, target, backoff, seen, is_alone: false }));
                }
                backoff.note(origin, target, seen.waits());
            }
            wait.pause().await;
        }
        wait.end().await;
        Ok(None)
    }

    /// Gets the image, and the state words from `first` on, as they are once no CPU holds the lock.
    pub(super) async fn get(
        &mut self,
        mut image: Option<&mut Image<'_>>,
        first: usize,
        words: &mut [u64],
    ) -> Result<()> {
        if self.is_alone && words.is_empty() && !image.as_ref().is_some_and(|image| image.is_needed()) {
            return Ok(());
        }
        let mut wait = Wait::new(Cause::AccumulateLock, self.target.rank);
        loop {
            let before = self.seen.sum();
            let may_be_alone = self.is_alone || self.seen.is_free();
            let attempt = self.target.trip(|trip| {
                self.seen.get(self.target, trip)?;
                if may_be_alone && !words.is_empty() {
                    trip.get_words(first, words)?;
                }
                image.as_mut().filter(|_| may_be_alone).map_or(Ok(()), |image| image.get(trip))
            });
            attempt.await?;
            self.is_alone |= may_be_alone && self.seen.sum() == before;
            if self.is_alone {
                wait.end().await;
                return Ok(());
            }
            wait.pause().await;
        }
    }

    /// The caller has completed its puts.
    pub async fn release(self) -> Result<()> {
        let landed = self.target.land_puts().await;
        let released = self.target.access.state.post_add(REMOTE, u64::MAX).await;
        self.backoff.note(self.origin, self.target, self.seen.waits());
        landed.and(released)
    }
}
