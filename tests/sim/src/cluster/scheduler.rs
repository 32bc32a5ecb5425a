//! A queue of events, and a stack for each rank.

use crate::memory::Memory;
use corosensei::Yielder;
use corosensei::stack::{Stack, StackPointer};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::rc::Rc;

/// The stacks are slices of one allocation, since the kernel allows too few mappings for a guard page each.
const ALL_STACKS_BYTES: usize = 4 << 30;
const LARGEST_STACK_BYTES: usize = 512 << 10;
const CANARY_BYTES: usize = 256;

pub(super) enum Event {
    Resume(u32),
    Call(Box<dyn FnOnce()>),
}

pub(super) struct Scheduler {
    pub(super) now: Cell<u64>,
    pub(super) last_advance: Cell<u64>,
    /// By time, then by age.
    pub(super) events: RefCell<BTreeMap<(u64, u64), Event>>,
    pub(super) scheduled: Cell<u64>,
    pub(super) running: Cell<Option<NonNull<Yielder<(), u64>>>>,
    pub(super) stacks: Rc<Memory>,
}

thread_local!(static SPARE_STACKS: RefCell<Option<Rc<Memory>>> = const { RefCell::new(None) });

pub(super) struct StackSlice {
    pub(super) stacks: Rc<Memory>,
    pub(super) first: usize,
    pub(super) bytes: usize,
}

impl StackSlice {
    pub(super) fn pointer(&self, at: usize) -> StackPointer {
        StackPointer::new((self.stacks.address() as usize + at) & !15).expect("memory is not at address zero")
    }

    pub(super) fn has_overflowed(&self) -> bool {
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

    pub(super) fn schedule(&self, delay: u64, event: Event) {
        self.scheduled.set(self.scheduled.get() + 1);
        self.events.borrow_mut().insert((self.now.get() + delay, self.scheduled.get()), event);
    }

    pub(super) fn next_event(&self) -> Option<Event> {
        let ((time, _), event) = self.events.borrow_mut().pop_first()?;
        self.now.set(time);
        Some(event)
    }

    pub(super) fn stack(&self, rank: u32, ranks: u32) -> StackSlice {
        let bytes = LARGEST_STACK_BYTES.min(ALL_STACKS_BYTES / ranks as usize);
        StackSlice { stacks: self.stacks.clone(), first: rank as usize * bytes, bytes }
    }
}
