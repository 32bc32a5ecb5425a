//! Active-target epochs (fence, post, start, complete, wait), and the barrier that frees a window.

use super::epoch::{self, Mode};
use super::flush::all;
use super::{Link, Window};
use crate::message::Level;
use crate::message::wire::{Flags, Header, kind};
use crate::platform::{Cause, Path, Payload, Waiting};
use crate::sync::Signal;
use crate::{Error, Result, error};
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
        self.check_no_epoch()?;
        let outcome = if self.ranks() == 2 {
            self.fence_pair()
        } else {
            let outcome = self.flush_touched(Level::Remote);
            self.barrier(Cause::Fence).and(outcome)
        };
        self.mode.set(if is_last { Mode::Closed } else { Mode::Fence });
        self.tick();
        outcome
    }

    /// With two ranks, no third can overtake, so the signal travels behind the operations and nothing is acknowledged.
    fn fence_pair(&self) -> Result<()> {
        let other = 1 - self.rank();
        let link = self.link(other).map_err(Error::fatal)?;
        let fences = self.pair_fences.load(Relaxed) + 1;
        self.pair_fences.store(fences, Relaxed);
        // Results may land in this rank's window, where the other's next epoch must find them.
        let level = if self.level_before_signal(link) == Level::Remote { Level::Remote } else { Level::Local };
        let outcome = self.flush_link(link, level);
        self.signal_behind_operations(link, Flags::PAIR_FENCE);
        self.await_signal(Signal::PairFence, fences, Cause::Fence, Some(other));
        outcome.and(self.let_go(link))
    }

    /// Refuses, with nothing changed, if an epoch other than a fence's is open.
    pub fn check_no_epoch(&self) -> Result<()> {
        self.check_no_access_epoch()?;
        if self.exposure.lock().is_open { Err(error!(Sync, "the epoch of MPI_Win_post is still open")) } else { Ok(()) }
    }

    /// When this returns, also with an error, no rank uses this rank's side of the window any more.
    pub fn close(&self) -> Result<()> {
        let outcome = self.flush_touched(Level::Drained);
        self.barrier(Cause::Free).and(outcome)
    }

    /// A dissemination barrier.
    fn barrier(&self, cause: Cause) -> Result<()> {
        let (rank, ranks) = (u64::from(self.rank()), u64::from(self.ranks()));
        let barriers = self.barriers.load(Relaxed) + 1;
        self.barriers.store(barriers, Relaxed);
        let rounds = 0..ranks.next_power_of_two().ilog2() as u8;
        let ahead = |round: u8| ((rank + (1 << round)) % ranks) as u32;
        for round in rounds.clone() {
            self.signal(ahead(round), Signal::Round(round))?;
            let behind = (rank + ranks - (1 << round)) % ranks;
            self.await_signal(Signal::Round(round), barriers, cause, Some(behind as u32));
        }
        rounds.for_each(|round| self.await_sends(ahead(round)));
        Ok(())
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
        let (kind, sequence) =
            if let Signal::Round(round) = signal { (kind::ROUND, round.into()) } else { (kind::POST, 0) };
        let header =
            Header { kind, sequence, window: self.platform.window_id(rank), source: self.rank(), ..Header::default() };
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
