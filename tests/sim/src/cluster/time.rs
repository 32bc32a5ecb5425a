//! Virtual time, in which each rank runs as a coroutine.

use super::scheduler::Event;
use super::state::{Cluster, cluster};
use corosensei::{Coroutine, CoroutineResult, Yielder};
use std::mem::ManuallyDrop;
use std::rc::Rc;

/// A run in which no rank gets any further for this long is stuck.
const DEADLOCK_NS: u64 = 20_000_000_000;

pub fn now() -> u64 {
    cluster().scheduler.now.get()
}

/// Lets the rest of the cluster run for a time. Outside a rank, as on the progress thread, it does nothing.
pub fn pause(nanoseconds: u64) {
    let cluster = cluster();
    if let Some(yielder) = cluster.scheduler.running.take() {
        // SAFETY: `running` is set only while the yielder's coroutine runs.
        unsafe { yielder.as_ref() }.suspend(nanoseconds);
        cluster.scheduler.running.set(Some(yielder));
    }
}

impl Cluster {
    pub(super) fn after(&self, nanoseconds: u64, call: impl FnOnce(&Cluster) + 'static) {
        self.scheduler.schedule(nanoseconds, Event::Call(Box::new(|| call(&cluster()))));
    }

    /// Tells the deadlock check that a program has got further.
    pub fn note_advance(&self) {
        self.scheduler.last_advance.set(self.scheduler.now.get());
    }

    /// Runs `body` on every rank, until the cluster is quiet. Returns how long the slowest rank took.
    pub fn run(&self, body: impl Fn(&Cluster, u32) + 'static) -> u64 {
        self.run_watched(body, |_| ())
    }

    /// Does the same, and calls `after_turn` with each rank that has just run, before anything else runs.
    pub fn run_watched(&self, body: impl Fn(&Cluster, u32) + 'static, mut after_turn: impl FnMut(u32)) -> u64 {
        let (scheduler, ranks, body) = (&self.scheduler, self.machine.ranks(), Rc::new(body));
        let spawn = |rank| {
            let body = body.clone();
            scheduler.schedule(0, Event::Resume(rank));
            Coroutine::with_stack(scheduler.stack(rank, ranks), move |yielder: &Yielder<(), u64>, ()| {
                let cluster = cluster();
                cluster.scheduler.running.set(Some(yielder.into()));
                body(&cluster, rank);
                cluster.scheduler.running.set(None);
            })
        };
        // After a failure, the other ranks are not unwound: their destructors would only hide the cause.
        let mut coroutines = ManuallyDrop::new((0..ranks).map(spawn).collect::<Vec<_>>());
        let (start, mut end) = (now(), now());
        self.note_advance();
        while let Some(event) = scheduler.next_event() {
            let is_alive = scheduler.now.get() - scheduler.last_advance.get() < DEADLOCK_NS;
            assert!(is_alive, "deadlock: {}", self.waits());
            match event {
                Event::Call(call) => call(),
                Event::Resume(rank) => {
                    match coroutines[rank as usize].resume(()) {
                        CoroutineResult::Yield(delay) => scheduler.schedule(delay, Event::Resume(rank)),
                        CoroutineResult::Return(()) => end = scheduler.now.get(),
                    }
                    after_turn(rank);
                }
            }
        }
        for coroutine in ManuallyDrop::into_inner(coroutines) {
            assert!(!coroutine.into_stack().has_overflowed(), "a rank overflowed its stack");
        }
        end - start
    }

    fn waits(&self) -> String {
        self.processes.iter().filter_map(|process| process.wait()).take(8).collect::<Vec<_>>().join("; ")
    }
}
