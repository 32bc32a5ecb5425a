//! Virtual time: a queue of events, and a coroutine for each rank.

use super::{Cluster, cluster};
use crate::memory::Memory;
use corosensei::stack::{Stack, StackPointer};
use corosensei::{Coroutine, CoroutineResult, Yielder};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::rc::Rc;

/// A run in which no rank gets any further for this long is stuck.
const DEADLOCK_NS: u64 = 20_000_000_000;
/// The stacks are slices of one allocation, since the kernel allows too few mappings for a guard page each.
const ALL_STACKS_BYTES: usize = 4 << 30;
const LARGEST_STACK_BYTES: usize = 512 << 10;
const CANARY_BYTES: usize = 256;

enum Event {
    Resume(u32),
    Call(Box<dyn FnOnce(&Cluster)>),
}

pub(super) struct Scheduler {
    now: Cell<u64>,
    last_advance: Cell<u64>,
    /// By time, then by age.
    events: RefCell<BTreeMap<(u64, u64), Event>>,
    scheduled: Cell<u64>,
    running: Cell<Option<NonNull<Yielder<(), u64>>>>,
    stacks: Rc<Memory>,
}

thread_local!(static SPARE_STACKS: RefCell<Option<Rc<Memory>>> = const { RefCell::new(None) });

struct StackSlice {
    stacks: Rc<Memory>,
    first: usize,
    bytes: usize,
}

impl StackSlice {
    fn pointer(&self, at: usize) -> StackPointer {
        StackPointer::new((self.stacks.address() as usize + at) & !15).expect("memory is not at address zero")
    }

    fn has_overflowed(&self) -> bool {
        self.stacks.read(self.first..self.first + CANARY_BYTES) != [0; CANARY_BYTES]
    }
}

// SAFETY: the slice is aligned, alive and this coroutine's alone. It has a canary in place of a guard page.
unsafe impl Stack for StackSlice {
    fn base(&self) -> StackPointer {
        self.pointer(self.first + self.bytes)
    }

    fn limit(&self) -> StackPointer {
        self.pointer(self.first + CANARY_BYTES)
    }
}

impl Scheduler {
    pub fn new(ranks: u32) -> Self {
        let bytes = (ranks as usize * LARGEST_STACK_BYTES).min(ALL_STACKS_BYTES);
        let spare = SPARE_STACKS.take().filter(|stacks| stacks.len() >= bytes);
        let stacks = spare.unwrap_or_else(|| Rc::new(Memory::zeroed(bytes)));
        SPARE_STACKS.set(Some(stacks.clone()));
        let zero = || Cell::new(0);
        let (events, running) = (RefCell::default(), Cell::new(None));
        Self { now: zero(), last_advance: zero(), scheduled: zero(), events, running, stacks }
    }

    fn schedule(&self, delay: u64, event: Event) {
        self.scheduled.set(self.scheduled.get() + 1);
        self.events.borrow_mut().insert((self.now.get() + delay, self.scheduled.get()), event);
    }

    fn next_event(&self) -> Option<Event> {
        let ((time, _), event) = self.events.borrow_mut().pop_first()?;
        self.now.set(time);
        Some(event)
    }

    fn stack(&self, rank: u32, ranks: u32) -> StackSlice {
        let bytes = LARGEST_STACK_BYTES.min(ALL_STACKS_BYTES / ranks as usize);
        StackSlice { stacks: self.stacks.clone(), first: rank as usize * bytes, bytes }
    }
}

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
        self.scheduler.schedule(nanoseconds, Event::Call(Box::new(call)));
    }

    /// Tells the deadlock check that a program has got further.
    pub fn note_advance(&self) {
        self.scheduler.last_advance.set(self.scheduler.now.get());
    }

    /// Runs `body` on every rank, until the cluster is quiet. Returns how long the slowest rank took.
    pub fn run(&self, body: impl Fn(&Cluster, u32) + 'static) -> u64 {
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
                Event::Call(call) => call(self),
                Event::Resume(rank) => match coroutines[rank as usize].resume(()) {
                    CoroutineResult::Yield(delay) => scheduler.schedule(delay, Event::Resume(rank)),
                    CoroutineResult::Return(()) => end = scheduler.now.get(),
                },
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
