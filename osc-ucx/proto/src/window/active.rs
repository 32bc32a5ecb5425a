//! Active-target epochs (fence, post, start, complete, wait), and the barrier that frees a window.

use super::epoch::{self, Mode};
use super::flush::all;
use super::{Link, Window};
use crate::message::Level;
use crate::message::wire::{Flags, Header, kind};
use crate::platform::{Cause, Path, Payload, Waiting};
use crate::sync::{Arrival, Calls, Signal};
use crate::{Error, Habit, Result, error};
use std::sync::atomic::Ordering::Relaxed;
use zerocopy::IntoBytes;

/// The epoch of `start`.
#[derive(Default)]
pub(super) struct Access {
    targets: Vec<u32>,
    /// False under `MPI_MODE_NOCHECK`.
    uses_posts: bool,
}

/// The epoch of `post`.
#[derive(Default)]
pub(super) struct Exposure {
    origins: Vec<u32>,
    is_open: bool,
    /// The completes of all epochs so far.
    expected: u64,
}

impl Window {
    /// `is_last` is `MPI_MODE_NOSUCCEED`. No other assertion saves a step: even after `MPI_MODE_NOPRECEDE`, operations
    /// must not reach a target that has not entered the fence.
    pub fn fence(&self, is_last: bool) -> Result<()> {
        self.check_no_epoch().or_else(|error| self.excuse(Habit::FenceInsideEpoch, || error))?;
        let (outcome, calls) = if self.ranks() == 2 {
            self.fence_pair()?
        } else {
            (self.flush_touched(Level::Remote), self.barrier(Calls::FENCE)?)
        };
        if self.check_no_access_epoch().is_ok() {
            self.mode.set(if is_last { Mode::Closed } else { Mode::Fence });
        }
        self.tick();
        if calls.contains(Calls::FREE) {
            return Err(error!(Sync, "another rank is in MPI_Win_free: it has called MPI_Win_fence less often"));
        }
        outcome
    }

    /// With two ranks, no third can overtake, so the signal travels behind the operations and nothing is acknowledged.
    /// Returns the outcome of the operations, and the other rank's call.
    fn fence_pair(&self) -> Result<(Result<()>, Calls)> {
        let (other, number) = (1 - self.rank(), self.next_barrier());
        let link = self.link(other).map_err(Error::fatal)?;
        // Results may land in this rank's window, where the other's next epoch must find them.
        let level = if self.level_before_signal(link) == Level::Remote { Level::Remote } else { Level::Local };
        let outcome = self.flush_link(link, level);
        self.signal_behind_operations(link, Flags::PAIR_FENCE);
        let calls = self.wait_for(Cause::Fence, Some(other), || self.take_arrival(0, number));
        Ok((outcome.and(self.let_go(link)), calls))
    }

    /// Refuses, with nothing changed, if an epoch other than a fence's is open.
    fn check_no_epoch(&self) -> Result<()> {
        self.check_no_access_epoch()?;
        if self.exposure.lock().is_open { Err(error!(Sync, "the epoch of MPI_Win_post is still open")) } else { Ok(()) }
    }

    /// Comes before [`Self::close`]. After an error, nothing has changed.
    pub fn check_may_close(&self) -> Result<()> {
        self.check_no_epoch().or_else(|error| self.excuse(Habit::FreeInsideEpoch, || error))
    }

    /// When this returns, also with an error, no rank uses this rank's side of the window any more.
    pub fn close(&self) -> Result<()> {
        let outcome = self.unlock_everything().and(self.flush_touched(Level::Drained));
        // A warning may be on its way to rank 0.
        self.await_sends(0);
        // A rank with a fence too many gets an error there, and may come here next.
        while self.barrier(Calls::FREE)? != Calls::FREE {}
        // Streams whose last message asked for no answer give their credit back here.
        self.agenda().advance();
        outcome
    }

    fn next_barrier(&self) -> u32 {
        let number = self.barriers.load(Relaxed).wrapping_add(1);
        self.barriers.store(number, Relaxed);
        number
    }

