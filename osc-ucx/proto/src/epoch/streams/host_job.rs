//! What a CPU does on behalf of a stream. Nothing here waits, so that any thread can drive it.

use super::OnStream;
use crate::channel::Level;
use crate::epoch::link::Link;
use crate::format::Flags;
use crate::memory::SharedWords;
use crate::protocol::Epoch;
use crate::step::{Cause, Step, to_its_end, until};
use crate::sync::word::stream;
use crate::sync::{NotifyCounters, Signal};
use crate::{Operation, Result};
use std::sync::atomic::{Ordering::*, fence};

/// A *far* rank shares no words with this one's streams. It gets the same signals as in an ordinary epoch.
pub(super) enum HostJob {
    Store {
        words: SharedWords,
        word: usize,
        value: u64,
    },
    Await {
        words: SharedWords,
        word: usize,
        least: u64,
    },
    AwaitCounter {
        counters: NotifyCounters,
        counter: u32,
        least: u64,
    },
    Post {
        far_origins: Vec<u32>,
    },
    /// Waits for the posts of the far targets, does the operations, and sends those targets their completes.
    Access {
        operations: Vec<(u32, Operation)>,
        far_targets: Vec<u32>,
    },
    Wait {
        far_origins: Vec<u32>,
        completes: u64,
    },
    Put {
        rank: u32,
        operation: Operation,
    },
}

/// What the helper thread has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Helper {
    /// There is no job.
    Idle,
    /// The stream has not got to the next job.
    Early,
    /// It has done a job.
    Served,
}

impl<'a> OnStream<'a> {
    /// Does the next host job, if its stream has got there. One thread at a time may call it.
    ///
    /// An error must end the job: a signal or a notification is lost, for which streams would wait for ever.
    pub fn serve(self) -> Step<'a, Helper> {
        let Some(streams) = self.0.targets.streams.get() else { return Step::done(Helper::Idle) };
        let (mut jobs, done) = (streams.jobs.lock(), streams.words[stream::DONE].load(Relaxed));
        if !jobs.is_empty() && streams.words[stream::RELEASED].load(Acquire) == done {
            return Step::done(Helper::Early);
        }
        let Some(job) = jobs.pop_front() else { return Step::done(Helper::Idle) };
        Step::later(to_its_end(async move {
            let sends_signals_anyway = matches!(job, HostJob::Access { .. });
            match self.perform(job).await {
                Err(error) if sends_signals_anyway => _ = streams.error.lock().get_or_insert(error),
                outcome => outcome?,
            }
            streams.words[stream::DONE].store(done + 1, SeqCst);
            Ok(Helper::Served)
        }))
    }

    /// Does the same for a thread that may wait.
    pub fn serve_now(self) -> Result<Helper> {
        self.origin().run(self.serve())
    }

    async fn await_that(self, is_so: impl Fn() -> bool) {
        until(Cause::Stream, self.origin().rank(), || is_so().then_some(())).await;
    }

    async fn await_drained(self, ranks: &[u32]) {
        self.await_that(|| ranks.iter().all(|&rank| self.origin().wire().is_drained(rank))).await;
    }

    pub(super) async fn perform(self, job: HostJob) -> Result<()> {
        let (targets, origin) = (self.0.targets, self.origin());
        match job {
            HostJob::Store { words, word, value } => words[word].store(value, SeqCst),
            HostJob::Await { words, word, least } => self.await_that(|| words[word].load(Acquire) >= least).await,
            HostJob::AwaitCounter { counters, counter, least } => {
                self.await_that(|| counters.value(counter) >= least).await;
            }
            HostJob::Post { far_origins } => {
                far_origins.iter().try_for_each(|&rank| self.0.signal(rank, Signal::Post))?;
                self.await_drained(&far_origins).await;
            }
            HostJob::Access { operations, far_targets } => self.access(&operations, &far_targets).await?,
            HostJob::Wait { far_origins, completes } => {
                self.await_that(|| origin.state().count(Signal::Complete, 0) >= completes).await;
                // Replies to gets are sent from the window, which the stream is about to change.
                self.await_drained(&far_origins).await;
            }
            HostJob::Put { rank, operation } => targets.transfer(targets.link(rank)?, &operation).await?,
        }
        Ok(())
    }

    /// The far targets get their completes even after an error.
    async fn access(self, operations: &[(u32, Operation)], far_targets: &[u32]) -> Result<()> {
        let (targets, origin, mut outcome) = (self.0.targets, self.origin(), Ok(()));
        for link in targets.links_to(far_targets) {
            self.await_that(|| link.is_posted(origin)).await;
        }
        let mut near_targets = Vec::new();
        for (rank, operation) in operations {
            let is_near = self.seat(*rank).is_some();
            near_targets.extend(is_near.then_some(*rank));
            // The CPU of a near target takes no part in its wait.
            let epoch = if is_near { Epoch::Shared } else { Epoch::Start };
            outcome = outcome.and(targets.link(*rank)?.issue(origin, operation, epoch).await);
        }
        outcome = outcome.and(origin.finish_jobs().await);
        for link in targets.links_to(far_targets) {
            outcome = outcome.and(self.send_complete(link).await);
        }
        near_targets.dedup();
        for link in targets.links_to(&near_targets) {
            outcome = outcome.and(link.route.flush(origin).await);
        }
        for link in targets.links_to(far_targets) {
            outcome = outcome.and(link.route.complete(origin, Level::Results).await);
            outcome = outcome.and(link.route.finish_signals(origin).await);
        }
        fence(SeqCst);
        outcome
    }

    async fn send_complete(self, link: &Link) -> Result<()> {
        let origin = self.origin();
        let completed = match link.route.level_before_signal() {
            Some(level) => link.route.complete(origin, level).await,
            None => Ok(()),
        };
        link.use_post();
        let sent = link.route.signal_behind_operations(origin, Flags::COMPLETE).await;
        self.0.targets.touch(link);
        completed.and(sent)
    }
}
