//! Which takers of a part's accumulate lock run side by side, and which give way.
#![allow(unsafe_code)]

use osc_proto::Tuning;
use osc_proto::memory::{Area, Backing};
use osc_proto::sync::{Exclusion, State};
use std::sync::Arc;

const STRIPE: u64 = 256;
const SIZE: u64 = 16 * STRIPE;

fn striped() -> State {
    let exclusion = Exclusion::striped(SIZE, State::words_for(2));
    let words = vec![0u64; exclusion.stripe_words().end].leak();
    // SAFETY: the words are never freed.
    let area = unsafe { Area::new(words.as_mut_ptr().cast(), 8 * words.len(), Backing::Private, Some(Arc::new(()))) };
    State::new(area.words()).with_exclusion(exclusion)
}

#[test]
fn all_stripes_are_held_at_once() {
    let state = striped();
    let guards: Vec<_> = (0..SIZE).step_by(STRIPE as usize).map(|at| state.try_lock_stripe(at, 8)).collect();
    assert!(guards.iter().all(Option::is_some));
    assert!(state.try_lock_span(SIZE - 1..SIZE).is_none());
}

#[test]
fn a_straddling_element_takes_both_stripes() {
    let state = striped();
    assert!(state.try_lock_stripe(STRIPE - 4, 8).is_none());
    let guard = state.try_lock_span(STRIPE - 4..STRIPE + 4);
    assert_eq!([0, 1, 2].map(|stripe| state.try_lock_stripe(stripe * STRIPE, 8).is_some()), [false, false, true]);
    drop(guard);
    let _second = state.try_lock_stripe(STRIPE, 8);
    assert!(state.try_lock_span(STRIPE - 4..STRIPE + 4).is_none());
    assert!(state.try_lock_stripe(0, 8).is_some());
}

#[test]
fn the_stripes_stay_shut_until_a_taker_of_the_whole_has_had_its_turn() {
    let state = striped();
    let holder = state.try_lock_stripe(0, 8);
    assert!(state.try_lock_accumulate().is_none());
    assert!(state.try_lock_span(STRIPE..STRIPE + 8).is_none());
    drop(holder);
    let opens =
        |holds| (0..holds).all(|_| state.try_lock_span(0..8).is_some()) && state.try_lock_stripe(0, 8).is_some();
    assert!(!opens(100 * Tuning::HOLDS_UNTIL_STRIPES_OPEN));
    assert!(state.try_lock_accumulate().is_some());
    assert!(opens(Tuning::HOLDS_UNTIL_STRIPES_OPEN));
}
