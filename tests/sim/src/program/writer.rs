//! Writes one window's part of a program, round by round, and keeps what each lane must hold.

use super::lease::Lease;
use super::{Call, Image, Map, Step, pick};
use crate::cluster::{Flavor, Machine, WindowSpec};
use fastrand::Rng;
use osc_data::Element;

/// The steps of each rank. Other windows' stages may come between two stages.
type Stage = Vec<Vec<Step>>;

#[derive(Clone)]
pub(super) struct Lane {
    pub contents: Vec<u8>,
    pub has_tail: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Round {
    Fence,
    Group,
    Shared,
    Contended,
    Siege,
    Leased,
}

pub(super) struct Writer<'a> {
    pub rng: Rng,
    pub machine: &'a Machine,
    pub spec: WindowSpec,
    pub map: Map,
    /// By target, then by number.
    pub lanes: Vec<Vec<Lane>>,
    /// The lanes that each origin uses in this epoch.
    pub leases: Vec<Vec<Lease>>,
    pub sieges: u32,
    stages: Vec<Stage>,
}

impl<'a> Writer<'a> {
    pub fn new(rng: Rng, machine: &'a Machine, spec: WindowSpec, map: Map) -> Self {
        let lanes =
            vec![vec![Lane { contents: vec![0; map.lane_bytes], has_tail: true }; map.lanes]; machine.hosts.len()];
        Self { rng, machine, spec, map, lanes, leases: Vec::new(), sieges: 0, stages: Vec::new() }
    }

    pub fn write(mut self) -> Vec<Stage> {
        use Round::*;
        self.stage(Self::attach_all);
        if self.machine.cross_memory && self.one_in(12) {
            self.warm_up_round();
        }
        // Only on such a machine does the kernel cut writes short, and only rivals show a lock that is given up then.
        if self.machine.cross_memory && self.machine.progress_thread {
            self.hot_counter_round();
        }
        self.maybe_offer_rounds();
        let mut previous = Shared;
        for _ in 0..self.rng.u8(1..=4) {
            let round = match pick(&mut self.rng, [Fence, Fence, Group, Group, Shared, Contended, Contended, Leased]) {
                Contended if self.rng.u8(..12) == 0 => Siege,
                round => round,
            };
            if !matches!((previous, round), (Fence, _) | (_, Fence) | (Group, Group)) {
                self.barrier();
            }
            match round {
                Fence => self.fence_round(),
                Group => self.group_round(),
                Shared => self.shared_round(),
                Contended => self.contended_round(),
                Siege => self.siege_round(),
                Leased => self.leased_round(),
            }
            previous = round;
        }
        for _ in 0..pick(&mut self.rng, [0, 0, 1, 1, 2]) {
            self.notified_round();
        }
        self.stage(|this, rank| {
            this.call(rank, Call::Close);
            (0..this.map.lanes).for_each(|lane| this.expect_lane(rank, lane));
            this.push(rank, Step::Free);
        });
        self.stages
    }

    pub fn ranks(&self) -> std::ops::Range<u32> {
        0..self.machine.ranks()
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    /// Some of the ranks, in ascending order.
    pub fn some_ranks(&mut self) -> Vec<u32> {
        let odds = self.rng.u32(1..4);
        self.ranks().filter(|_| self.one_in(odds)).collect()
    }

    pub fn random_bytes(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.rng.fill(&mut bytes);
        bytes
    }

    pub fn stage(&mut self, mut write: impl FnMut(&mut Self, u32)) {
        self.stages.push(self.ranks().map(|_| Vec::new()).collect());
        self.ranks().for_each(|rank| write(self, rank));
    }

    pub fn push(&mut self, rank: u32, step: Step) {
        self.stages.last_mut().expect("a stage is open")[rank as usize].push(step);
    }

    pub fn call(&mut self, rank: u32, call: Call) {
        self.maybe_compute(rank, 8);
        self.push(rank, Step::Call(call));
    }

    pub fn maybe_compute(&mut self, rank: u32, odds: u32) {
        if self.one_in(odds) {
            let longest = pick(&mut self.rng, [5_000, 50_000, 50_000, 1_000_000]);
            let nanoseconds = self.rng.u64(..longest);
            self.push(rank, Step::Compute(nanoseconds));
        }
    }

    pub fn barrier(&mut self) {
        self.stage(|this, rank| this.push(rank, Step::Barrier { is_asleep: false }));
    }

    /// Gives most lanes to one of the origins that `origins_of` names for their target. Returns the other lanes.
    pub fn lease_lanes(&mut self, origins_of: impl Fn(u32) -> Vec<u32>) -> Vec<Vec<usize>> {
        self.leases = self.ranks().map(|_| Vec::new()).collect();
        let mut unleased = vec![Vec::new(); self.leases.len()];
        for target in self.ranks() {
            let origins = origins_of(target);
            for lane in 0..self.map.lanes {
                let element = pick(&mut self.rng, [Element::U8, Element::U16, Element::U32, Element::U64]);
                match self.rng.choice(&origins).filter(|_| !self.one_in(4)) {
                    Some(&origin) => self.leases[origin as usize].push(Lease::new(target, lane, element)),
                    None => unleased[target as usize].push(lane),
                }
            }
        }
        unleased
    }

    pub fn lease_to_anyone(&mut self) -> Vec<Vec<usize>> {
        let ranks = self.ranks();
        self.lease_lanes(|_| ranks.clone().collect())
    }

    /// Loads and stores on lanes that nobody else may touch now: earlier operations are in, and later ones stay out.
    pub fn use_locally(&mut self, rank: u32, lanes: &[usize]) {
        lanes.iter().for_each(|&lane| self.expect_lane(rank, lane));
        self.maybe_compute(rank, 3);
        for &lane in lanes {
            if self.one_in(3) {
                self.expect_lane(rank, lane);
            } else if self.one_in(2) {
                let bytes = self.random_bytes(self.map.lane_bytes);
                self.lanes[rank as usize][lane].contents.clone_from(&bytes);
                self.push(rank, Step::Store { at: self.map.lane(lane).start, bytes: Image(bytes) });
            }
            if self.spec.flavor == Flavor::Dynamic && self.one_in(3) {
                let (has_tail, tail) = (&mut self.lanes[rank as usize][lane].has_tail, self.map.tail(lane));
                *has_tail = !*has_tail;
                let call = if *has_tail { Call::Attach(tail) } else { Call::Detach(tail.start) };
                self.call(rank, call);
            }
        }
    }

    /// Fills the region log while others read it.
    pub fn maybe_churn(&mut self, rank: u32) {
        if self.spec.flavor == Flavor::Dynamic && self.one_in(10) {
            for _ in 0..self.rng.u8(1..30) {
                self.push(rank, Step::Call(Call::Attach(self.map.spare())));
                self.push(rank, Step::Call(Call::Detach(self.map.spare().start)));
            }
        }
    }

    fn expect_lane(&mut self, rank: u32, lane: usize) {
        let bytes = Image(self.lanes[rank as usize][lane].contents.clone());
        self.push(rank, Step::Expect { target: rank, at: self.map.lane(lane).start, bytes });
    }

    fn attach_all(&mut self, rank: u32) {
        if self.spec.flavor == Flavor::Dynamic {
            self.call(rank, Call::Attach(0..self.map.record().end));
            for lane in 0..self.map.lanes {
                self.call(rank, Call::Attach(self.map.lane(lane).start..self.map.tail(lane).start));
                self.call(rank, Call::Attach(self.map.tail(lane)));
            }
        }
    }
}