    /// A dissemination barrier. Each signal tells which calls its sender has heard of, so all ranks return the same.
    fn barrier(&self, own: Calls) -> Result<Calls> {
        let (rank, ranks, number) = (u64::from(self.rank()), u64::from(self.ranks()), self.next_barrier());
        let cause = if own == Calls::FREE { Cause::Free } else { Cause::Fence };
        let rounds = 0..ranks.next_power_of_two().ilog2() as u8;
        let ahead = |round: u8| ((rank + (1 << round)) % ranks) as u32;
        let mut calls = own;
        for round in rounds.clone() {
            self.signal(ahead(round), Signal::Round(round, Arrival::new(number, calls)))?;
            let behind = (rank + ranks - (1 << round)) % ranks;
            calls |= self.wait_for(cause, Some(behind as u32), || self.take_arrival(round, number));
        }
        rounds.for_each(|round| self.await_sends(ahead(round)));
        Ok(calls)
    }

    /// The calls that the rank behind reports for a barrier, once it has. Of two ranks, one in a fence only counts up.
    #[inline]
    fn take_arrival(&self, round: u8, number: u32) -> Option<Calls> {
        let (state, taken) = (&self.inbox.exposure.state, self.pair_fences.load(Relaxed));
        if state.count(Signal::PairFence, 0) == taken {
            return state.arrival(round, number);
        }
        self.pair_fences.store(taken + 1, Relaxed);
        Some(Calls::FENCE)
    }

    /// Never waits. `unchecked` is `MPI_MODE_NOCHECK`.
    pub fn post(&self, origins: &[u32], unchecked: bool) -> Result<()> {
        let mut exposure = self.exposure.lock();
        if exposure.is_open {
            return Err(error!(Sync, "the epoch of an earlier MPI_Win_post is still open"));
        }
        origins.iter().try_for_each(|&rank| self.check_rank(rank))?;
        exposure.is_open = true;
        exposure.expected += origins.len() as u64;
        origins.clone_into(&mut exposure.origins);
        drop(exposure);
        if unchecked { Ok(()) } else { all(origins, |&rank| self.signal(rank, Signal::Post)) }
    }

    /// Never waits: the first operation on each target does.
    pub fn start(&self, targets: &[u32], unchecked: bool) -> Result<()> {
        self.check_no_access_epoch()?;
        targets.iter().try_for_each(|&rank| self.link(rank).map(drop))?;
        let mut access = self.access.lock();
        targets.clone_into(&mut access.targets);
        access.uses_posts = !unchecked;
        let state = if unchecked { epoch::Access::Started } else { epoch::Access::AwaitsPost };
        self.links_to(targets).for_each(|link| link.access.set(state));
        self.mode.set(Mode::Start);
        Ok(())
    }

    pub fn complete(&self) -> Result<()> {
        if self.mode.get() != Mode::Start {
            return Err(error!(Sync, "no epoch of MPI_Win_start is open"));
        }
        let access = self.access.lock();
        let conclude = |link: &Link| {
            // A complete that came before its post would be counted in the target's earlier epoch.
            let posted = if link.access.get() == epoch::Access::AwaitsPost { self.open_access(link) } else { Ok(()) };
            link.posts.store(link.posts.load(Relaxed) ^ u64::from(access.uses_posts), Relaxed);
            link.access.set(epoch::Access::Closed);
            self.signal_behind_operations(link, Flags::COMPLETE);
            posted
        };
        let outcome = self.flush_each(&access.targets, |link| self.level_before_signal(link), conclude);
        let outcome = outcome.and(all(self.links_to(&access.targets), |link| self.let_go(link)));
        self.mode.set(Mode::Closed);
        self.tick();
        outcome
    }

