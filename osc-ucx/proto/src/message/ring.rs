//! A ring of batches in shared memory, from one process to another on the same host.
//!
//! The origin publishes a slot; whoever holds the consumer word applies it and leaves the results in place. That is
//! normally the target. If the target is outside MPI, the origin applies its own slots by cross-memory attach. Where
//! the kernel refuses that, the origin leaves the rest of the slot to the target.

use super::sender::{Carrier, Destination, Limits, Outgoing, Sender};
use super::stores::{self, Stores};
use super::wire::{Flags, Records};
use super::{Fault, Outcome, Served, execute};
use crate::counters::Counter;
use crate::dynamic::KnownRegion;
use crate::memory::{Cells, Foreign, SharedWords, Space};
use crate::sync::State;
use osc_data::Runs;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::*};

const SLOTS: u64 = 8;
/// A slot starts with its turn word and a word that describes the batch.
const SLOT_HEADER_BYTES: usize = 16;
/// The odd number of cache lines spreads the slots' first lines over the cache's sets.
const SLOT_BYTES: usize = (32 << 10) + 192;
/// The consumer word has these to itself.
const CONTROL_BYTES: usize = 128;

pub(super) const LIMITS: Limits =
    Limits { inline_bytes: 1024, message_bytes: SLOT_BYTES - SLOT_HEADER_BYTES - 64, is_half_duplex: true };

/// How long an origin leaves a slot to the target: the first, and the second for each operation in it, which is about
/// what the origin's own system calls would cost.
const PATIENCE_NS: u64 = 4_000;
const PATIENCE_PER_OPERATION_NS: u64 = 1_000;
const POLLS_PER_CLOCK_READING: u32 = 8;

/// The turn word holds a slot's number in the ring's history, counted from one, and these bits.
mod turn {
    pub const NUMBER_SHIFT: u32 = 16;
    pub const APPLIED: u64 = 1 << 15;
    /// The batch's flags until it is applied; then its fault code.
    pub const DETAIL: u64 = APPLIED - 1;
}

#[derive(Clone, Copy)]
pub struct Ring(SharedWords);

impl Ring {
    pub const BYTES: usize = (CONTROL_BYTES + SLOTS as usize * SLOT_BYTES).next_multiple_of(4096);

    /// The words start as zeros, and have one origin.
    pub fn new(words: SharedWords) -> Self {
        assert!(8 * words.len() >= Self::BYTES);
        Self(words)
    }

    /// Twice the number of applied slots, plus one while someone is applying the next.
    #[inline]
    fn consumer(&self) -> &AtomicU64 {
        &self.0[0]
    }

    /// How much of the next slot is applied: bytes of records in the low half, and of results in the high one. It belongs
    /// to the holder of the consumer word.
    #[inline]
    fn partly_applied(&self) -> &AtomicU64 {
        &self.0[1]
    }

    #[inline]
    fn slot(&self, index: u64) -> Slot<'_> {
        let first = (CONTROL_BYTES + (index % SLOTS) as usize * SLOT_BYTES) / 8;
        Slot(&self.0[first..first + SLOT_BYTES / 8])
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        let next = self.consumer().load(Relaxed) / 2;
        self.slot(next).turn().load(Relaxed) >> turn::NUMBER_SHIFT == next + 1
    }

    /// Applies the next batch, if there is one and nothing stands in its way. `find` looks up a window by its number.
    #[inline]
    pub fn serve<'a, W: Served + 'a>(&self, find: impl FnOnce(u32) -> Option<&'a W>) -> bool {
        self.serve_slot(self.consumer().load(Relaxed) / 2, find, &mut Outcome::default())
    }

    #[inline]
    fn serve_slot<'a, W: Served + 'a>(
        &self,
        next: u64,
        find: impl FnOnce(u32) -> Option<&'a W>,
        outcome: &mut Outcome,
    ) -> bool {
        let slot = self.slot(next);
        let seen = slot.turn().load(Acquire);
        let is_due = seen >> turn::NUMBER_SHIFT == next + 1;
        if !is_due || self.consumer().compare_exchange(2 * next, 2 * next + 1, Acquire, Relaxed).is_err() {
            return false;
        }
        let flags = Flags::from_bits_truncate((seen & turn::DETAIL) as u16);
        let done = self.partly_applied().load(Relaxed);
        let (records_done, results_done) = (done as u32 as usize, (done >> 32) as usize);
        // SAFETY: the slot is published and this thread holds the consumer word.
        let rest = unsafe { slot.contents() }
            .and_then(|(records, results)| Some((records.get(records_done..)?, results.get_mut(results_done..)?)));
        let applied = match (find(slot.window()), rest) {
            (Some(window), Some((records, results))) => {
                let applied = execute(window, flags, Records(records, &[]), results, outcome);
                if let Some((left, filled)) = outcome.stopped_at {
                    self.partly_applied().store(done + (records.len() - left + (filled << 32)) as u64, Relaxed);
                }
                applied
            }
            _ => {
                outcome.fault = Some(Fault::of(Fault::MALFORMED));
                true
            }
        };
        if applied {
            self.partly_applied().store(0, Relaxed);
            let code = outcome.fault.map_or(0, |fault| fault.code.into());
            slot.turn().store(seen & !turn::DETAIL | turn::APPLIED | code, Release);
        }
        self.consumer().store(2 * (next + u64::from(applied)), Release);
        applied
    }
}

