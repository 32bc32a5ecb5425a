//! Operations from their call to their local completion, when results are checked and buffers are poisoned.

use super::Rank;
use super::calls::Debt;
use crate::cluster::{Flavor, Route, Transport};
use crate::coverage::Seen;
use crate::memory::Memory;
use crate::program::Access;
use osc_proto::memory::Place;
use osc_proto::window::{Completion, Window};
use osc_proto::{Action, ErrorClass, Operation, Result};

const CREDIT_BYTES: usize = 4 << 20;

/// What the result of an operation must be.
pub(super) enum Expected {
    Bytes(Vec<u8>),
    /// Values of the counters that no other increment has seen.
    Tickets,
    /// As `Tickets`, if the first counter had this value.
    TicketIf(u64),
    /// A whole version of the record, and none older than this.
    Record(u64),
}

pub(super) struct InFlight {
    pub window: usize,
    pub target: u32,
    source: Memory,
    result: Memory,
    expected: Expected,
    step: usize,
    /// Some if there is a request; that holds None if it was complete from the start.
    request: Option<Option<Completion>>,
}

impl Rank<'_> {
    pub(super) fn access(&mut self, mut access: Access) {
        let expected = Expected::Bytes(std::mem::take(&mut access.expected.0));
        self.issue(access, expected);
    }

    pub(super) fn issue(&mut self, access: Access, expected: Expected) {
        let (source, result) = (Memory::holding(&access.source.0.0), Memory::holding(&access.result.0.0));
        let (window, target) = (self.window, access.target);
        self.note_route(&access);
        match self.start(&access, &source, &result) {
            Ok(()) if access.is_out_of_range => {
                self.demand(self.cluster.specs[window].flavor == Flavor::Dynamic, "a bad access was accepted");
                self.debts.entry((window, target)).or_insert(Debt::Owed);
            }
            Ok(()) => {}
            Err(error) if access.is_out_of_range && error.class() == ErrorClass::Range => Seen::RefusedAtOnce.note(),
            Err(error) => self.fail(format_args!("{access:?} failed: {error}")),
        }
        let request = access.has_request.then(|| self.window().request(target).unwrap_or_else(|e| self.fail(e)));
        self.in_flight.push(InFlight { window, target, source, result, expected, step: self.step, request });
    }

    fn start(&self, access: &Access, source: &Memory, result: &Memory) -> Result<()> {
        let Access { target, action, bytes, .. } = *access;
        let (window, spec) = (self.window(), self.cluster.specs[self.window]);
        let at = access.place.at + if spec.flavor == Flavor::Dynamic { self.memory(target).address() } else { 0 };
        let (displacement, rest) = ((at / u64::from(spec.unit)) as i64, at % u64::from(spec.unit));
        let mut operation = Operation {
            action,
            target: Place { at: rest, typed: access.place.typed.clone() },
            range: 0..bytes,
            source: source.buffer(&access.source.1, action.source_bytes(bytes)),
            result: match access.lands_at {
                Some(at) => self.memory(self.rank).buffer(&Place::block(at as u64), bytes),
                None => result.buffer(&access.result.1, action.result_bytes(bytes)),
            },
        };
        let places = [&operation.target, operation.source.place(), operation.result.place()];
        if rest == 0 && places.iter().all(|place| place.typed.is_none()) && self.cluster.chance(70) {
            return issue_contiguous(&window, target, displacement, &mut operation);
        }
        window.issue(target, displacement, &mut operation)
    }

    fn note_route(&self, access: &Access) {
        let machine = &self.cluster.machine;
        let seen = match machine.route(self.cluster.specs[self.window].flavor, self.rank, access.target) {
            Route::Own => Seen::OwnAccess,
            Route::Mapped => Seen::MappedAccess,
            Route::Ring if machine.cross_memory => Seen::CrossMemoryAccess,
            Route::Ring => Seen::RingAccess,
            Route::Message => Seen::MessageAccess,
            Route::Rdma if machine.transport == Transport::Nic => Seen::NicAccess,
            Route::Rdma => Seen::RdmaAccess,
        };
        seen.note();
        if access.bytes > CREDIT_BYTES && matches!(seen, Seen::MessageAccess) {
            Seen::HugeAccess.note();
        }
    }

    /// Waits for the newest request first, and retires each operation as soon as its own is complete.
    pub(super) fn await_requests(&mut self) {
        let window = self.window();
        while let Some(at) = self.in_flight.iter().rposition(|it| it.window == self.window && it.request.is_some()) {
            let mut operation = self.in_flight.remove(at);
            if let Some(Some(completion)) = &mut operation.request {
                self.serve_until(|| window.is_complete(completion).unwrap_or_else(|error| self.fail(error)));
            }
            self.release(operation);
        }
    }

    pub(super) fn retire(&mut self, is_complete: impl Fn(&InFlight) -> bool) {
        let complete: Vec<_> = self.in_flight.extract_if(.., |operation| is_complete(operation)).collect();
        complete.into_iter().for_each(|operation| self.release(operation));
    }

    fn release(&self, InFlight { target, source, result, expected, step, .. }: InFlight) {
        let found = result.contents();
        match expected {
            Expected::Bytes(bytes) => self.compare(&found, &bytes, format_args!("the result of step {step}")),
            Expected::Tickets => self.take_tickets(target, &found),
            Expected::TicketIf(value) => self.take_ticket_if(target, value, &found),
            Expected::Record(oldest) => self.check_record(target, oldest, &found),
        }
        source.poison();
        result.poison();
        self.model.released.borrow_mut().extend([source, result]);
    }
}

/// Tries the shorter paths first, as the component's entry points do.
fn issue_contiguous(window: &Window, target: u32, displacement: i64, operation: &mut Operation) -> Result<()> {
    let (action, bytes) = (operation.action, operation.range.len());
    let (source, result) = (operation.source.place().at as *const u8, operation.result.place().at as *mut u8);
    let word = window.word(target, displacement, bytes).filter(|_| !action.is_atomic() || bytes == action.granule());
    // SAFETY: the buffers are contiguous, were checked for the operation's size, and outlive the run.
    unsafe {
        let is_done = word.is_some_and(|word| match action {
            Action::Put => word.put(source),
            Action::Get => word.get(result),
            Action::Accumulate(reduction) => word.reduce(reduction, source, None),
            Action::Fetch(reduction) => word.reduce(reduction, source, Some(result)),
            Action::CompareSwap(_) => word.compare_swap(source, source.add(bytes), result),
        });
        match action {
            _ if is_done => Seen::ShortAccess.note(),
            Action::CompareSwap(_) => window.issue(target, displacement, operation)?,
            _ => window.issue_plain(target, displacement, action, bytes, source, result)?,
        }
    }
    Ok(())
}
