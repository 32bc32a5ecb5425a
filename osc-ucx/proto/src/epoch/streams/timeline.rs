//! Enqueues the steps of one stream call, each behind the one before.

use super::host_job::HostJob;
use super::{OnStream, Recorded, Streams};
use crate::memory::{Gpu, Pinned, SharedWords, Stream, WordStep, is_same_gpu};
use crate::protocol::Protocol;
use crate::step::{Cause, Step};
use crate::sync::NotifyCounters;
use crate::sync::word::stream;
use crate::thread_id::ThreadId;
use crate::{Action, Error, Operation, Result, Tuning, error};
use parking_lot::MutexGuard;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

/// Whose words they are, and what for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owner {
    Streams(u32),
    Counters(u32),
}

struct Words {
    /// None if the GPU cannot reach them.
    pinned: Option<Pinned>,
    shared: SharedWords,
    /// For each word, the last value that this rank has enqueued a store of, and a wait for.
    stored: BTreeMap<usize, u64>,
    awaited: BTreeMap<usize, u64>,
}

#[derive(Default)]
pub(super) struct Timeline {
    words: BTreeMap<Owner, Words>,
    /// The same handle can name another stream on another thread.
    last_stream: Option<(Stream, ThreadId)>,
    has_helper: Option<bool>,
}

impl Timeline {
    pub fn forget_counters(&mut self) {
        self.words.retain(|owner, _| matches!(owner, Owner::Streams(_)));
    }
}

/// One stream call. It has enqueued nothing until its first step.
pub(super) struct Call<'a> {
    window: OnStream<'a>,
    pub streams: &'a Streams,
    timeline: MutexGuard<'a, Timeline>,
    gpu: Arc<dyn Gpu>,
    stream: Stream,
    /// The first error of an operation that the call has done itself.
    outcome: Result<()>,
}

impl<'a> Call<'a> {
    pub fn begin(window: OnStream<'a>, stream: Stream) -> Result<Self> {
        let origin = window.origin();
        let gpu = window.device()?.gpu_of(stream)?;
        let streams = window.streams()?;
        let timeline = origin.wait_for(Cause::Stream, None, || streams.timeline.try_lock());
        if !is_same_gpu(streams.gpu.get_or_init(|| gpu.clone()), &gpu) {
            return Err(error!(Argument, "the stream is of another GPU than the window's earlier streams"));
        }

        let mut call = Self { window, streams, timeline, gpu, stream, outcome: Ok(()) };
        call.open(call.own(), || Ok(streams.words.clone()))?;
        Ok(call)
    }

    pub fn own(&self) -> Owner {
        Owner::Streams(self.window.origin().rank())
    }

    /// Makes some words known to the GPU, unless they are.
    pub fn open(&mut self, owner: Owner, map: impl FnOnce() -> Result<SharedWords>) -> Result<()> {
        if !self.timeline.words.contains_key(&owner) {
            let shared = map()?;
            // Only shared memory has pages of its own, which stay the same after a fork.
            let pinned = self.streams.memory.location.and_then(|_| self.gpu.pin(&shared));
            self.timeline.words.insert(owner, Words { pinned, shared, stored: [].into(), awaited: [].into() });
        }
        Ok(())
    }

    /// Enqueues `steps` behind the window's earlier calls. Other ranks count on every
    /// step, so a failure to enqueue one ends the job.
    pub fn run(mut self, is_access: bool, steps: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let earlier = self.streams.last_call.load(SeqCst);
        let enqueue = |call: &mut Self| {
            let place = Some((call.stream, ThreadId::current()));
            let is_elsewhere = std::mem::replace(&mut call.timeline.last_stream, place) != place;
            if is_elsewhere && call.streams.passed() < earlier {
                call.await_word(call.own(), stream::PASSED, earlier)?;
            }
            steps(call)?;
            call.count_up(call.own(), stream::PASSED)
        };
        enqueue(&mut self).map_err(Error::fatal)?;
        self.streams.last_call.store(earlier + 1, SeqCst);
        if is_access {
            self.streams.last_access.store(earlier + 1, SeqCst);
        }
        self.outcome.and(self.streams.take_error())
    }

    fn words(&mut self, owner: Owner) -> &mut Words {
        self.timeline.words.get_mut(&owner).expect("the call has opened the words")
    }

    /// The address at which the GPU sees a word, if it does.
    fn address(&mut self, owner: Owner, word: usize) -> Option<u64> {
        let words = self.words(owner);
        assert!(word < words.shared.len(), "the word is one of those that are pinned");
        words.pinned.as_ref().map(|pinned| pinned.address + 8 * word as u64)
    }

