//! Model-checks the locks: `RUSTFLAGS="--cfg loom" cargo test -p osc-proto --release --test loom`.
//!
//! The product's `sync` module is compiled in as it is, with its memory orderings, over words that loom provides.
#![allow(unsafe_code)]
#![cfg(loom)]

#[allow(dead_code, unused_imports)]
#[path = "../src/sync/mod.rs"]
mod sync;

mod memory {
    use loom::sync::atomic::{self, Ordering};

    /// Loom orders sequentially consistent fences, but treats such accesses as acquire and release.
    #[derive(Default)]
    pub struct AtomicU64(atomic::AtomicU64);

    impl AtomicU64 {
        /// A sequentially consistent load cannot pass the access of that kind before it. The fence tells loom so.
        pub fn load(&self, order: Ordering) -> u64 {
            if order == Ordering::SeqCst {
                atomic::fence(order);
            }
            self.0.load(order)
        }
    }

    impl std::ops::Deref for AtomicU64 {
        type Target = atomic::AtomicU64;

        fn deref(&self) -> &atomic::AtomicU64 {
            &self.0
        }
    }

    #[derive(Clone)]
    pub struct SharedWords<const LEAST: usize = 0>(pub &'static [AtomicU64]);

    impl<const LEAST: usize> SharedWords<LEAST> {
        pub fn at_least<const MORE: usize>(self) -> SharedWords<MORE> {
            SharedWords(self.0)
        }

        pub fn from(&self, first: usize) -> SharedWords {
            SharedWords(&self.0[first..])
        }

        pub fn head(&self) -> &[AtomicU64; LEAST] {
            self.0.first_chunk().expect("there are at least that many words")
        }
    }

    impl<const LEAST: usize> std::ops::Deref for SharedWords<LEAST> {
        type Target = [AtomicU64];

        fn deref(&self) -> &[AtomicU64] {
            self.0
        }
    }
}

use loom::cell::UnsafeCell;
use loom::thread;
use memory::AtomicU64;
use osc_proto::Tuning;
use std::cell::Cell;
use std::rc::Rc;
use sync::LockKind::{self, Exclusive, Shared};
use sync::{Exclusion, LockRequest, Signal, State, Words, word};

/// The clock's step for a request that runs out of patience at once.
const IMPATIENT: u64 = 10_000_000_000;
const PATIENT: u64 = 0;

/// A state region, and the window memory that it guards. Loom reports any access that the lock does not order.
#[derive(Clone)]
struct Target {
    state: State,
    memory: Rc<UnsafeCell<usize>>,
}

impl Target {
    fn read(&self) -> usize {
        // SAFETY: loom runs one thread at a time, and panics on a race.
        self.memory.with(|value| unsafe { *value })
    }

    fn increment(&self) {
        // SAFETY: as in `read`.
        self.memory.with_mut(|value| unsafe { *value += 1 });
    }

    fn use_and_release(&self, kind: LockKind) {
        match kind {
            Shared => drop(self.read()),
            Exclusive => self.increment(),
        }
        let Ok(()) = kind.release(&self.state);
    }
}

fn model(preemptions: Option<usize>, test: impl Fn(&Target) + Send + Sync + 'static) {
    model_with_words(State::words_for(2), preemptions, test);
}

fn model_with_words(count: usize, preemptions: Option<usize>, test: impl Fn(&Target) + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = preemptions;
    builder.check(move || {
        let words = Box::into_raw((0..count).map(|_| AtomicU64::default()).collect::<Box<[_]>>());
        // SAFETY: every test joins its threads, so nothing uses the words when they are freed.
        unsafe {
            test(&Target { state: State::new(memory::SharedWords(&*words)), memory: Rc::new(UnsafeCell::new(0)) });
            drop(Box::from_raw(words));
        }
    });
}

struct Epoch {
    kind: LockKind,
    request: LockRequest,
    clock: Cell<u64>,
}

impl Epoch {
    fn new(kind: LockKind) -> Self {
        Self { kind, request: LockRequest::new(kind), clock: Cell::new(0) }
    }

