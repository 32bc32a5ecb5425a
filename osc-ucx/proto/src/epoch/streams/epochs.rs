//! Post, start, complete and wait on a stream.

use super::host_job::HostJob;
use super::timeline::{Call, Owner};
use super::{OnStream, Recorded};
use crate::epoch::link::Link;
use crate::epoch::state::{Access, Mode};
use crate::memory::{Location, SharedWords, Stream};
use crate::step::Cause;
use crate::sync::word::{self, stream};
use crate::{Action, Operation, Result, error};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

/// The ranks of a group that share words with this one's streams, with their seats, and the others.
struct Split {
    near: Vec<(u32, usize)>,
    far: Vec<u32>,
}

impl OnStream<'_> {
    /// Implements `MPIX_Win_post_stream`.
    pub fn post(self, origins: &[u32], stream: Stream) -> Result<()> {
        self.0.check_may_post(origins)?;
        let (call, Split { near, far }) = (Call::begin(self, stream)?, self.split(origins));
        // The helper thread may open no route, since that can call Open MPI.
        let has_route = |rank: &&u32| **rank == self.origin().rank() || self.origin().platform.is_neighbour(**rank);
        far.iter().filter(has_route).try_for_each(|&rank| self.0.targets.link(rank).map(drop))?;
        self.0.expose(origins, far.len(), true);
        call.run(false, |call| {
            for (_, seat) in near {
                call.count_up(call.own(), stream::POSTS + stream::PER_SEAT * seat)?;
            }
            if far.is_empty() { Ok(()) } else { call.on_host(HostJob::Post { far_origins: far }) }
        })
    }

    /// Implements `MPI_Win_start` with `MPIX_MODE_STREAM`.
    pub fn start(self, ranks: &[u32]) -> Result<()> {
        let targets = self.0.targets;
        targets.check_no_access_epoch()?;
        self.device()?;
        ranks.iter().try_for_each(|&rank| targets.link(rank).map(Link::note_device))?;
        self.streams()?;
        ranks.clone_into(&mut self.0.groups.access.lock().targets);
        targets.links_to(ranks).for_each(|link| link.access.set(Access::OnStream));
        targets.mode.set(Mode::StartOnStream);
        Ok(())
    }

    /// Keeps an operation for the end of its epoch.
    #[cold]
    pub(crate) fn record(self, link: &Link, operation: &Operation) -> Result<()> {
        if let Action::CompareSwap(_) = operation.action {
            return Err(error!(Sync, "a compare-and-swap reads its operands at once, so it cannot wait for a stream"));
        }
        self.streams().map(|streams| streams.recorded.lock().push(self.plan(link, operation.clone())))
    }

    pub(super) fn plan(self, link: &Link, operation: Operation) -> Recorded {
        let may_be_direct = !operation.range.is_empty() && self.seat(link.rank).is_some();
        let job = may_be_direct.then(|| link.route.job(self.origin(), &operation)).flatten();
        Recorded { rank: link.rank, operation, job }
    }

    /// Implements `MPIX_Win_complete_stream`.
    pub fn complete(self, stream: Stream) -> Result<()> {
        let targets = self.0.targets;
        if !targets.mode.is(Mode::StartOnStream) {
            return Err(error!(Sync, "no epoch of MPI_Win_start with MPIX_MODE_STREAM is open"));
        }
        let ranks = self.0.groups.access.lock().targets.clone();
        let (mut call, Split { near, far }) = (Call::begin(self, stream)?, self.split(&ranks));
        for &(rank, _) in &near {
            let is_posted = || targets.links.get(rank).is_some_and(|link| link.is_posted(self.origin()));
            call.open(Owner::Streams(rank), || self.words_of(rank, is_posted))?;
        }
        targets.links_to(&ranks).for_each(|link| link.access.set(Access::Closed));
        targets.mode.set(Mode::ClosedOnStream);
        let recorded = std::mem::take(&mut *call.streams.recorded.lock());
        call.run(true, |call| {
            self.await_each(call, &near, stream::POSTS)?;
            let operations = call.copy(recorded)?;
            if !operations.is_empty() || !far.is_empty() {
                call.on_host(HostJob::Access { operations, far_targets: far })?;
            }
            near.iter().try_for_each(|(_, seat)| call.count_up(call.own(), stream::COMPLETES + stream::PER_SEAT * seat))
        })
    }

    /// Implements `MPIX_Win_wait_stream`.
    pub fn wait(self, stream: Stream) -> Result<()> {
        let exposure = self.0.groups.exposure.lock();
        if !self.0.groups.is_exposed.load(Relaxed) || !exposure.is_on_stream {
            return Err(error!(Sync, "no epoch of MPIX_Win_post_stream is open"));
        }
        let (Split { near, far }, completes) = (self.split(&exposure.origins), exposure.expected);
        drop(exposure);
        let mut call = Call::begin(self, stream)?;
        near.iter().try_for_each(|&(rank, _)| call.open(Owner::Streams(rank), || self.words_of(rank, || false)))?;
        self.0.groups.is_exposed.store(false, Relaxed);
        call.run(false, |call| {
            self.await_each(call, &near, stream::COMPLETES)?;
            if far.is_empty() { Ok(()) } else { call.on_host(HostJob::Wait { far_origins: far, completes }) }
        })?;
        self.stay_if_alone()
    }

    fn split(self, ranks: &[u32]) -> Split {
        let near = ranks.iter().filter_map(|&rank| Some((rank, self.seat(rank)?))).collect();
        Split { near, far: ranks.iter().copied().filter(|&rank| self.seat(rank).is_none()).collect() }
    }

    /// Waits for each rank's next post, or complete, towards this one.
    fn await_each(self, call: &mut Call, near: &[(u32, usize)], signal: usize) -> Result<()> {
        let Some(own) = self.seat(self.origin().rank()) else { return Ok(()) };
        near.iter().try_for_each(|&(rank, _)| call.await_next(Owner::Streams(rank), signal + stream::PER_SEAT * own))
    }

    /// Maps a neighbour's words. They exist from its first stream call on, so this waits for that call.
    fn words_of(self, rank: u32, has_ordinary_post: impl Fn() -> bool) -> Result<SharedWords> {
        let origin = self.origin();
        let state = origin.platform.map_state(rank)?;
        let has_streams = || state.words()[word::HAS_STREAMS].load(Acquire) != 0;
        origin.wait(Cause::Stream, Some(rank), || has_streams() || has_ordinary_post());
        if !has_streams() {
            return Err(error!(Sync, "rank {rank} has called MPI_Win_post, but a stream needs MPIX_Win_post_stream"));
        }
        let place: [u64; 3] = std::array::from_fn(|index| state.words()[word::STREAMS_PLACE][index].load(Relaxed));
        let location: Location = zerocopy::transmute!(place);
        Ok(origin.platform.map_region(location, self.streams()?.memory.area.bytes())?.words())
    }
}
