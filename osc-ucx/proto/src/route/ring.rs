//! The ring route reaches a neighbour's private memory through a ring, or past the ring by cross-memory attach.
//!
//! On a dynamic window, regions that are shared are mapped instead. All three ways take the same accumulate lock.

use super::atomics::Atomics;
use super::counters::{CounterPlace, MappedCounters};
use super::in_place::{self, Mapping};
use super::interface::{Completion, Data, LockWords, Mark, Route, Shortcut, Synchronisation};
use super::origin::Origin;
use super::regions::{TargetRegions, lowest_offset};
use super::shared_copy::copy_together;
use super::staged;
use super::timing::is_ring_slower;
use super::window_outbox::WindowOutbox;
use crate::channel::{Destination, Intent, Level, Producer, Reach, RingSender, Ticket, cross_memory_cost};
use crate::format::Flags;
use crate::memory::{Area, Backing, Checked, Contiguous, Remote};
use crate::policy::{RouteKind, is_open_to_cross_memory};
use crate::protocol::{Epoch, Facts, Protocol, select};
use crate::regions::{RecentMapping, Sharing};
use crate::step::{Cause, Step};
use crate::sync::{Signal, State};
use crate::{ErrorClass, Operation, Result};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

enum Memory {
    /// The window has a fixed size. Its first operation finds out whether cross-memory attach reaches private memory.
    Fixed(OnceLock<Backing>),
    Dynamic(TargetRegions),
}

pub(super) struct RingRoute {
    queue: WindowOutbox<Producer>,
    sender: Arc<RingSender>,
    /// The window's address in the target.
    address: u64,
    memory: Memory,
    state: State,
    atomics: Atomics,
    counters: MappedCounters,
}

impl RingRoute {
    pub fn open(
        origin: &Origin,
        rank: u32,
        backing: Backing,
        atomics: impl FnOnce(State) -> Result<Atomics>,
    ) -> Result<Self> {
        let (part, (state, sender)) = (origin.platform.part(rank), origin.platform.open_ring(rank)?);
        let memory = match backing {
            _ if origin.plan.is_dynamic() => Memory::Dynamic(TargetRegions::new(
                rank,
                Some(Arc::new(RecentMapping::new(state.clone(), origin.is_threaded))),
            )),
            Backing::Private => Memory::Fixed(OnceLock::new()),
            backing => Memory::Fixed(backing.into()),
        };
        let atomics = atomics(state.clone())?;
        sender.add_window(part.window, Reach { base: part.address, state: state.clone(), counters: None });
        let queue = WindowOutbox { outbox: sender.outbox.clone(), rank, window: part.window, is_reachable: true };
        Ok(Self { queue, sender, address: part.address, memory, state, atomics, counters: MappedCounters::default() })
    }

    #[cold]
    fn find_backing(&self, origin: &Origin, operation: &Operation, known: &OnceLock<Backing>) -> Backing {
        let Some(offset) = lowest_offset(operation) else { return Backing::Private };
        let is_hidden = origin.platform.is_hidden(self.queue.rank, self.address.wrapping_add(offset));
        *known.get_or_init(|| if is_hidden { Backing::Driver } else { Backing::Private })
    }