struct Slot<'a>(&'a [AtomicU64]);

impl<'a> Slot<'a> {
    #[inline]
    fn turn(&self) -> &'a AtomicU64 {
        &self.0[0]
    }

    #[inline]
    fn window(&self) -> u32 {
        self.0[1].load(Relaxed) as u32
    }

    #[inline]
    fn describe(&self, window: u32, record_bytes: usize, result_bytes: usize) {
        self.0[1].store(u64::from(window) | (record_bytes as u64) << 32 | (result_bytes as u64) << 48, Relaxed);
    }

    #[inline]
    fn body(&self) -> *mut u8 {
        self.0[SLOT_HEADER_BYTES / 8..].as_ptr().cast_mut().cast()
    }

    /// The records and the room for results, or None if their lengths are impossible.
    ///
    /// # Safety
    /// It is the caller's turn to use the slot, for as long as the slices live.
    #[inline]
    unsafe fn contents(&self) -> Option<(&'a [u8], &'a mut [u8])> {
        let description = self.0[1].load(Relaxed);
        let (record_bytes, result_bytes) = (usize::from((description >> 32) as u16), (description >> 48) as usize);
        let results_at = record_bytes.next_multiple_of(8);
        (SLOT_HEADER_BYTES + results_at + result_bytes <= SLOT_BYTES).then(|| {
            // SAFETY: both ranges lie within the slot, and apart.
            unsafe {
                let results = std::slice::from_raw_parts_mut(self.body().add(results_at), result_bytes);
                (std::slice::from_raw_parts(self.body(), record_bytes), results)
            }
        })
    }
}

/// The process at the far end of a ring.
pub struct Neighbour {
    pub ring: Ring,
    /// Its first word changes whenever the process looks at its rings.
    pub heartbeat: SharedWords,
    /// Its memory, where cross-memory attach is allowed.
    pub memory: Option<Arc<dyn Foreign>>,
    /// Nanoseconds on a monotonic clock.
    pub clock: fn() -> u64,
    /// Whatever keeps the ring and the heartbeat mapped.
    pub owner: Option<Box<dyn std::any::Any + Send + Sync>>,
}

/// The origin's end of a ring.
pub(super) struct Producer {
    neighbour: Arc<Neighbour>,
    published: u64,
    collected: u64,
    destinations: [Option<Destination>; SLOTS as usize],
    operations: [u32; SLOTS as usize],
    stores: Stores,
    polls: u32,
    waiting_since: Option<u64>,
    /// The heartbeat when the target last left a slot unread. While it stays the same, nothing is left to the target.
    absent_at: Option<u64>,
}

impl Producer {
    pub fn new(neighbour: Arc<Neighbour>) -> Self {
        let destinations = [None; SLOTS as usize];
        Self {
            neighbour,
            published: 0,
            collected: 0,
            destinations,
            operations: [0; SLOTS as usize],
            stores: Stores::default(),
            polls: 0,
            waiting_since: None,
            absent_at: None,
        }
    }

