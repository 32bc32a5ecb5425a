//! The target's end of an *offer*: a batch that its origin applies itself, natively, if no answer comes in time.
//!
//! For each origin, the word `DONE` has the number of its last offer that is applied. Whoever applies an offer tests and
//! writes that word under the accumulate lock, so exactly one of the two does.

use super::execute::{Outcome, apply_records};
use crate::format::{Fault, Records};
use crate::memory::AtomicU64;
use crate::regions::Exposure;
use crate::sync::word::peer::{DONE, DONE_SHIFT, RESULT_WORDS, RESULTS, WORDS};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use zerocopy::IntoBytes;

pub(super) enum Verdict {
    /// With this fault code.
    Applied(u32),
    /// It was taken back, or is empty.
    Stale,
    /// The accumulate lock is taken.
    Blocked,
}

/// `origin` has the words that the target keeps for the offer's origin.
pub(super) fn serve(
    window: &Exposure,
    origin: &[AtomicU64; WORDS],
    number: u64,
    records: Records,
    results: &mut [u8],
) -> Verdict {
    let is_stale = || number <= origin[DONE].load(Acquire) >> DONE_SHIFT;
    // What is stale stays so, which needs no lock.
    if is_stale() {
        return Verdict::Stale;
    }
    let Some(_guard) = window.state.try_lock_accumulate_briefly() else { return Verdict::Blocked };
    if is_stale() {
        return Verdict::Stale;
    }
    let mut outcome = Outcome::default();
    apply_records(window, true, records, results, &mut outcome);
    let code = outcome.fault.map_or(Fault::NONE, |fault| fault.code);
    // The answer may not leave until this rank's next MPI call, so the origin must be able to get it.
    let mut kept = [0u64; RESULT_WORDS];
    kept.as_mut_bytes().iter_mut().zip(results).for_each(|(kept, result)| *kept = *result);
    origin[RESULTS..].iter().zip(kept).for_each(|(word, value)| word.store(value, Relaxed));
    origin[DONE].store(number << DONE_SHIFT | u64::from(code), Release);
    Verdict::Applied(code)
}