    #[inline(never)]
    fn issue_to_regions<'a>(
        &'a self,
        origin: &'a Origin,
        regions: &'a TargetRegions,
        operation: &'a Operation,
        epoch: Epoch,
    ) -> Step<'a, Protocol> {
        regions.check_mapped(origin, &self.state, operation).then(move |(backing, sharing)| match sharing {
            Sharing::Apart => self.send(origin, operation, epoch, backing),
            Sharing::Within(base, area) => {
                in_place::issue(self, origin, &self.atomics, Mapping::Region(base, area), operation, epoch)
                    .then_notify(self, origin, operation)
            }
            // Operations on the mapped region keep no order with the ring, so both are completed.
            Sharing::Across => Step::later(async move {
                origin.finish_jobs().await?;
                let protocol = self.send(origin, operation, epoch, backing).await?;
                <dyn Route>::flush(self, origin).await.map(|()| protocol)
            }),
        })
    }

    /// Queues an operation, if it is known to belong in the ring and no batch has to leave for it.
    #[inline(always)]
    fn try_append(&self, origin: &Origin, operation: &Operation, epoch: Epoch) -> bool {
        let backing = match &self.memory {
            Memory::Fixed(known) => known.get().copied(),
            Memory::Dynamic(regions) => {
                regions.is_in_recent(origin, &self.state, operation).then_some(Backing::Private)
            }
        };
        let Some(backing) = backing else { return false };
        let is_reachable = self.sender.cross_memory.is_some() && is_open_to_cross_memory(backing);
        let to = Destination { window: self.queue.window, is_reachable };
        select(RouteKind::Ring, origin.plan.domain, &Facts::of(operation, epoch, backing)) == Protocol::Ring
            && self.queue.outbox.try_append(to, operation, origin.wire())
    }

    /// Issues an operation on memory that the origin has not mapped.
    #[inline(always)]
    fn send<'a>(
        &'a self,
        origin: &'a Origin,
        operation: &'a Operation,
        epoch: Epoch,
        backing: Backing,
    ) -> Step<'a, Protocol> {
        let memory = self.sender.cross_memory.as_deref().filter(|_| is_open_to_cross_memory(backing));
        match (select(RouteKind::Ring, origin.plan.domain, &Facts::of(operation, epoch, backing)), memory) {
            (Protocol::Staged, _) => staged::issue(self, origin, operation, epoch).then_notify(self, origin, operation),
            (Protocol::RingOrCrossMemory, Some(memory)) => self.send_or_bypass(origin, operation, memory),
            _ => {
                let intent = Intent { is_unchecked: false, is_signalled: epoch.ends_with_signal() };
                self.queue.push(origin, operation, memory.is_some(), intent).map(|()| Protocol::Ring)
            }
        }
    }

    #[inline(never)]
    fn send_or_bypass<'a>(
        &'a self,
        origin: &'a Origin,
        operation: &'a Operation,
        memory: &'a dyn Remote,
    ) -> Step<'a, Protocol> {
        let is_one_copy = operation.target.typed.is_none() && !operation.action.is_atomic();
        let choice = &self.sender.choice;
        let timed = if is_one_copy && choice.count(operation.range.len()) && !self.is_busy() {
            Step::later(is_ring_slower(origin, &self.queue, operation, memory, self.address))
                .map(|is| choice.record(is))
        } else {
            Step::done(())
        };
        timed.then(move |()| {
            let cost = || cross_memory_cost(operation.action, &operation.piece());
            if is_one_copy && choice.prefers_cross_memory() || self.sender.advises_passing(is_one_copy, cost) {
                return Step::later(self.bypass(origin, operation, memory));
            }
            self.queue.push(origin, operation, true, Intent::default()).map(|()| Protocol::Ring)
        })
    }

    /// Applies a put, or an operation that only reads, by cross-memory attach.
    async fn bypass(&self, origin: &Origin, operation: &Operation, memory: &dyn Remote) -> Result<Protocol> {
        let heartbeat = self.sender.watch_target();
        // Earlier epochs must come first, and so must earlier accumulates.
        if operation.action.is_atomic() || self.queue.outbox.has_unread_signal() {
            self.drain().await?;
        }
        let target = Checked::remote(memory, self.address.wrapping_add(operation.target.at), operation.piece());
        let copied = if Facts::of(operation, Epoch::Shared, Backing::Private).is_worth_sharing() {
            copy_together(origin, self.queue.rank, &target, operation).await
        } else {
            self.atomics.apply(origin, &target, operation, operation.range.start).await
        };
        match copied {
            // The ring takes what the kernel has refused.
            Err(error) if error.class() == ErrorClass::Refused => {
                let mut rest = operation.without_notification();
                rest.range.start += error.into_written().bytes;
                self.queue.push(origin, &rest, true, Intent::default()).await
            }
            outcome => outcome,
        }?;
        self.sender.judge_target(heartbeat);
        if let Some(counter) = operation.counter {
            self.notify(origin, counter).await?;
        }
        // Without this poll, two ranks that bypass each other's rings would each think that the other is computing.
        origin.poll();
        Ok(Protocol::RingOrCrossMemory)
    }

    /// Empties the ring, even of operations whose completion was left to the target's own synchronisation.
    fn drain(&self) -> Step<'_> {
        let last = self.queue.outbox.send_all(self.queue.destination());
        Step::when(Cause::Completion, self.queue.rank, move || self.queue.outbox.is_done(last))
            .then(|()| Step::Done(self.queue.take_error()))
    }
}