    fn start(&self, step: WordStep) -> Result<()> {
        // SAFETY: `address` has found the words pinned. They are unpinned only once the streams have passed all calls.
        unsafe { self.gpu.start_on_words(self.stream, step) }
    }

    /// Adds one to a word that only this rank writes.
    pub fn count_up(&mut self, owner: Owner, word: usize) -> Result<()> {
        let value = *self.words(owner).stored.entry(word).and_modify(|value| *value += 1).or_insert(1);
        match self.address(owner, word) {
            Some(address) => self.start(WordStep::Store { address, value }),
            None => {
                let words = self.words(owner).shared.clone();
                self.on_host(HostJob::Store { words, word, value })
            }
        }
    }

    /// Waits until a word has counted one further than at the last such wait.
    pub fn await_next(&mut self, owner: Owner, word: usize) -> Result<()> {
        let least = *self.words(owner).awaited.entry(word).and_modify(|value| *value += 1).or_insert(1);
        self.await_word(owner, word, least)
    }

    fn await_word(&mut self, owner: Owner, word: usize, least: u64) -> Result<()> {
        match self.address(owner, word) {
            Some(address) => self.start(WordStep::Await { address, least }),
            None => {
                let words = self.words(owner).shared.clone();
                self.on_host(HostJob::Await { words, word, least })
            }
        }
    }

    pub fn await_counter(&mut self, counters: NotifyCounters, counter: u32, least: u64) -> Result<()> {
        let origin = self.window.origin();
        let (owner, layout) = (Owner::Counters(origin.rank()), origin.counter_layout());
        self.open(owner, || Ok(counters.words().clone()))?;
        match self.address(owner, counter as usize * layout.stride()).filter(|_| self.gpu.has_kernels()) {
            Some(address) => self.start(WordStep::AwaitCounter { address, words: layout.words() as u64, least }),
            None => self.on_host(HostJob::AwaitCounter { counters, counter, least }),
        }
    }

    /// Whether the stream itself can do an operation.
    pub fn can_copy(&self, recorded: &Recorded) -> bool {
        let is_copy = recorded.job.as_ref().is_some_and(|job| job.is_copy_within(&self.gpu));
        recorded.operation.range.is_empty() || is_copy && !recorded.operation.action.is_atomic()
    }

    /// Has the stream do the operations that it can, and returns the others with their targets.
    pub fn copy(&mut self, all: Vec<Recorded>) -> Result<Vec<(u32, Operation)>> {
        let (copies, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|recorded| self.can_copy(recorded));
        let mut rectangles = Vec::new();
        for (operation, job) in copies.into_iter().filter_map(|it| Some((it.operation, it.job?))) {
            job.append_to(&mut rectangles);
            self.window.origin().count(Protocol::DeviceQueue, operation.range.len());
        }
        if !rectangles.is_empty() {
            // SAFETY: the jobs are copies within this GPU. Their routes and the program keep their memory
            // until the stream has passed the call.
            unsafe { self.gpu.start(self.stream, Action::Put, &rectangles) }?;
        }
        Ok(others.into_iter().map(|recorded| (recorded.rank, recorded.operation)).collect())
    }

    /// Has a CPU do the job once the stream has got here. The stream goes on afterwards.
    pub fn on_host(&mut self, job: HostJob) -> Result<()> {
        let (origin, own) = (self.window.origin(), self.own());
        let may_have_helper = origin.is_threaded && self.address(own, stream::DONE).is_some();
        // Allocating pinned memory may wait for the very stream that waits for the helper, so that is done now.
        let has_stagings =
            || Result::<Vec<_>>::from_iter((0..Tuning::STAGINGS_AT_ONCE).map(|_| self.gpu.staging())).is_ok();
        let start_helper = || may_have_helper && origin.platform.wake_stream_helper() && has_stagings();
        if *self.timeline.has_helper.get_or_insert_with(start_helper) {
            origin.wait(Cause::Stream, None, || self.streams.jobs.lock().len() < Tuning::MOST_HOST_JOBS);
            self.streams.jobs.lock().push_back(job);
            origin.platform.wake_stream_helper();
            self.count_up(own, stream::RELEASED)?;
            return self.await_next(own, stream::DONE);
        }
        // A blocking wait would serve no peer, and the stream may be waiting for one.
        origin.try_wait(Cause::Stream, None, || self.gpu.is_idle(self.stream))?;
        let outcome = origin.run(Step::later(self.window.perform(job)));
        self.outcome = std::mem::replace(&mut self.outcome, Ok(())).and(outcome);
        Ok(())
    }
}
