//! One window shared by real threads, whose handlers collide, so that batches and replies come late.
#![allow(unsafe_code)]

mod pair;

use osc_data::{Element, Op, Reduction};
use osc_proto::Action;
use pair::{MARGIN_BYTES, Pair, Setup};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

const THREADS: usize = 4;
const ROUNDS: usize = 5000;

fn pairs() -> impl Iterator<Item = Pair> {
    [(false, false), (false, true), (true, false)]
        .into_iter()
        .map(|(uses_ring, is_reentrant)| Pair::new(Setup { uses_ring, is_reentrant, ..Setup::default() }))
}

fn word(pair: &Pair, rank: usize, index: usize) -> &AtomicU64 {
    let word: *const AtomicU64 = &pair.ends[rank].memory.words()[MARGIN_BYTES / 8 + index];
    // SAFETY: the pair owns the memory.
    unsafe { &*word }
}

/// Adds one to the first word of rank 1, from the origin's word `index`, which a fetch then overwrites.
fn increment(pair: &Pair, action: fn(Reduction) -> Action, index: usize) {
    word(pair, 0, index).store(1, SeqCst);
    let action = action(Reduction::new(Op::Sum, Element::U64).unwrap());
    pair.windows[0].issue(1, 0, &mut pair.ends[0].operation(action, 8 * index, 8)).unwrap();
}

/// Runs `work` on each thread, inside one epoch of rank 0 whose lock on rank 1 is left to the threads.
fn in_epoch<T: Send>(pair: &Pair, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    pair.windows[0].passive().lock_all(false).unwrap();
    let outcomes = thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..THREADS).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    pair.windows[0].passive().unlock_all().unwrap();
    outcomes
}

#[test]
fn a_flush_covers_the_operations_of_all_threads() {
    for pair in pairs() {
        let issued = AtomicU64::new(0);
        in_epoch(&pair, |index| {
            for round in 0..ROUNDS {
                increment(&pair, Action::Accumulate, index);
                let covered = issued.fetch_add(1, SeqCst) + 1;
                match (round + index) % 4 {
                    0 => pair.windows[0].flushes().one(1, true).unwrap(),
                    1 => pair.windows[0].flushes().all(true).unwrap(),
                    _ => {
                        pair.windows[0].flushes().one(1, false).unwrap();
                        continue;
                    }
                }
                assert!(word(&pair, 1, 0).load(SeqCst) >= covered);
            }
        });
        assert_eq!(word(&pair, 1, 0).load(SeqCst), (THREADS * ROUNDS) as u64);
    }
}

#[test]
fn every_fetch_gets_its_own_result() {
    for pair in pairs() {
        let window = &pair.windows[0];
        let fetch = |index, round: usize| {
            increment(&pair, Action::Fetch, index);
            if round.is_multiple_of(2) {
                window.flushes().all(false).unwrap();
            } else if let Some(mut request) = window.flushes().request(1).unwrap() {
                while !window.flushes().is_complete(&mut request).unwrap() {
                    window.flushes().sync();
                    thread::yield_now();
                }
            }
            word(&pair, 0, index).load(SeqCst)
        };
        let by_thread = in_epoch(&pair, |index| (0..ROUNDS / 5).map(|round| fetch(index, round)).collect::<Vec<_>>());
        assert!(by_thread.iter().all(|values| values.is_sorted()));
        let mut values = by_thread.concat();
        values.sort_unstable();
        assert!(values.into_iter().eq(0..(THREADS * ROUNDS / 5) as u64));
    }
}

#[test]
fn an_unlock_completes_what_finished_threads_have_left() {
    for pair in pairs() {
        for epoch in 1..=100 {
            in_epoch(&pair, |index| increment(&pair, Action::Accumulate, index));
            assert_eq!(word(&pair, 1, 0).load(SeqCst), (THREADS * epoch) as u64);
        }
    }
}