impl Drop for RingRoute {
    fn drop(&mut self) {
        self.sender.remove_window(self.queue.window);
    }
}

impl Route for RingRoute {
    fn rank(&self) -> u32 {
        self.queue.rank
    }

    fn has_mapped_region(&self, addresses: Range<u64>) -> bool {
        matches!(&self.memory, Memory::Dynamic(regions) if regions.is_mapped(addresses))
    }

    fn shortcut(&self) -> Shortcut {
        Shortcut {
            direct: self.atomics.needs_no_adapter().then(|| (Area::default(), self.state.clone())),
            recent: if let Memory::Dynamic(regions) = &self.memory { regions.mapping.clone() } else { None },
            outbox: Some(self.queue.outbox.clone()),
            is_immediate: false,
        }
    }

    fn state(&self) -> Option<&State> {
        Some(&self.state)
    }
}

impl Data for RingRoute {
    fn issue<'a>(&'a self, origin: &'a Origin, operation: &'a Operation, epoch: Epoch) -> Step<'a, Protocol> {
        let backing = match &self.memory {
            Memory::Fixed(known) => known.get().copied().unwrap_or_else(|| self.find_backing(origin, operation, known)),
            Memory::Dynamic(regions) if regions.is_in_recent(origin, &self.state, operation) => Backing::Private,
            Memory::Dynamic(regions) => return self.issue_to_regions(origin, regions, operation, epoch),
        };
        self.send(origin, operation, epoch, backing)
    }

    fn try_plain(&self, origin: &Origin, data: &Contiguous, offset: u64, epoch: Epoch) -> Option<Result<Protocol>> {
        data.by_action(
            offset,
            #[inline(always)]
            |operation| self.try_append(origin, operation, epoch),
        )
        .then_some(Ok(Protocol::Ring))
    }

    fn notify<'a>(&'a self, origin: &'a Origin, counter: u32) -> Step<'a> {
        if self.is_busy() {
            return self.queue.notify(origin, counter);
        }
        self.counters.add(counter);
        Step::done(())
    }

    fn check_attached<'a>(&'a self, origin: &'a Origin, operation: &'a Operation) -> Step<'a> {
        match &self.memory {
            Memory::Fixed(_) => Step::done(()),
            Memory::Dynamic(regions) => regions.check_mapped(origin, &self.state, operation).map(drop),
        }
    }

    fn open_counters(&self, origin: &Origin, place: &CounterPlace) -> Result<()> {
        let counters = Some(self.counters.open(origin, self.queue.rank, place)?.into());
        self.sender.add_window(self.queue.window, Reach { base: self.address, state: self.state.clone(), counters });
        Ok(())
    }
}

impl Completion for RingRoute {
    fn mark<'a>(&'a self, _: &'a Origin, level: Level) -> Step<'a, Option<Mark>> {
        Step::done(self.queue.mark(level))
    }

    fn poll<'a>(&'a self, _: &'a Origin, mark: &'a mut Mark) -> Step<'a, bool> {
        Step::done(self.queue.outbox.is_done(mark.batch))
    }

    fn take_error(&self) -> Result<()> {
        self.queue.take_error()
    }

    fn is_busy(&self) -> bool {
        self.queue.outbox.is_busy()
    }

    fn unapplied(&self, known: u64) -> Option<Ticket> {
        self.queue.unapplied(known)
    }
}

impl Synchronisation for RingRoute {
    fn lock_words(&self) -> LockWords<'_> {
        self.atomics.lock_words()
    }

    fn signal(&self, origin: &Origin, signal: Signal) {
        self.state.raise(signal, origin.rank());
    }

    fn signal_behind_operations<'a>(&'a self, origin: &'a Origin, signal: Flags) -> Step<'a> {
        match signal.signal().filter(|_| !self.is_busy()) {
            Some(signal) => self.signal(origin, signal),
            None => self.queue.signal(origin, signal),
        }
        Step::done(())
    }

    fn finish_signals<'a>(&'a self, _: &'a Origin) -> Step<'a> {
        self.queue.finish_signals()
    }

    fn close(&self) -> Step<'_> {
        Step::later(async { self.drain().await.and(self.atomics.close().await) })
    }
}
