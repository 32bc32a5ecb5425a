//! The counters of notified access, as their owner watches them.

use super::rank::Rank;
use crate::cluster::pause;
use osc_proto::Result;

impl Rank<'_> {
    fn succeed<T>(&self, outcome: Result<T>) -> T {
        outcome.unwrap_or_else(|error| self.fail(format_args!("a call on a counter failed: {error}")))
    }

    /// Looks often for a while, so that a counter which is early shows.
    fn poll_until(&self, mut is_over: impl FnMut() -> bool) {
        (0..).take_while(|_| !is_over()).for_each(|turns| pause(self.cluster.turn(turns / 8)));
    }

    pub(super) fn await_counter(&self, counter: i32, least: u64) {
        let window = self.window();
        if self.cluster.chance(30) {
            self.succeed(window.await_counter(counter, least));
        } else {
            self.poll_until(|| self.succeed(window.poll_counter(counter)) >= least);
        }
    }

    pub(super) fn drain_counter(&self, counter: i32, total: u64) {
        let (window, mut taken) = (self.window(), 0);
        self.poll_until(|| {
            taken += self.succeed(window.reset_counter(counter));
            taken >= total
        });
        self.demand(taken == total, format_args!("counter {counter}: resets have taken {taken} of {total}"));
    }

    pub(super) fn expect_counter(&self, target: u32, counter: i32, value: u64) {
        let found = self.succeed(self.cluster.process(target).window(self.window).counter_value(counter));
        self.demand(found == value, format_args!("counter {counter} of rank {target} is {found}, and not {value}"));
    }
}