    /// Hands applied slots to `sender`.
    #[inline]
    pub fn collect(&mut self, sender: &mut Sender) {
        let ring = self.neighbour.ring;
        while self.collected != self.published {
            let slot = ring.slot(self.collected);
            let seen = slot.turn().load(Acquire);
            if seen & turn::APPLIED == 0 {
                if self.has_run_out_of_patience() && self.take_over() {
                    continue;
                }
                return;
            }
            let code = (seen & turn::DETAIL) as u32;
            let fault = (code != Fault::NONE).then(|| Fault::of(code));
            // SAFETY: an applied slot is the origin's again.
            sender.land(unsafe { slot.contents() }.map_or(&[], |(_, results)| results), fault, |_| fault.is_some());
            self.collected += 1;
            (self.polls, self.waiting_since) = (0, None);
        }
    }

    #[inline]
    pub fn is_target_absent(&mut self) -> bool {
        self.absent_at = self.absent_at.filter(|&beat| beat == self.neighbour.heartbeat[0].load(Relaxed));
        self.absent_at.is_some()
    }

    #[inline]
    fn has_run_out_of_patience(&mut self) -> bool {
        self.polls = self.polls.wrapping_add(1);
        if self.is_target_absent() {
            return true;
        }
        self.polls.is_multiple_of(POLLS_PER_CLOCK_READING) && {
            let now = (self.neighbour.clock)();
            let operations = u64::from(self.operations[(self.collected % SLOTS) as usize]);
            now - *self.waiting_since.get_or_insert(now) > PATIENCE_NS + operations * PATIENCE_PER_OPERATION_NS
        }
    }

    /// Applies the oldest slot in the target's stead.
    #[cold]
    fn take_over(&mut self) -> bool {
        let destination = self.destinations[(self.collected % SLOTS) as usize];
        let (Some((base, state)), Some(memory)) = (destination.and_then(|to| to.reachable), &self.neighbour.memory)
        else {
            return false;
        };
        let (window, ring) = (Attached { base, state, memory: &**memory }, self.neighbour.ring);
        let beat = self.neighbour.heartbeat[0].load(Relaxed);
        let mut outcome = Outcome::default();
        let applied = ring.serve_slot(self.collected, |_| Some(&window), &mut outcome);
        if applied {
            self.absent_at = Some(beat);
        } else if outcome.stopped_at.is_some() {
            (self.absent_at, self.destinations[(self.collected % SLOTS) as usize]) = (None, None);
        }
        applied
    }
}

impl Carrier for Producer {
    #[inline]
    fn has_room(&self) -> bool {
        self.published - self.collected < SLOTS
    }

    #[inline]
    fn send(&mut self, message: Outgoing<'_>) {
        let slot = self.neighbour.ring.slot(self.published);
        let record_bytes = message.records.len() + message.source.map_or(0, |(_, _, bytes)| bytes);
        assert!(self.has_room() && record_bytes + message.result_bytes <= LIMITS.message_bytes);
        // SAFETY: the slot was collected, so it is the origin's, and the bytes fit.
        unsafe {
            if let Some((buffer, from, bytes)) = message.source {
                let to = slot.body().add(message.records.len());
                match buffer.block(from, bytes).filter(|_| bytes >= stores::SMALLEST_BYTES) {
                    Some(source) => self.stores.choose(bytes, self.neighbour.clock, |past_cache| {
                        if past_cache {
                            osc_data::copy_past_cache(to, source, bytes)
                        } else {
                            osc_data::copy(to, source, bytes)
                        }
                    }),
                    None => buffer.pack(from, bytes, to),
                }
            }
            osc_data::copy(slot.body(), message.records.as_ptr(), message.records.len());
        }
        slot.describe(message.to.window, record_bytes, message.result_bytes);
        slot.turn().store((self.published + 1) << turn::NUMBER_SHIFT | u64::from(message.flags.bits()), Release);
        self.destinations[(self.published % SLOTS) as usize] = Some(message.to);
        self.operations[(self.published % SLOTS) as usize] = message.operations;
        self.published += 1;
        Counter::RingMessages.add(1);
    }
}

/// A target's window, reached by cross-memory attach.
struct Attached<'a> {
    base: u64,
    state: State,
    memory: &'a dyn Foreign,
}

impl Served for Attached<'_> {
    fn state(&self) -> &State {
        &self.state
    }

    fn cells<R: Runs>(&self, offset: u64, runs: R, _: &mut KnownRegion) -> Option<Cells<'_, R>> {
        // SAFETY: the origin applies only its own records, whose ranges it checked when it issued them.
        Some(unsafe { Cells::new(Space::Foreign(self.memory), self.base.wrapping_add(offset), runs) })
    }
}
