//! Rounds of active-target epochs.

use super::Call;
use super::writer::Writer;

impl Writer<'_> {
    pub fn fence_round(&mut self) {
        let everyone: Vec<_> = self.ranks().collect();
        for _ in 0..self.rng.u8(1..=3) {
            self.stage(|this, rank| this.call(rank, Call::Fence { is_last: false }));
            let own_lanes = self.lease_to_anyone();
            self.stage(|this, rank| {
                let own_lanes = &own_lanes[rank as usize];
                this.use_locally(rank, own_lanes);
                this.work(rank, &everyone, false);
                if let Some(&lane) = own_lanes.first().filter(|_| this.one_in(2)) {
                    this.get_into_window(rank, lane);
                }
            });
        }
        let is_last = self.rng.bool();
        self.stage(|this, rank| this.call(rank, Call::Fence { is_last }));
    }

    /// Post, start, complete and wait, between random groups.
    pub fn group_round(&mut self) {
        let all_lanes: Vec<_> = (0..self.map.lanes).collect();
        for _ in 0..self.rng.u8(1..=3) {
            let origins: Vec<_> = self.ranks().map(|_| self.some_ranks()).collect();
            let ranks = self.ranks();
            let targets_of =
                |rank| -> Vec<_> { ranks.clone().filter(|&t| origins[t as usize].contains(&rank)).collect() };
            let unchecked = self.one_in(5);
            self.stage(|this, rank| {
                this.use_locally(rank, &all_lanes);
                this.call(rank, Call::Post { origins: origins[rank as usize].clone(), unchecked });
            });
            if unchecked {
                self.barrier();
            }
            self.lease_lanes(|target| origins[target as usize].clone());
            self.stage(|this, rank| {
                let mut targets = targets_of(rank);
                this.rng.shuffle(&mut targets);
                this.call(rank, Call::Start { targets, unchecked });
                this.work(rank, &targets_of(rank), false);
            });
            self.stage(|this, rank| this.call(rank, Call::Complete));
            self.stage(|this, rank| {
                let call = if this.one_in(3) { Call::TestUntilDone } else { Call::Wait };
                this.call(rank, call);
            });
        }
    }
}
