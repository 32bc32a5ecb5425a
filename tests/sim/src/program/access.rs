//! The operations inside an epoch, and a naive account of what each does.

use super::lease::{Lease, Use};
use super::scatter::Scatter;
use super::writer::Writer;
use super::{Access, COUNTERS, Call, Count, Image, Step, pick};
use crate::cluster::Flavor;
use crate::memory::integer;
use osc_data::{Element, Op, Reduction};
use osc_proto::Action;

/// Sizes at which the protocol changes its ways.
const THRESHOLDS: [usize; 9] = [1024, 2048, 4096, 7168, 8192, 16 << 10, 32 << 10, 256 << 10, 1 << 20];

impl Writer<'_> {
    /// Some operations on `targets`, to which `origin` has an epoch open.
    pub fn work(&mut self, origin: u32, targets: &[u32], is_passive: bool) {
        let leases = self.leases[origin as usize].iter().enumerate();
        let leases: Vec<_> = leases.filter(|(_, lease)| targets.contains(&lease.target)).map(|(at, _)| at).collect();
        let most = if self.map.lanes > 2 && self.one_in(30) { 80 } else { 6 };
        for _ in 0..self.rng.u8(..most) {
            match (self.rng.choice(&leases), self.rng.choice(targets)) {
                (_, Some(_)) if self.one_in(6) => self.count(origin, targets[0]),
                (_, Some(&target)) if self.one_in(10) => self.count(origin, target),
                (_, Some(&target)) if is_passive && self.one_in(5) => self.synchronise(origin, target),
                (Some(&lease), _) => self.access(origin, lease, is_passive),
                _ => self.maybe_churn(origin),
            }
        }
        self.maybe_churn(origin);
    }

    /// Notes that the operations on `target`, or on all, are complete, and checks that on the target's memory.
    pub fn settle(&mut self, origin: u32, target: Option<u32>, is_local: bool) {
        let mut expectations = Vec::new();
        for lease in self.leases[origin as usize].iter_mut().filter(|lease| target.is_none_or(|t| t == lease.target)) {
            lease.pending.retain(|(_, how)| *how != Use::Read);
            for (span, _) in if is_local { Vec::new() } else { std::mem::take(&mut lease.pending) } {
                let at = self.map.lane(lease.lane).start + span.start;
                let bytes = Image(self.lanes[lease.target as usize][lease.lane].contents[span].to_vec());
                expectations.push(Step::Expect { target: lease.target, at, bytes });
            }
        }
        expectations.into_iter().for_each(|step| self.push(origin, step));
    }

    /// A get whose result lies in a lane of the origin's own window.
    pub fn get_into_window(&mut self, origin: u32, own_lane: usize) {
        let bytes = self.size(1).min(self.map.lane_bytes / 2);
        let Some(lease) =
            self.leases[origin as usize].iter_mut().find(|lease| !lease.conflicts(&(0..bytes), Use::Read))
        else {
            return;
        };
        lease.pending.push((0..bytes, Use::Read));
        let data = self.lanes[lease.target as usize][lease.lane].contents[..bytes].to_vec();
        self.lanes[origin as usize][own_lane].contents[..bytes].copy_from_slice(&data);
        let get = Access::plain(lease.target, Action::Get, self.map.lane(lease.lane).start, bytes, Vec::new());
        let get = Access { lands_at: Some(self.map.lane(own_lane).start), result: Default::default(), ..get };
        self.push(origin, Step::Access(Box::new(get)));
    }

    fn count(&mut self, origin: u32, target: u32) {
        let how = pick(&mut self.rng, [Count::Accumulate, Count::Fetch, Count::Fetch, Count::CompareSwap]);
        let is_single = self.spec.single_intrinsic || matches!(how, Count::CompareSwap);
        let counters = if is_single { 1 } else { pick(&mut self.rng, [1, 1, 3, COUNTERS]) };
        for _ in 0..self.rng.u8(1..4) {
            self.push(origin, Step::Count { target, how, counters });
        }
    }

    fn synchronise(&mut self, origin: u32, target: u32) {
        match self.rng.u8(..6) {
            0 => self.call(origin, Call::Sync),
            1 => self.push(origin, Step::AwaitRequests),
            _ => {
                let (target, is_local) = (self.rng.bool().then_some(target), self.rng.bool());
                self.flush(origin, target, is_local);
            }
        }
    }

    fn flush(&mut self, origin: u32, target: Option<u32>, is_local: bool) {
        self.call(origin, Call::Flush { target, is_local });
        self.settle(origin, target, is_local);
    }

    /// A number of bytes that fits a lane.
    pub(super) fn size(&mut self, granule: usize) -> usize {
        let room = self.map.lane_bytes;
        let bytes = match self.rng.u8(..8) {
            // Such lanes are rare, and there to pass the credit.
            0..3 if room > 4 << 20 => room - self.rng.usize(..room / 8),
            0 | 1 => granule,
            2 | 3 => self.rng.usize(..128),
            4 | 5 => {
                let fitting = THRESHOLDS.partition_point(|&threshold| threshold <= room);
                THRESHOLDS[self.rng.usize(..fitting)] + pick(&mut self.rng, [0, 48, 56, 63, 64, 64, 65, 72]) - 64
            }
            6 => self.rng.usize(..room / 2),
            _ => self.rng.usize(room / 2..room),
        };
        (bytes.min(room) / granule).max(1) * granule
    }

    pub(super) fn action(&mut self, element: Element) -> Action {
        let op = pick(&mut self.rng, [Op::Sum, Op::Sum, Op::Prod, Op::Max, Op::Band, Op::Bor, Op::Bxor, Op::Replace]);
        let reduction = |op| Reduction::new(op, element).expect("integers have these operations");
        match self.rng.u8(..12) {
            0..3 => Action::Put,
            3..6 => Action::Get,
            6..8 => Action::Accumulate(reduction(op)),
            8..10 => Action::Fetch(reduction(op)),
            10 => Action::Fetch(reduction(Op::NoOp)),
            _ => Action::CompareSwap(element),
        }
    }

    fn access(&mut self, origin: u32, lease: usize, is_passive: bool) {
        let Lease { target, lane, element, .. } = self.leases[origin as usize][lease];
        let (action, size, room) = (self.action(element), element.size(), self.map.lane_bytes);
        let is_single = matches!(action, Action::CompareSwap(_)) || action.is_atomic() && self.spec.single_intrinsic;
        let bytes = if is_single { size } else { self.size(size) };
        let scatter = self.scatter(element, bytes, room);
        // Accumulates crowd at the start, where their order matters.
        let at = if action.is_atomic() && self.rng.bool() { 0 } else { self.rng.usize(..=room - scatter.span) };
        let span = at / size * size..at / size * size + scatter.span;
        let how = match action {
            Action::Put => Use::Write,
            Action::Get => Use::Read,
            _ => Use::Atomic,
        };
        if self.leases[origin as usize][lease].conflicts(&span, how) {
            if !is_passive {
                return;
            }
            self.flush(origin, Some(target), false);
        }
        let first = self.map.lane(lane).start + span.start;
        let mut access = Access::plain(target, action, 0, bytes, Vec::new());
        access.has_request = is_passive && self.one_in(4);
        if self.spec.flavor != Flavor::Dynamic && self.one_in(60) {
            (access.place, access.is_out_of_range) = (scatter.place(self.map.bytes() + 1 - scatter.span), true);
        } else {
            let reaches_tail = first + scatter.span > self.map.tail(lane).start;
            access.is_out_of_range = reaches_tail && !self.lanes[target as usize][lane].has_tail;
            access.place = scatter.place(first);
        }
        let old = scatter.pack(&self.lanes[target as usize][lane].contents[span.clone()]);
        let new = self.supply_buffers(&mut access, element, old);
        if !access.is_out_of_range {
            scatter.unpack(&new, &mut self.lanes[target as usize][lane].contents[span.clone()]);
            self.leases[origin as usize][lease].pending.push((span, how));
        }
        self.push(origin, Step::Access(Box::new(access)));
    }

    pub(super) fn scatter(&mut self, element: Element, bytes: usize, room: usize) -> Scatter {
        match bytes / element.size() {
            1 => Scatter::contiguous(bytes),
            items => Scatter::random(&mut self.rng, element, items, room),
        }
    }

    /// Makes the source, the result and what is expected of it. Returns what becomes of the target's `old` bytes.
    pub(super) fn supply_buffers(&mut self, access: &mut Access, element: Element, old: Vec<u8>) -> Vec<u8> {
        let (action, bytes) = (access.action, access.bytes);
        if action.result_bytes(bytes) != 0 {
            let scatter = self.scatter(element, bytes, usize::MAX);
            access.result = (Image(self.random_bytes(scatter.span)), scatter.place(0));
            access.expected = access.result.0.clone();
            if !access.is_out_of_range {
                scatter.unpack(&old, &mut access.expected.0);
            }
        }
        if let Action::CompareSwap(_) = action {
            let new = self.random_bytes(bytes);
            let compared = if self.rng.bool() { old.clone() } else { self.random_bytes(bytes) };
            access.source.0 = Image([&new[..], &compared].concat());
            return if compared == old { new } else { old };
        }
        if action.source_bytes(bytes) == 0 {
            return old;
        }
        let scatter = self.scatter(element, bytes, usize::MAX);
        access.source = (Image(self.random_bytes(scatter.span)), scatter.place(0));
        let source = scatter.pack(&access.source.0.0);
        match action {
            Action::Accumulate(reduction) | Action::Fetch(reduction) => reduce(reduction, old, &source),
            _ => source,
        }
    }
}

fn reduce(reduction: Reduction, mut target: Vec<u8>, source: &[u8]) -> Vec<u8> {
    let size = reduction.element().size();
    for (cell, operand) in target.chunks_mut(size).zip(source.chunks(size)) {
        let (old, operand) = (integer(cell), integer(operand));
        let new = match reduction.op() {
            Op::Sum => old.wrapping_add(operand),
            Op::Prod => old.wrapping_mul(operand),
            Op::Max => old.max(operand),
            Op::Band => old & operand,
            Op::Bor => old | operand,
            Op::Bxor => old ^ operand,
            Op::Replace => operand,
            other => unreachable!("programs do not reduce with {other:?}"),
        };
        cell.copy_from_slice(&new.to_le_bytes()[..size]);
    }
    target
}
