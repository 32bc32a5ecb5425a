//! This module has the calls that all ranks of a window make together: fence, free and `MPIX_Win_set_num_notify`.

use super::active::Active;
use super::host_barrier::HostBarrier;
use super::passive::Passive;
use super::state::Mode;
use super::targets::all;
use crate::channel::Level;
use crate::format::Flags;
use crate::route::Origin;
use crate::sync::{Arrival, Calls, Signal};
use crate::transport::Cause;
use crate::{Error, Habit, Result, error};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

/// A window keeps this for its collective calls.
#[derive(Default)]
pub(crate) struct Barriers {
    /// This rank has entered this many barriers.
    entered: AtomicU32,
    /// This rank has consumed this many fence signals in a window of two ranks.
    pair_fences: AtomicU64,
    /// The first barrier opens this. It holds None if the rank is alone on its host.
    host: OnceLock<Option<HostBarrier>>,
}

/// A `Barrier` gives access to the collective calls of a window.
#[derive(Clone, Copy)]
pub struct Barrier<'a> {
    pub(crate) active: Active<'a>,
    pub(crate) passive: Passive<'a>,
    pub(crate) counts: &'a Barriers,
}

impl<'a> Barrier<'a> {
    #[inline(always)]
    fn origin(self) -> &'a Origin {
        &self.active.targets.origin
    }

    /// Implements `MPI_Win_fence`. `is_last` stands for `MPI_MODE_NOSUCCEED`.
    ///
    /// No assertion saves the barrier. Even with `MPI_MODE_NOPRECEDE`, later operations must not reach a target that
    /// has not entered the fence.
    pub fn fence(self, is_last: bool) -> Result<()> {
        self.active.check_no_epoch().or_else(|error| self.origin().tolerate(Habit::FenceInsideEpoch, || error))?;
        let on_streams = self.active.targets.finish_streams();
        let (outcome, calls) = if self.active.targets.ranks() == 2 {
            self.fence_pair()?
        } else {
            (self.active.targets.flush_touched(Level::Remote), self.barrier(Calls::FENCE)?)
        };
        if self.active.targets.check_no_access_epoch().is_ok() {
            self.active.targets.mode.set(if is_last { Mode::Closed } else { Mode::Fence });
        }
        self.origin().tick();
        if calls.contains(Calls::FREE) {
            return Err(error!(Sync, "another rank is in MPI_Win_free: it has called MPI_Win_fence less often"));
        }
        if calls.contains(Calls::SET_COUNTERS) {
            return Err(error!(Sync, "another rank is in MPIX_Win_set_num_notify"));
        }
        on_streams.and(outcome)
    }

    /// Implements `MPIX_Win_set_num_notify`, which succeeds on all ranks or on none. `install` runs between two
    /// barriers.
    pub(crate) fn set_counters<T>(self, own: Result<T>, install: impl FnOnce(T)) -> Result<()> {
        let calls = self.barrier(Calls::SET_COUNTERS | if own.is_ok() { Calls::empty() } else { Calls::FAILED })?;
        if calls.intersects(Calls::FENCE | Calls::FREE) {
            return Err(error!(Sync, "another rank is in MPI_Win_fence or MPI_Win_free"));
        }
        let outcome = match own {
            Ok(_) if calls.contains(Calls::FAILED) => Err(error!(Other, "the call has failed on another rank")),
            own => own.map(install),
        };
        // The first barrier has shown that all ranks are in this call. So a fence signal that arrives now belongs to
        // the other rank's next call, and must not end this barrier.
        self.meet(Calls::SET_COUNTERS, |round, number| self.take_round(round, number))?;
        outcome
    }

    /// Does a fence in a window of two ranks. No third rank can overtake the operations there, so the signal travels
    /// behind them and nothing is acknowledged. Returns the outcome of the operations, and the call that the other rank
    /// is in.
    fn fence_pair(self) -> Result<(Result<()>, Calls)> {
        let other = 1 - self.origin().rank();
        let number = self.next_barrier();
        let link = self.active.targets.link(other).map_err(Error::fatal)?;
        // Gets must be complete before the signal: their results may land in this rank's window, where the other rank's
        // next epoch must find them.
        let level = link.route.level_before_signal().unwrap_or(Level::Results);
        // Those on this rank itself may be queued for its GPU too.
        let outcome = self.active.targets.flush_link(link, level).and(self.active.targets.finish_jobs());
        let outcome = outcome.and(self.active.signal_behind_operations(link, Flags::PAIR_FENCE));
        let calls = self.origin().wait_for(Cause::Fence, Some(other), || self.take_arrival(0, number));
        Ok((outcome.and(self.active.finish_sending(link)), calls))
    }

    /// Checks that the window may be freed. Call it before [`Self::close`]. After an error, nothing has changed.
    pub fn check_may_close(self) -> Result<()> {
        self.active.check_no_epoch().or_else(|error| self.origin().tolerate(Habit::FreeInsideEpoch, || error))
    }

    /// Implements `MPI_Win_free`. When this returns, even with an error, no rank uses this rank's side of the window
    /// any more.
    ///
    /// `end_access` runs after this rank's last access to other ranks' memory, and before they learn of that.
    pub fn close(self, end_access: impl FnOnce()) -> Result<()> {
        let outcome = self.active.on_stream().unpin().and(self.passive.unlock_everything());
        let outcome = outcome.and(self.active.targets.flush_touched(Level::Remote));
        let outcome =
            outcome.and(all(self.active.targets.links.entries(), |link| self.origin().run(link.route.close())));
        end_access();
        // A warning about a broken MPI rule may still be on its way to rank 0, which prints it.
        self.origin().await_sends(0);
        // If another rank is in a surplus fence, that fence fails. Its next call may be the free, so this rank repeats
        // the barrier until all are in it.
        while self.barrier(Calls::FREE)? != Calls::FREE {}
        if let Some(host) = self.host()? {
            host.leave(self.origin(), self.counts.entered.load(Relaxed).wrapping_add(1));
        }
        // Streams whose last message asked for no answer give their credit back here.
        self.origin().worklist().advance();
        outcome
    }

    fn next_barrier(self) -> u32 {
        let number = self.counts.entered.load(Relaxed).wrapping_add(1);
        self.counts.entered.store(number, Relaxed);
        self.origin().state().show_barriers(number);
        number
    }

    #[inline]
    fn host(self) -> Result<Option<&'a HostBarrier>> {
        if let Some(host) = self.counts.host.get() {
            return Ok(host.as_ref());
        }
        let opened = HostBarrier::open(self.origin())?;
        Ok(self.counts.host.get_or_init(|| opened).as_ref())
    }

    /// Runs a barrier, first within the host and then among the hosts' leaders. Each signal names the calls that its
    /// sender has heard of, so all ranks return the same set of calls.
    fn barrier(self, own: Calls) -> Result<Calls> {
        self.meet(own, |round, number| self.take_arrival(round, number))
    }

    #[inline]
    fn meet(self, own: Calls, arrival: impl Fn(u8, u32) -> Option<Calls>) -> Result<Calls> {
        let number = self.next_barrier();
        let cause = match own {
            Calls::FENCE => Cause::Fence,
            Calls::FREE => Cause::Free,
            _ => Cause::SetCounters,
        };
        let among_leaders = |calls| self.rounds(cause, number, calls, &arrival);
        match self.host()? {
            Some(host) => host.pass(self.origin(), cause, number, own, among_leaders),
            None => among_leaders(own),
        }
    }

    /// Runs a dissemination barrier among the leaders: in round `r`, each signals the one `2^r` hosts ahead.
    fn rounds(
        self,
        cause: Cause,
        number: u32,
        mut calls: Calls,
        arrival: impl Fn(u8, u32) -> Option<Calls>,
    ) -> Result<Calls> {
        let hosts = &self.origin().platform.topology().hosts;
        let (own, count) = (hosts.place(self.origin().rank()).group, hosts.group_count());
        let rounds = 0..count.next_power_of_two().ilog2() as u8;
        let ahead = |round: u8| hosts.leader((own + (1 << round)) % count);
        for round in rounds.clone() {
            self.active.signal(ahead(round), Signal::Round(round, Arrival::new(number, calls)))?;
            let behind = hosts.leader((own + count - (1 << round)) % count);
            calls |= self.origin().wait_for(cause, Some(behind), || arrival(round, number));
        }
        for round in rounds {
            self.origin().await_sends(ahead(round));
        }
        Ok(calls)
    }

    #[inline]
    fn take_round(self, round: u8, number: u32) -> Option<Calls> {
        let state = self.origin().state();
        let calls = state.arrival(round, number)?;
        // Fences of two ranks never overwrite this word. It is cleared here, or a fence would mistake it for its own
        // signal once the barrier numbers wrap.
        if self.active.targets.ranks() == 2 {
            state.raise(Signal::Round(round, Arrival::new(number, Calls::empty())), 0);
        }
        Some(calls)
    }

    /// Returns the calls that the rank behind has reported in this round, or None if its signal has not come. In a
    /// window of two ranks, a fence signals by adding to a count instead.
    #[inline]
    fn take_arrival(self, round: u8, number: u32) -> Option<Calls> {
        let state = self.origin().state();
        let taken = self.counts.pair_fences.load(Relaxed);
        // If both kinds of signal have come, the other rank's call for this barrier has failed, and its fence belongs
        // to the next barrier.
        let has_fence = state.count(Signal::PairFence, 0) != taken;
        let arrival = self.take_round(round, number);
        if !has_fence || arrival.is_some() {
            return arrival;
        }
        self.counts.pair_fences.store(taken + 1, Relaxed);
        Some(Calls::FENCE)
    }
}
