//! The ring route: through the ring, or past it by cross-memory attach.
//!
//! Between cores that share a cache, two copies through the ring are quicker than the kernel's one; between distant
//! cores they are slower. Ranks and virtual CPUs move, so the origin keeps timing both.

use super::STEP_BYTES;
use crate::memory::{Block, Buffer, Foreign, Place, Space};
use crate::message::{Level, Outbox};
use crate::platform::Cause;
use crate::window::{Link, Window};
use crate::{Action, ErrorClass, Operation, Result};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// From this size an operation is worth a system call of its own.
const LARGE_BYTES: usize = 1024;
const LARGEST_TIMED_BYTES: usize = 64 << 10;
/// Work is counted in operations and pages.
const UNIT_BYTES: usize = 4096;
/// The work between timings doubles from the first to the second, at which they cost about a hundredth of it.
const UNITS_PER_TIMING: [usize; 2] = [1 << 10, 1 << 14];

/// The ring against the system call, for one neighbour. It only chooses between correct ways, so threads may mix it up.
#[derive(Default)]
pub(crate) struct Race {
    units: AtomicUsize,
    next_timing: AtomicUsize,
    /// How many timings in a row the ring has lost. One loss may be an interrupt.
    losses: AtomicUsize,
}

impl Race {
    /// Counts an operation, and says whether a timing is due.
    #[inline]
    fn count(&self, bytes: usize) -> bool {
        let units = self.units.load(Relaxed) + 1 + bytes / UNIT_BYTES;
        self.units.store(units, Relaxed);
        units >= self.next_timing.load(Relaxed).max(UNITS_PER_TIMING[0])
    }

    fn record(&self, is_lost: bool) {
        let units = self.units.load(Relaxed);
        self.next_timing.store(units + units.min(UNITS_PER_TIMING[1]), Relaxed);
        self.losses.store(if is_lost { self.losses.load(Relaxed) + 1 } else { 0 }, Relaxed);
    }

    #[inline]
    fn is_lost(&self) -> bool {
        self.losses.load(Relaxed) >= 2
    }
}

impl Window {
    #[inline]
    pub(super) fn send_by_ring(&self, link: &Link, ring: &Outbox, operation: &Operation) -> Result<()> {
        let on_device = self.is_on_device(link, operation)?;
        let memory = ring.cross_memory().filter(|_| !on_device);
        let may_pass = operation.range.len() >= LARGE_BYTES;
        match memory.filter(|&memory| may_pass && self.should_pass(link, ring, operation, memory)) {
            None => self.enqueue(link, operation, memory.is_some(), false),
            Some(memory) => {
                // Earlier epochs come first, and so do earlier accumulates.
                if operation.action.is_atomic() || ring.has_unread_signal() {
                    self.flush_link(link, Level::Drained)?;
                }
                self.pass(link, operation, memory)?;
            }
        }
        Ok(())
    }

    /// Applies an operation by cross-memory attach. If the kernel refuses, the ring takes what is left.
    fn pass(&self, link: &Link, operation: &Operation, memory: &dyn Foreign) -> Result<()> {
        // A put or a get can be repeated, but an accumulate only from the step that was refused.
        let limit = if operation.action.is_atomic() { STEP_BYTES } else { usize::MAX };
        let (mut step, end) = (operation.clone(), operation.range.end);
        while step.range.start < end {
            step.range.end = step.range.start + operation.action.piece_bytes(end - step.range.start, limit);
            // SAFETY: the range was checked against the target's window, which lies at `link.address`.
            match unsafe { self.apply_here(link, &step, Space::Foreign(memory), link.address) } {
                Err(error) if error.class() == ErrorClass::Refused => {
                    step.range.end = end;
                    self.enqueue(link, &step, true, false);
                }
                outcome => outcome?,
            }
            step.range.start = step.range.end;
        }
        Ok(())
    }

    fn should_pass(&self, link: &Link, ring: &Outbox, operation: &Operation, memory: &dyn Foreign) -> bool {
        let is_one_copy = operation.target.typed.is_none() && !operation.action.is_atomic();
        if is_one_copy && ring.race.count(operation.range.len()) && ring.is_settled(Level::Drained) {
            ring.race.record(self.is_ring_slower(link, ring, operation, memory));
        }
        is_one_copy && ring.race.is_lost() || ring.is_target_absent()
    }

    /// Reads the start of a contiguous operation's target both ways. If the system call fails, the ring has won.
    #[cold]
    fn is_ring_slower(&self, link: &Link, ring: &Outbox, operation: &Operation, memory: &dyn Foreign) -> bool {
        let time = |step: &dyn Fn()| {
            // The first run warms the caches.
            step();
            let start = self.inbox.wire.now();
            step();
            self.inbox.wire.now() - start
        };
        let (from, bytes) = (operation.range.start as u64, operation.range.len().min(LARGEST_TIMED_BYTES));
        let at = operation.target.at.wrapping_add(from);
        let mut scratch = vec![0u8; bytes];
        let into = scratch.as_mut_ptr();
        // SAFETY: each run waits until its read is complete.
        let result = unsafe { Buffer::new(Place::block(into as u64), bytes) };
        let read = Operation {
            action: Action::Get,
            target: Place::block(at),
            range: 0..bytes,
            source: Buffer::default(),
            result,
        };
        let by_ring = time(&|| {
            self.enqueue(link, &read, true, false);
            let ticket = ring.flush(link.destination(true), Level::Local);
            self.wait(Cause::Completion, Some(link.rank), || ring.is_done(ticket));
        });
        let (block, works) = ([Block { address: link.address.wrapping_add(at), bytes }], Cell::new(true));
        // SAFETY: the scratch buffer holds the block.
        by_ring > time(&|| works.set(unsafe { memory.read(&block, into) }.is_ok())) && works.get()
    }
}
