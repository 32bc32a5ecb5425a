//! Rounds of passive-target epochs.

use super::writer::Writer;
use super::{Access, Call, Image, Step, Visit, pick};
use osc_proto::policy::RouteKind;
use osc_proto::sync::LockKind::{self, Exclusive, Shared};
use osc_proto::{Action, Tuning};

impl Writer<'_> {
    /// Shared locks that stay open while other windows are used.
    pub fn shared_round(&mut self) {
        let own_lanes = self.lease_to_anyone();
        let locked: Vec<_> = self.ranks().map(|_| self.rng.bool().then(|| self.some_ranks())).collect();
        self.stage(|this, rank| {
            let unchecked = this.one_in(4);
            match &locked[rank as usize] {
                None => this.call(rank, Call::LockAll { unchecked }),
                Some(targets) => {
                    targets.iter().for_each(|&target| this.call(rank, Call::Lock { target, kind: Shared, unchecked }))
                }
            }
            this.use_locally(rank, &own_lanes[rank as usize]);
        });
        for _ in 0..2 {
            self.stage(|this, rank| {
                let targets = locked[rank as usize].clone().unwrap_or_else(|| this.ranks().collect());
                this.work(rank, &targets, true);
            });
        }
        self.stage(|this, rank| match &locked[rank as usize] {
            None => this.unlock(rank, None),
            Some(targets) => targets.iter().for_each(|&target| this.unlock(rank, Some(target))),
        });
    }

    /// An origin times a ring against cross-memory attach only after a thousand large operations. Comes first of all
    /// rounds, while the lanes are zero.
    pub fn warm_up_round(&mut self) {
        let (origin, target) = (self.rng.u32(self.ranks()), self.rng.u32(self.ranks()));
        if self.machine.route(self.spec, origin, target) != RouteKind::Ring {
            return;
        }
        self.barrier();
        self.stage(|_, _| {});
        self.call(origin, Call::LockAll { unchecked: true });
        for bytes in [4096; 1100] {
            let get = Access::plain(target, Action::Get, self.map.lane(0).start, bytes, Vec::new());
            self.push(origin, Step::Access(Box::new(Access { expected: Image(vec![0; bytes]), ..get })));
            self.push(origin, Step::Call(Call::Flush { target: Some(target), is_local: false }));
        }
        self.call(origin, Call::UnlockAll);
    }

    /// Readers and writers, mostly on one target, which may sleep through it all.
    pub fn contended_round(&mut self) {
        let hot = self.rng.u32(self.ranks());
        let hot_sleeps = self.machine.spares(self.spec, hot) && self.one_in(3);
        // A rank that holds several locks could deadlock with a lazy `lock_all`, which takes its own in any order.
        let has_lock_all = self.rng.bool();
        let may_mix = !self.spec.has_lazy_locks;
        let own_lanes = self.lease_to_anyone();
        self.stage(|this, rank| {
            if hot_sleeps {
                // Earlier stages, also of other windows, may need the sleeper.
                this.push(rank, Step::Barrier { is_asleep: false });
            }
            this.use_locally(rank, &own_lanes[rank as usize]);
            if !(hot_sleeps && rank == hot) && this.one_in(3) {
                this.earn_lease(rank);
            }
            for _ in 0..if hot_sleeps && rank == hot { 0 } else { this.rng.u8(1..4) } {
                match this.rng.u8(..6) {
                    0 if has_lock_all => this.lock_all_epoch(rank, hot),
                    0 | 2 if may_mix || !has_lock_all => {
                        let targets = this.some_ranks();
                        this.lock_epoch(rank, &targets);
                    }
                    1 => {
                        let target = this.rng.u32(this.ranks());
                        this.lock_epoch(rank, &[target]);
                    }
                    _ => this.lock_epoch(rank, &[hot]),
                }
            }
            if hot_sleeps {
                this.push(rank, Step::Barrier { is_asleep: rank == hot });
            }
        });
    }

    /// One rank asks for a lock that all others take over and over.
    pub fn siege_round(&mut self) {
        let (victim, target) = (self.rng.u32(self.ranks()), self.rng.u32(self.ranks()));
        // None stands for `lock_all`.
        let (shared, exclusive) = (Some(Shared), Some(Exclusive));
        let pairs =
            [(exclusive, shared), (exclusive, exclusive), (shared, exclusive), (exclusive, None), (None, exclusive)];
        let (kind, rivals) = pick(&mut self.rng, pairs);
        self.sieges += 1;
        self.barrier();
        self.stage(|this, rank| {
            if rank != victim {
                if this.rng.bool() {
                    this.earn_lease(rank);
                }
                return this.push(rank, Step::Besiege { target, kind: rivals, until: this.sieges });
            }
            let (lock, unlock) = Call::epoch(target, kind);
            let steps = [
                Step::Compute(100_000),
                Step::Call(lock),
                Step::Visit { target, kind: kind.unwrap_or(Shared), how: Visit::Flushed },
                Step::Relieve,
                Step::Call(unlock),
            ];
            steps.into_iter().for_each(|step| this.push(rank, step));
        });
    }

    /// Ranks get leases, and hold shared locks until a writer has had an exclusive lock on another target. One of them
    /// may sleep meanwhile. The writer then asks for a lock that they hold, while they come and go.
    pub fn leased_round(&mut self) {
        let [writer, sleeper, read, written] = [(); 4].map(|()| self.rng.u32(self.ranks()));
        let has_sleeper = sleeper != writer && self.machine.spares(self.spec, sleeper) && self.rng.bool();
        let early_writes = pick(&mut self.rng, [0, 0, 1, 2]);
        let barrier = |this: &mut Self, rank, is_asleep| this.push(rank, Step::Barrier { is_asleep });
        self.lease_to_anyone();
        self.stage(|this, rank| {
            let mut held = if rank == writer { Vec::new() } else { this.some_ranks() };
            held.retain(|&target| target != written);
            this.earn_lease(rank);
            barrier(this, rank, false);
            for &target in &held {
                this.visit_under(rank, target, Shared);
            }
            for _ in 0..early_writes {
                barrier(this, rank, false);
                if rank == writer {
                    this.visit_under(rank, written, Exclusive);
                    this.unlock(rank, Some(written));
                }
                barrier(this, rank, has_sleeper && rank == sleeper);
                // The next switch then meets locks that are adopted already, or has new leases to end.
                if !held.contains(&rank) {
                    this.earn_lease(rank);
                }
            }
            barrier(this, rank, false);
            if rank == writer {
                this.visit_under(rank, read, Exclusive);
                return this.unlock(rank, Some(read));
            }
            held.iter().for_each(|&target| this.unlock(rank, Some(target)));
            for _ in 0..this.rng.u8(..30) {
                let (lock, unlock) = Call::epoch(read, (!this.one_in(4)).then_some(Shared));
                this.call(rank, lock);
                this.maybe_visit(rank, read, Shared);
                this.call(rank, unlock);
            }
        });
    }

    fn visit_under(&mut self, rank: u32, target: u32, kind: LockKind) {
        self.call(rank, Call::Lock { target, kind, unchecked: false });
        self.push(rank, Step::Visit { target, kind, how: Visit::Flushed });
    }

    /// Takes enough shared locks for a first lease, and often for a second try or a later lease.
    fn earn_lease(&mut self, rank: u32) {
        let (lock, unlock) = Call::epoch(rank, Some(Shared));
        for _ in 0..(Tuning::LOCKS_BEFORE_LEASE + 2) * pick(&mut self.rng, [1, 3, 7]) {
            self.push(rank, Step::Call(lock.clone()));
            self.push(rank, Step::Call(unlock.clone()));
        }
    }

    /// `targets` ascend. A lazy lock may be put off until a flush, so one follows each to keep that order.
    fn lock_epoch(&mut self, rank: u32, targets: &[u32]) {
        for &target in targets {
            let kind = pick(&mut self.rng, [Shared, Exclusive]);
            self.call(rank, Call::Lock { target, kind, unchecked: false });
            if targets.len() > 1 && self.spec.has_lazy_locks {
                self.call(rank, Call::Flush { target: Some(target), is_local: false });
            }
            self.maybe_visit(rank, target, kind);
        }
        if self.rng.bool() {
            self.work(rank, targets, true);
        }
        let mut targets = targets.to_vec();
        self.rng.shuffle(&mut targets);
        targets.into_iter().for_each(|target| self.unlock(rank, Some(target)));
    }

    fn lock_all_epoch(&mut self, rank: u32, hot: u32) {
        self.call(rank, Call::LockAll { unchecked: false });
        self.maybe_visit(rank, hot, Shared);
        self.work(rank, &self.ranks().collect::<Vec<_>>(), true);
        self.unlock(rank, None);
    }

    fn maybe_visit(&mut self, rank: u32, target: u32, kind: LockKind) {
        let how = match self.rng.u8(..8) {
            0 => return,
            1..4 if rank == target => Visit::Local,
            1 | 2 if kind == Exclusive => Visit::Blind,
            1..4 => Visit::Read,
            _ => Visit::Flushed,
        };
        self.push(rank, Step::Visit { target, kind, how });
    }

    fn unlock(&mut self, rank: u32, target: Option<u32>) {
        self.call(rank, target.map_or(Call::UnlockAll, Call::Unlock));
        self.settle(rank, target, false);
    }
}
