//! This module applies a batch to a window. Every record is checked before it touches memory.

use crate::ErrorClass;
use crate::error::Written;
use crate::format::record::{PlainKind, Record, RecordFlags};
use crate::format::{Fault, Flags, Records};
use crate::memory::{Checked, KnownRegion};
use crate::regions::Exposure;
use crate::sync::State;
use float_env::{Environment, Guard};
use osc_data::{OneBlock, Run, Runs};

/// The window that a batch is applied to: the target's own, or the origin's view of it in a take-over.
pub trait Served {
    fn state(&self) -> &State;
    /// Returns None if any byte of `runs` around `offset` is outside the window. `known` caches the last region of a
    /// dynamic window, and is valid for one batch only.
    fn check<R: Runs>(&self, offset: u64, runs: R, known: &mut KnownRegion) -> Option<Checked<'_, R>>;
    /// Adds one to a notification counter. Returns false if the window has no counter of that number.
    fn notify(&self, counter: u32) -> bool;
}

impl Served for Exposure {
    #[inline]
    fn state(&self) -> &State {
        &self.state
    }

    #[inline]
    fn check<R: Runs>(&self, offset: u64, runs: R, known: &mut KnownRegion) -> Option<Checked<'_, R>> {
        Exposure::check(self, offset, runs, known)
    }

    fn notify(&self, counter: u32) -> bool {
        self.counters.read().as_ref().is_some_and(|counters| counters.add(counter))
    }
}

/// An outcome collects what has gone wrong on a stream since its last reply.
#[derive(Default)]
pub struct Outcome {
    pub fault: Option<Fault>,
    /// These are the positions at which the results of failed records would have started.
    pub missing_results: Vec<u32>,
    probe_failed: bool,
    /// A take-over that the kernel cut short has written this many bytes of the first record's target. Unless this is
    /// zero, the record's source holds the final values, its result is filled in, and an atomic batch still holds the
    /// accumulate lock.
    already_written: usize,
    pub(super) stop: Option<Box<Stop>>,
}

/// A stop says how far a batch had got when the kernel refused a cross-memory copy.
#[derive(Default)]
pub(super) struct Stop {
    /// The refused record and those behind it take this many bytes.
    pub records_left: usize,
    /// The refused record's source starts this many bytes before the end of the batch.
    pub from_source: usize,
    /// The records before the refused one have this many bytes of results.
    pub results_done: usize,
    pub written: Written,
}

impl Outcome {
    /// Says that the first `bytes` of the next record's write are done already. Zero means that it starts afresh.
    #[inline]
    pub(super) fn resume_after(&mut self, bytes: usize) {
        self.already_written = bytes;
    }

    #[cold]
    fn fail(&mut self, code: u32, offset: u64, bytes: usize) {
        self.fault.get_or_insert(Fault { offset, bytes: bytes as u32, code });
    }
}

/// Applies the records, and then raises the batch's signal. Returns false if the batch is unfinished: either the
/// accumulate lock is taken and nothing was done, or `outcome.stop` says how far it got.
///
/// A record that stops in the middle of a write may have torn an element. The accumulate lock then stays held until the
/// batch is resumed, so that nobody sees that element.
#[inline]
pub fn execute(
    window: &impl Served,
    flags: Flags,
    records: Records,
    results: &mut [u8],
    outcome: &mut Outcome,
) -> bool {
    let is_atomic = flags.contains(Flags::ATOMIC);
    let guard = match (is_atomic, outcome.already_written) {
        (false, _) => None,
        (true, 0) => window.state().try_lock_accumulate_briefly(),
        (true, _) => Some(window.state().inherit_accumulate_lock()),
    };
    if is_atomic && guard.is_none() {
        return false;
    }
    if !apply_records(window, is_atomic, records, results, outcome) {
        if let Some(guard) = guard.filter(|_| outcome.stop.as_ref().is_some_and(|stop| stop.written.bytes != 0)) {
            guard.pass_on();
        }
        return false;
    }
    // The signal comes last, because the target may free the window as soon as it sees it.
    drop(guard);
    if let Some(signal) = flags.signal() {
        window.state().raise(signal, 0);
    }
    true
}

