//! Operations from their call to their local completion, when results are checked and buffers are poisoned.

use super::contiguous::issue_contiguous;
use super::rank::{Debt, Expected, InFlight, Rank};
use crate::cluster::Flavor;
use crate::coverage::Seen;
use crate::memory::Memory;
use crate::program::Access;
use osc_proto::memory::Place;
use osc_proto::policy::{Domain, RouteKind};
use osc_proto::{Action, ErrorClass, Operation, Result, Tuning};

impl Rank<'_> {
    pub(super) fn access(&mut self, mut access: Access) {
        let expected = Expected::Bytes(std::mem::take(&mut access.expected.0));
        self.issue(access, expected);
    }

    pub(super) fn issue(&mut self, access: Access, expected: Expected) {
        let is_on_device = || self.cluster.machine.has_gpus && self.cluster.chance(50);
        // The component copies the operands of a compare-and-swap to the host.
        let is_swap = matches!(access.action, Action::CompareSwap(_));
        let source = Memory::holding(&access.source.0.0).on_device(!is_swap && is_on_device());
        let result = Memory::holding(&access.result.0.0).on_device(is_on_device());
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
        let request =
            access.has_request.then(|| self.window().flushes().request(target).unwrap_or_else(|e| self.fail(e)));
        self.in_flight.push(InFlight { window, target, source, result, expected, step: self.step, request });
    }

    fn start(&self, access: &Access, source: &Memory, result: &Memory) -> Result<()> {
        let Access { target, action, bytes, .. } = *access;
        let (window, spec) = (self.window(), self.cluster.specs[self.window]);
        let at = access.place.at + if spec.flavor == Flavor::Dynamic { self.memory(target).address() } else { 0 };
        let (displacement, rest) = ((at / u64::from(spec.unit)) as i64, at % u64::from(spec.unit));
        let mut operation = Operation::new(
            action,
            Place { at: rest, typed: access.place.typed.clone() },
            0..bytes,
            source.buffer(&access.source.1, action.source_bytes(bytes)),
            match access.lands_at {
                Some(at) => self.memory(self.rank).buffer(&Place::block(at as u64), bytes),
                None => result.buffer(&access.result.1, action.result_bytes(bytes)),
            },
        );
        let places = [&operation.target, operation.source.place(), operation.result.place()];
        let is_plain = rest == 0 && bytes != 0 && places.iter().all(|place| place.typed.is_none());
        operation.counter = access.counter.inspect(|_| Seen::Notification.note()).map(|counter| counter as u32);
        if is_plain && !operation.has_device_buffer() && self.cluster.chance(70) {
            issue_contiguous(&window, target, displacement, &mut operation)
        } else {
            window.issue(target, displacement, &mut operation)
        }
    }

    fn note_route(&self, access: &Access) {
        let machine = &self.cluster.machine;
        let seen = match machine.route(self.cluster.specs[self.window], self.rank, access.target) {
            RouteKind::Own => Seen::OwnAccess,
            RouteKind::Mapped => Seen::MappedAccess,
            RouteKind::Ring if machine.cross_memory => Seen::CrossMemoryAccess,
            RouteKind::Ring => Seen::RingAccess,
            RouteKind::Message => Seen::MessageAccess,
            RouteKind::Rdma if self.window().plan().domain == Domain::Nic => Seen::NicAccess,
            RouteKind::Rdma if self.window().plan().domain == Domain::Mixed => Seen::MixedAccess,
            RouteKind::Rdma => Seen::RdmaAccess,
        };
        seen.note();
        if access.bytes > Tuning::default().stream_credit_bytes && matches!(seen, Seen::MessageAccess) {
            Seen::HugeAccess.note();
        }
    }

    /// Waits for the newest request first, and retires each operation as soon as its own is complete.
    pub(super) fn await_requests(&mut self) {
        let window = self.window();
        while let Some(at) = self.in_flight.iter().rposition(|it| it.window == self.window && it.request.is_some()) {
            let mut operation = self.in_flight.remove(at);
            if let Some(Some(completion)) = &mut operation.request {
                self.serve_until(|| window.flushes().is_complete(completion).unwrap_or_else(|error| self.fail(error)));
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
