//! Stream calls: posts, completes, waits and notified puts that happen when a GPU's stream gets to them.
//!
//! Between ranks of one host, the streams do everything: they copy, and they store and await words in shared memory.
//! All else is a *host job*, for which the stream stops until a helper thread has done it. Where a window has no such
//! thread, or its GPU cannot reach the words, the call itself waits for the stream and does the job.
//!
//! The calls of one window take effect in the order in which they were made, whatever their streams.

mod epochs;
mod host_job;
mod notified;
#[allow(unsafe_code)]
mod timeline;

pub use host_job::Helper;

use super::active::Active;
use crate::memory::{Area, Job, Registration, SharedWords};
use crate::route::Origin;
use crate::step::Cause;
use crate::sync::word::{self, stream};
use crate::{Error, Operation, Result};
use host_job::HostJob;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::*};
use timeline::Timeline;

/// An operation that waits for its stream.
struct Recorded {
    rank: u32,
    operation: Operation,
    /// Some if the GPU can do it, with the area that must outlive it.
    job: Option<(Job, Option<Area>)>,
}

/// A window keeps this from its first stream call on.
pub(crate) struct Streams {
    /// Only the calls use this, one at a time. It comes first, so that words are unpinned before they are freed.
    timeline: Mutex<Timeline>,
    words: SharedWords,
    memory: Registration,
    /// These are the numbers of the last call, and of the last that was a put.
    last_call: AtomicU64,
    last_put: AtomicU64,
    /// These are the operations of the open access epoch.
    recorded: Mutex<Vec<Recorded>>,
    /// The helper thread has yet to begin these.
    jobs: Mutex<VecDeque<HostJob>>,
    /// The first error of that thread waits here for the next call.
    error: Mutex<Option<Error>>,
}

impl Streams {
    fn new(origin: &Origin) -> Result<Self> {
        let memory =
            origin.platform.allocate_counters(stream::POSTS + stream::PER_SEAT * origin.platform.topology().seats())?;
        let (timeline, last_call, last_put, recorded, jobs, error) = Default::default();
        Ok(Self { timeline, words: memory.area.words(), memory, last_call, last_put, recorded, jobs, error })
    }

    /// Tells the ranks of the host where the words are.
    fn show(&self, origin: &Origin) {
        let (Some(location), state) = (self.memory.location, origin.state().words()) else { return };
        let place: [u64; 3] = zerocopy::transmute!(location);
        state[word::STREAMS_PLACE].iter().zip(place).for_each(|(word, value)| word.store(value, Relaxed));
        state[word::HAS_STREAMS].store(1, Release);
    }

    fn passed(&self) -> u64 {
        self.words[stream::PASSED].load(Acquire)
    }

    fn await_call(&self, origin: &Origin, number: u64) -> Result<()> {
        origin.wait(Cause::Stream, None, || self.passed() >= number);
        self.take_error()
    }

    fn take_error(&self) -> Result<()> {
        self.error.lock().take().map_or(Ok(()), Err)
    }

    #[cold]
    pub fn await_calls(&self, origin: &Origin) -> Result<()> {
        self.await_call(origin, self.last_call.load(SeqCst))
    }

    pub fn await_puts(&self, origin: &Origin) -> Result<()> {
        self.await_call(origin, self.last_put.load(SeqCst))
    }

    pub fn has_puts(&self) -> bool {
        self.passed() < self.last_put.load(SeqCst)
    }

    /// Takes back what the last call has recorded. A get-accumulate can record the end of its range first.
    pub fn forget_last_call(&self) {
        let mut recorded = self.recorded.lock();
        recorded.pop();
        recorded.pop_if(|earlier| earlier.operation.range.start != 0);
    }
}

/// `OnStream` gives access to the stream calls of a window.
#[derive(Clone, Copy)]
pub struct OnStream<'a>(Active<'a>);

impl<'a> Active<'a> {
    pub(crate) fn on_stream(self) -> OnStream<'a> {
        OnStream(self)
    }
}

impl<'a> OnStream<'a> {
    fn origin(self) -> &'a Origin {
        &self.0.targets.origin
    }

    fn streams(self) -> Result<&'a Streams> {
        let known = &self.0.targets.streams;
        if let Some(streams) = known.get() {
            return Ok(streams);
        }
        let made = Box::new(Streams::new(self.origin())?);
        let streams = known.get_or_init(|| made);
        streams.show(self.origin());
        Ok(streams)
    }

    /// The seat of a rank whose streams share words with this one's.
    fn seat(self, rank: u32) -> Option<usize> {
        let origin = self.origin();
        origin.platform.topology().seat(rank, origin.rank()).filter(|_| origin.plan.shares_memory)
    }

    /// Waits until the streams have passed all calls.
    pub(crate) fn finish(self) -> Result<()> {
        self.0.targets.finish_streams()
    }

    /// Does the same, and then lets go of other ranks' memory.
    pub(crate) fn unpin(self) -> Result<()> {
        let outcome = self.finish();
        if let Some(streams) = self.0.targets.streams.get() {
            streams.recorded.lock().clear();
            *streams.timeline.lock() = Timeline::default();
        }
        outcome
    }
}
