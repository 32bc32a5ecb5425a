//! Rounds of notified access.
//!
//! Each lane has a counter, and its origin works through the lane from the start. The moment that its target sees the
//! counter move, all that was written so far must be there, and it may overwrite what a notified operation has read.
//! One more counter is notified by everyone, while its owner resets it.

use super::lease::Lease;
use super::writer::Writer;
use super::{Access, Call, Image, Step, pick};
use osc_proto::Action;
use osc_proto::sync::LockKind::{Exclusive, Shared};
use std::ops::Range;

/// What the target of a lane does for each notification.
type Reactions = Vec<Vec<Step>>;

/// What one target must see.
#[derive(Default)]
struct Watch {
    lanes: Vec<(i32, Reactions)>,
    shared_total: u64,
}

impl Writer<'_> {
    pub fn notified_round(&mut self) {
        let shared = self.map.lanes as i32;
        self.barrier();
        self.stage(|this, rank| {
            let spare = this.rng.i64(0..3);
            this.call(rank, Call::SetCounters(i64::from(shared) + 1 + spare));
        });
        if self.one_in(4) {
            self.stage(|this, rank| this.call(rank, Call::Fence { is_last: true }));
        }
        let origins = self.some_ranks();
        self.lease_lanes(|_| origins.clone());
        let hot = self.rng.u32(self.ranks());
        let hot_sleeps = self.machine.spares(self.spec, hot) && !origins.contains(&hot) && self.one_in(3);
        // Otherwise only the notifications themselves make the operations leave.
        let unlocks_at_once = hot_sleeps || self.one_in(3);
        let mut watches: Vec<_> = self.ranks().map(|_| Watch::default()).collect();
        self.stage(|this, rank| {
            if hot_sleeps {
                this.push(rank, Step::Barrier { is_asleep: false });
            }
            if !unlocks_at_once {
                let unchecked = this.rng.bool();
                this.call(rank, Call::LockAll { unchecked });
            }
            for lease in std::mem::take(&mut this.leases[rank as usize]) {
                this.notify_through(rank, &lease, unlocks_at_once, &mut watches[lease.target as usize]);
            }
            if hot_sleeps {
                this.push(rank, Step::Barrier { is_asleep: rank == hot });
            }
        });
        self.stage(|this, rank| this.watch(rank, std::mem::take(&mut watches[rank as usize])));
        if !unlocks_at_once {
            self.stage(|this, rank| this.call(rank, Call::UnlockAll));
        }
        self.barrier();
        self.stage(|this, rank| this.push(rank, Step::ExpectCounter { target: rank, counter: shared, value: 0 }));
    }

    fn notify_through(&mut self, origin: u32, lease: &Lease, has_own_lock: bool, watch: &mut Watch) {
        let (target, counter) = (lease.target, lease.lane as i32);
        if has_own_lock {
            let kind = pick(&mut self.rng, [Shared, Exclusive]);
            self.call(origin, Call::Lock { target, kind, unchecked: false });
        }
        let (mut reactions, mut due, mut used) = (Reactions::new(), Vec::new(), 0);
        for _ in 0..self.rng.u8(1..8) {
            let Some((mut access, span)) = self.next_access(lease, &mut used) else { break };
            let is_notified = !matches!(access.action, Action::CompareSwap(_)) && !self.one_in(3);
            access.counter = is_notified.then_some(counter);
            if !access.is_out_of_range {
                due.extend(self.reaction(lease, &access, span));
                reactions.extend(is_notified.then(|| std::mem::take(&mut due)));
            }
            self.maybe_compute(origin, 4);
            self.push(origin, Step::Access(access.into()));
            let alone = pick(&mut self.rng, [None, None, None, Some(counter), Some(self.map.lanes as i32)]);
            if alone.is_some() {
                let empty = Access::plain(target, Action::Put, 0, 0, Vec::new());
                self.push(origin, Step::Access(Access { counter: alone, ..empty }.into()));
                reactions.extend((alone == Some(counter)).then(|| std::mem::take(&mut due)));
                watch.shared_total += u64::from(alone != Some(counter));
            }
        }
        if has_own_lock || self.one_in(5) {
            let flush = Call::Flush { target: self.rng.bool().then_some(target), is_local: false };
            self.call(origin, if has_own_lock { Call::Unlock(target) } else { flush });
            self.push(origin, Step::ExpectCounter { target, counter, value: reactions.len() as u64 });
        }
        watch.lanes.push((counter, reactions));
    }

    /// An operation on a span of the lane behind the `used` bytes, if any is left.
    fn next_access(&mut self, lease: &Lease, used: &mut usize) -> Option<(Access, Range<usize>)> {
        let &Lease { target, lane, element, .. } = lease;
        let (action, size, room) = (self.action(element), element.size(), self.map.lane_bytes - *used);
        let is_single = matches!(action, Action::CompareSwap(_)) || action.is_atomic() && self.spec.single_intrinsic;
        let bytes = if is_single { size } else { self.size(size) }.min(room / size * size);
        let scatter = (bytes != 0).then(|| self.scatter(element, bytes, room))?;
        let (span, first) = (*used..*used + scatter.span, self.map.lane(lane).start + *used);
        *used = span.end;
        let mut access = Access { place: scatter.place(first), ..Access::plain(target, action, 0, bytes, Vec::new()) };
        access.has_request = self.one_in(4);
        access.is_out_of_range =
            first + scatter.span > self.map.tail(lane).start && !self.lanes[target as usize][lane].has_tail;
        let old = scatter.pack(&self.lanes[target as usize][lane].contents[span.clone()]);
        let new = self.supply_buffers(&mut access, element, old);
        if !access.is_out_of_range {
            scatter.unpack(&new, &mut self.lanes[target as usize][lane].contents[span.clone()]);
        }
        Some((access, span))
    }

    /// What the target does about an operation once a notification has covered it.
    fn reaction(&mut self, &Lease { target, lane, .. }: &Lease, access: &Access, span: Range<usize>) -> Vec<Step> {
        let (at, fresh) = (self.map.lane(lane).start + span.start, self.random_bytes(span.len()));
        let contents = &mut self.lanes[target as usize][lane].contents[span];
        let mut steps = vec![Step::Expect { target, at, bytes: Image(contents.to_vec()) }];
        if access.counter.is_some() {
            contents.copy_from_slice(&fresh);
            steps.push(Step::Store { at, bytes: Image(fresh) });
        }
        steps
    }

    fn watch(&mut self, rank: u32, Watch { lanes, shared_total }: Watch) {
        for (counter, reactions) in lanes {
            for (least, mut steps) in (1..).zip(reactions) {
                self.push(rank, Step::AwaitCounter { counter, least });
                steps.sort_by_key(|step| !matches!(step, Step::Expect { .. }));
                steps.into_iter().for_each(|step| self.push(rank, step));
            }
        }
        self.push(rank, Step::DrainCounter { counter: self.map.lanes as i32, total: shared_total });
    }
}