/// `is_atomic` says that the caller holds the accumulate lock. Returns false if a refused copy has stopped the batch,
/// which `outcome.stop` then describes.
#[inline]
pub(super) fn apply_records(
    window: &impl Served,
    is_atomic: bool,
    mut records: Records,
    results: &mut [u8],
    outcome: &mut Outcome,
) -> bool {
    let mut filled = 0;
    let mut known = KnownRegion::default();
    while !records.is_empty() {
        if outcome.already_written == 0 {
            filled += apply_plain(window, is_atomic, &mut records, &mut results[filled..], &mut known);
            if records.is_empty() {
                break;
            }
        }
        let left = records.0.len();
        let checked = records.decode().filter(|record| is_atomic || !record.action.is_atomic()).and_then(|record| {
            let bytes =
                if record.flags.contains(RecordFlags::PROBE) { 0 } else { record.action.result_bytes(record.bytes) };
            Some((record, results.get_mut(filled..filled + bytes)?))
        });
        let Some((mut record, result)) = checked else {
            outcome.fault = Some(Fault::of(Fault::MALFORMED));
            break;
        };
        let applied = match record.shape.take() {
            None if record.bytes == 0 => true,
            None => apply(window, &record, Run::block(0, record.bytes), result, &mut known, outcome),
            Some(shape) => apply(window, &record, shape, result, &mut known, outcome),
        };
        outcome.already_written = 0;
        if let Some(stop) = &mut outcome.stop {
            stop.records_left = left;
            stop.from_source = record.source.len() + records.0.len();
            stop.results_done = filled;
            return false;
        }
        if record.counter.is_some_and(|counter| applied && !window.notify(counter)) {
            outcome.fail(Fault::MALFORMED, 0, 0);
        }
        if !applied && !result.is_empty() {
            outcome.missing_results.push(filled as u32);
        }
        filled += result.len();
    }
    true
}

/// Applies the leading records that are plain, valid, and on memory that this CPU addresses, so that nothing can go
/// wrong. Returns the bytes of their results.
#[inline(always)]
fn apply_plain(
    window: &impl Served,
    is_atomic: bool,
    records: &mut Records,
    results: &mut [u8],
    known: &mut KnownRegion,
) -> usize {
    let mut kind = PlainKind::default();
    let mut rest = *records;
    let mut filled = 0;
    // Changing the floating-point environment takes longer than a small reduction, so it lasts from one to the next.
    let mut entered: Option<(Environment, Guard)> = None;
    while let Some((offset, bytes, source)) = rest.take_plain(&mut kind)
        && (is_atomic || !kind.action.is_atomic())
        && let Some(result) = results.get_mut(filled..filled + kind.action.result_bytes(bytes))
        && let Some(target) = window.check(offset, OneBlock(bytes), known).filter(Checked::is_local)
    {
        if entered.as_ref().is_none_or(|(environment, _)| *environment != kind.environment) {
            drop(entered.take());
            entered = kind.action.enter(kind.environment).map(|guard| (kind.environment, guard));
        }
        if target.perform(kind.action, source, result).is_err() {
            break;
        }
        filled += result.len();
        *records = rest;
    }
    filled
}

#[inline]
fn apply(
    window: &impl Served,
    record: &Record,
    runs: impl Runs,
    result: &mut [u8],
    known: &mut KnownRegion,
    outcome: &mut Outcome,
) -> bool {
    if record.flags.contains(RecordFlags::FIRST_PROBE) {
        outcome.probe_failed = false;
    }
    if record.flags.contains(RecordFlags::GUARDED) && outcome.probe_failed {
        return false;
    }
    let is_probe = record.flags.contains(RecordFlags::PROBE);
    let Some(target) = window.check(record.offset, runs, known) else {
        outcome.probe_failed |= is_probe;
        outcome.fail(Fault::RANGE, record.offset, record.bytes);
        return false;
    };
    let performed = match outcome.already_written {
        _ if is_probe => return true,
        0 => record.perform(&target, result),
        written if record.action.writes() => target.finish_write(record.source, written),
        _ => {
            outcome.fail(Fault::MALFORMED, 0, 0);
            return false;
        }
    };
    let Err(error) = performed else { return true };
    if error.class() == ErrorClass::Refused && outcome.fault.is_none() {
        outcome.stop = Some(Box::new(Stop { written: error.into_written(), ..Stop::default() }));
    } else {
        outcome.fail(Fault::COPY, record.offset, record.bytes);
    }
    false
}
