//! This module has the loops in which a rank waits. The layers below it never wait.

use crate::Result;
use crate::route::Origin;
use crate::step::{Cause, Rest, Step, Wait};
use crate::transport::Waiting;
use smallvec::SmallVec;

impl Origin {
    /// Drives a step to its end.
    #[inline(always)]
    pub(crate) fn run<'a, T: 'a>(&self, step: Step<'a, T>) -> Result<T> {
        // The outcome is taken apart, because the CPU would stall on a wide copy of what narrow stores have just written.
        match step {
            Step::Done(Ok(value)) => Ok(value),
            Step::Done(Err(error)) => Err(error),
            Step::Unfinished(rest) => self.run_rest(rest),
        }
    }

    /// A step may be in several waits at once, as when each try for a lock takes a round trip. Each cause keeps its own count.
    #[inline(never)]
    fn run_rest<'a, T: 'a>(&self, mut rest: Rest<'a, T>) -> Result<T> {
        let mut waits = SmallVec::<[Waiting; 2]>::new();
        loop {
            rest = match Step::Unfinished(rest).advance() {
                Step::Unfinished(rest) => rest,
                Step::Done(outcome) => {
                    for waiting in &waits {
                        self.platform.waited(waiting);
                    }
                    return outcome;
                }
            };
            let Wait { cause, rank, is_open } = Wait::last();
            let index = waits.iter().position(|waiting| waiting.cause == cause).unwrap_or_else(|| {
                waits.push(Waiting::new(cause, Some(rank)));
                waits.len() - 1
            });
            if is_open {
                self.platform.relax(&mut waits[index]);
            } else {
                self.platform.waited(&waits.swap_remove(index));
            }
        }
    }

    /// Lends the turns of a wait to a call of the network transport that has a loop of its own.
    pub(super) fn wait_inside<T>(&self, rank: u32, call: impl FnOnce(&mut dyn FnMut()) -> T) -> T {
        let mut waiting = Waiting::new(Cause::Completion, Some(rank));
        let value = call(&mut || self.platform.relax(&mut waiting));
        self.platform.waited(&waiting);
        value
    }

    #[inline]
    pub(super) fn wait_as<T>(&self, begin: impl Fn() -> Waiting, mut ready: impl FnMut() -> Option<T>) -> T {
        let mut waiting = None;
        loop {
            if let Some(value) = ready() {
                if let Some(waiting) = &waiting {
                    self.platform.waited(waiting);
                }
                return value;
            }
            self.platform.relax(waiting.get_or_insert_with(&begin));
        }
    }

    #[inline]
    pub(crate) fn wait_for<T>(&self, cause: Cause, rank: Option<u32>, ready: impl FnMut() -> Option<T>) -> T {
        self.wait_as(|| Waiting::new(cause, rank), ready)
    }

    #[inline]
    pub(crate) fn wait(&self, cause: Cause, rank: Option<u32>, mut is_ready: impl FnMut() -> bool) {
        self.wait_for(cause, rank, || is_ready().then_some(()))
    }

    #[inline]
    pub(super) fn try_wait(
        &self,
        cause: Cause,
        rank: Option<u32>,
        mut is_ready: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        self.wait_for(cause, rank, || is_ready().map(|is_ready| is_ready.then_some(())).transpose())
    }

    /// Waits until this process's messages to `rank` need no further help from it.
    pub(super) fn await_sends(&self, rank: u32) {
        self.wait(Cause::Send, Some(rank), || self.wire().is_drained(rank));
    }
}
