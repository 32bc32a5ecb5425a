//! The mapped route: the origin loads and stores the target's memory, its own or a neighbour's.
//!
//! Device memory is mapped into the origin's GPU instead, which copies and reduces it.

use super::atomics::Atomics;
use super::counters::{CounterPlace, MappedCounters};
use super::in_place::{self, Mapping};
use super::interface::{Completion, Data, LockWords, Route, Shortcut, Synchronisation};
use super::origin::Origin;
use crate::format::Flags;
use crate::memory::{Area, Backing, Job};
use crate::protocol::{Epoch, Protocol};
use crate::step::Step;
use crate::sync::{NotifyCounters, Signal, State};
use crate::{Operation, Result};

pub(super) struct MappedRoute {
    /// None for the caller's own part of a dynamic window.
    memory: Option<Area>,
    state: State,
    atomics: Atomics,
    counters: MappedCounters,
}

impl MappedRoute {
    pub fn new(memory: Option<Area>, atomics: Atomics, state: State) -> Self {
        Self { memory, state, atomics, counters: MappedCounters::default() }
    }

    #[inline]
    fn mapping(&self) -> Mapping<'_> {
        self.memory.as_ref().map_or(Mapping::OwnRegions, Mapping::Window)
    }
}

impl Route for MappedRoute {
    fn rank(&self) -> u32 {
        self.atomics.rank()
    }

    fn shortcut(&self) -> Shortcut {
        let is_direct = |area: &Area| self.atomics.needs_no_adapter() && area.backing() != Backing::Device;
        let direct = self.memory.clone().filter(is_direct).map(|area| (area, self.state.clone()));
        Shortcut { direct, is_immediate: !matches!(self.atomics, Atomics::Nic(_)), ..Shortcut::default() }
    }

    fn counters(&self) -> Option<NotifyCounters> {
        self.counters.get()
    }

    fn state(&self) -> Option<&State> {
        Some(&self.state)
    }
}

impl Data for MappedRoute {
    fn issue<'a>(&'a self, origin: &'a Origin, operation: &'a Operation, epoch: Epoch) -> Step<'a, Protocol> {
        in_place::issue(self, origin, &self.atomics, self.mapping(), operation, epoch)
            .then_notify(self, origin, operation)
    }

    fn notify<'a>(&'a self, _: &'a Origin, counter: u32) -> Step<'a> {
        self.counters.add(counter);
        Step::done(())
    }

    fn check_attached<'a>(&'a self, origin: &'a Origin, operation: &'a Operation) -> Step<'a> {
        Step::Done(self.mapping().check(origin, operation).map(drop))
    }

    fn job(&self, origin: &Origin, operation: &Operation) -> Option<Job> {
        let mapping = Mapping::Window(self.memory.as_ref()?);
        Job::plan(origin.device(), &mapping.check(origin, operation).ok()?, operation)
    }

    fn open_counters(&self, origin: &Origin, place: &CounterPlace) -> Result<()> {
        self.counters.open(origin, self.rank(), place).map(drop)
    }
}

impl Completion for MappedRoute {}

impl Synchronisation for MappedRoute {
    fn lock_words(&self) -> LockWords<'_> {
        self.atomics.lock_words()
    }

    fn signal(&self, origin: &Origin, signal: Signal) {
        self.state.raise(signal, origin.rank());
    }

    fn signal_behind_operations<'a>(&'a self, origin: &'a Origin, signal: Flags) -> Step<'a> {
        if let Some(signal) = signal.signal() {
            self.signal(origin, signal);
        }
        Step::done(())
    }

    fn close(&self) -> Step<'_> {
        self.atomics.close()
    }
}