    /// Polls once; if that grants the lock, uses and releases it.
    fn is_over(&mut self, target: &Target, clock_step: u64) -> bool {
        let now = || self.clock.replace(self.clock.get() + clock_step);
        let Ok(true) = self.request.poll(&target.state, now) else { return false };
        target.use_and_release(self.kind);
        true
    }
}

/// Each thread polls a few times. Loom cannot exhaust a spin, so what is then still waiting finishes by turns.
fn contend(kinds: &'static [LockKind], clock_step: u64, polls: usize, preemptions: Option<usize>) {
    model(preemptions, move |target| {
        let spawn = |&kind| {
            let (target, mut epoch) = (target.clone(), Epoch::new(kind));
            thread::spawn(move || (!(0..polls).any(|_| epoch.is_over(&target, clock_step))).then_some(epoch))
        };
        let threads: Vec<_> = kinds.iter().map(spawn).collect();
        let mut waiting: Vec<_> = threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect();
        for _ in 0..4 * kinds.len() {
            waiting.retain_mut(|epoch| !epoch.is_over(target, IMPATIENT));
        }
        assert!(waiting.is_empty(), "a request is never granted");
        assert_eq!(target.read(), kinds.iter().filter(|&&kind| kind == Exclusive).count());
        let word = |index| target.state.load(index).unwrap();
        assert_eq!((word(word::LOCK), word(word::NEXT_TICKET)), (0, word(word::SERVED_TICKET)));
    });
}

#[test]
fn two_requests_in_every_interleaving() {
    for kinds in [&[Shared, Shared], &[Shared, Exclusive], &[Exclusive, Exclusive]] {
        contend(kinds, PATIENT, 3, None);
        contend(kinds, IMPATIENT, 5, None);
    }
}

#[test]
fn two_readers_and_a_writer() {
    contend(&[Shared, Exclusive, Shared], PATIENT, 2, Some(4));
    contend(&[Shared, Exclusive, Shared], IMPATIENT, 4, Some(4));
}

#[test]
fn two_writers_and_a_reader() {
    contend(&[Exclusive, Shared, Exclusive], IMPATIENT, 4, Some(4));
}

#[test]
fn three_writers() {
    contend(&[Exclusive; 3], IMPATIENT, 4, Some(4));
}

#[test]
fn the_short_path_excludes_like_a_request() {
    for (short, other) in [(Shared, Exclusive), (Exclusive, Shared), (Exclusive, Exclusive)] {
        model(None, move |target| {
            let (rival, mut epoch) = (target.clone(), Epoch::new(other));
            let rival = thread::spawn(move || (!(0..4).any(|_| epoch.is_over(&rival, IMPATIENT))).then_some(epoch));
            if short.try_take(&target.state).unwrap() {
                target.use_and_release(short);
            }
            assert!(rival.join().unwrap().is_none_or(|mut epoch| (0..4).any(|_| epoch.is_over(target, IMPATIENT))));
            assert_eq!(target.state.load(word::LOCK), Ok(0));
        });
    }
}

#[test]
fn the_accumulate_lock_orders_its_holders() {
    model(Some(4), |target| {
        let spawn = |_| {
            let target = target.clone();
            thread::spawn(move || {
                let guard = target.state.try_lock_accumulate();
                guard.map(|_held| target.increment()).is_some()
            })
        };
        let threads: Vec<_> = (0..3).map(spawn).collect();
        let holders = threads.into_iter().map(|thread| usize::from(thread.join().unwrap())).sum();
        assert!(target.read() == holders && holders != 0 && target.state.try_lock_accumulate().is_some());
    });
}

/// Every taker covers byte 256. With one hold left in `SHUT`, the stripes open during the race.
#[test]
fn stripes_and_the_whole_part_exclude_each_other() {
    type Take = fn(&State) -> Option<sync::SpanGuard<'_>>;
    let takers: [Take; 2] =
        [|state| state.try_lock_stripe(256, 8).map(Into::into), |state| state.try_lock_span(256..264)];
    for (take, holds_left) in takers.into_iter().zip([0, 1]) {
        let stripes = Exclusion::striped(4096, State::words_for(2));
        model_with_words(stripes.stripe_words().end, Some(2), move |target| {
            let target = Target { state: target.state.clone().with_exclusion(stripes), ..target.clone() };
            let Ok(()) = target.state.store(word::SHUT, holds_left);
            let rival = target.clone();
            let rival = thread::spawn(move || take(&rival.state).map(|_held| rival.increment()).is_some());
            let has_held = target.state.try_lock_accumulate().map(|_held| target.increment()).is_some();
            let holders = usize::from(has_held) + usize::from(rival.join().unwrap());
            assert!(target.read() == holders && target.state.try_lock_accumulate().is_some());
        });
    }
}

/// The adapter's side as `route::remote_lock` has it, with a fence for each flush. It reads only once it knows that it
/// is alone, since loom would report the read that the real one repeats.
#[test]
fn a_cpu_and_an_adapter_never_both_hold_the_accumulate_lock() {
    use std::sync::atomic::Ordering::SeqCst;
    model(None, |target| {
        let cpu = target.clone();
        let cpu = thread::spawn(move || cpu.state.try_lock_accumulate().map(|_held| cpu.increment()).is_some());
        let Ok(before) = target.state.load(word::HOST);
        assert_eq!(target.state.replace_if(word::REMOTE, 0, 1), Ok(true));
        loom::sync::atomic::fence(SeqCst);
        let is_alone = before % 2 == 0 && target.state.load(word::HOST) == Ok(before);
        is_alone.then(|| target.increment());
        let Ok(()) = target.state.post_add(word::REMOTE, u64::MAX);
        let holders = usize::from(is_alone) + usize::from(cpu.join().unwrap());
        assert_eq!(target.read(), holders);
    });
}

#[test]
fn a_signal_publishes_the_stores_before_it() {
    model(None, |target| {
        let origin = target.clone();
        let origin = thread::spawn(move || {
            origin.increment();
            origin.state.raise(Signal::Complete, 0)
        });
        if target.state.count(Signal::Complete, 0) == 1 {
            assert_eq!(target.read(), 1);
        }
        assert!(origin.join().unwrap());
    });
}