    /// `MPI_Win_wait`.
    pub fn wait_for_origins(&self) -> Result<()> {
        let (expected, only) = self.awaited_completes()?;
        self.await_signal(Signal::Complete, expected, Cause::Complete, only);
        let mut exposure = self.exposure.lock();
        // Replies to gets must not be left waiting for this rank's next call.
        exposure.origins.iter().for_each(|&rank| self.await_sends(rank));
        exposure.is_open = false;
        Ok(())
    }

    /// `MPI_Win_test`.
    pub fn test_origins(&self) -> Result<bool> {
        let (expected, _) = self.awaited_completes()?;
        let is_drained = || self.exposure.lock().origins.iter().all(|&rank| self.inbox.wire.is_drained(rank));
        let is_over = || self.inbox.exposure.state.count(Signal::Complete, 0) >= expected && is_drained();
        if !is_over() {
            self.platform.relax(&mut Waiting::new(Cause::Complete, None));
            self.tick();
        }
        Ok(is_over().then(|| self.exposure.lock().is_open = false).is_some())
    }

    /// The count to wait for, and the origin if there is only one.
    fn awaited_completes(&self) -> Result<(u64, Option<u32>)> {
        let exposure = self.exposure.lock();
        let only = if let [origin] = exposure.origins[..] { Some(origin) } else { None };
        exposure
            .is_open
            .then_some((exposure.expected, only))
            .ok_or_else(|| error!(Sync, "no epoch of MPI_Win_post is open"))
    }

    fn links_to<'a>(&'a self, ranks: &'a [u32]) -> impl Iterator<Item = &'a Link> {
        ranks.iter().filter_map(|&rank| self.links.get(rank))
    }

    /// A signal that is ordered after nothing but this CPU's stores.
    fn signal(&self, rank: u32, signal: Signal) -> Result<()> {
        if let Some(state) =
            if self.platform.is_neighbour(rank) { self.link(rank).map_err(Error::fatal)?.state } else { None }
        {
            state.raise(signal, self.rank());
            return Ok(());
        }
        let (kind, sequence, cursor) = match signal {
            Signal::Round(round, Arrival(arrival)) => (kind::ROUND, round.into(), arrival),
            _ => (kind::POST, 0, 0),
        };
        let (window, source) = (self.platform.window_id(rank), self.rank());
        let header = Header { kind, sequence, cursor, window, source, ..Header::default() };
        self.inbox.wire.send(rank, header.as_bytes(), Payload::Copied(&[]));
        Ok(())
    }

    /// How complete a link's operations must be before a signal may follow them.
    fn level_before_signal(&self, link: &Link) -> Level {
        match link.path {
            Path::Rdma => Level::Remote,
            // Only the acknowledgement can report memory that is not attached.
            Path::Message if self.shape.is_dynamic => Level::Remote,
            _ => Level::Returned,
        }
    }

    fn signal_behind_operations(&self, link: &Link, flags: Flags) {
        let queue = link.outbox.as_ref().filter(|outbox| link.state.is_none() || !outbox.is_settled(Level::Drained));
        match (queue, link.state.zip(flags.signal())) {
            (Some(outbox), _) => {
                outbox.signal(link.destination(true), flags, self.agenda());
                self.touch(link);
            }
            (None, Some((state, signal))) => drop(state.raise(signal, self.rank())),
            (None, None) => unreachable!("a link has an outbox or a mapped state"),
        }
    }

    /// Waits until the caller's buffers are free, and the target can finish without this rank.
    fn let_go(&self, link: &Link) -> Result<()> {
        let Some(outbox) = &link.outbox else { return Ok(()) };
        let outcome = self.flush_link(link, Level::Local);
        self.wait(Cause::Credit, Some(link.rank), || outbox.are_signals_sent());
        self.await_sends(link.rank);
        outcome
    }

    fn await_signal(&self, signal: Signal, count: u64, cause: Cause, from: Option<u32>) {
        self.wait(cause, from, || self.inbox.exposure.state.count(signal, 0) >= count);
    }

    fn await_sends(&self, rank: u32) {
        self.wait(Cause::Send, Some(rank), || self.inbox.wire.is_drained(rank));
    }
}
