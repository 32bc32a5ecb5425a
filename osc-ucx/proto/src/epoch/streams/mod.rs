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
use crate::memory::{Device, Gpu, Job, Registration, SharedWords};
use crate::route::Origin;
use crate::step::Cause;
use crate::sync::word::{self, stream};
use crate::{Error, Operation, Result, Tuning, error};
use host_job::HostJob;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::sync::{Arc, OnceLock};
use timeline::Timeline;

/// An operation that waits for its stream.
struct Recorded {
    rank: u32,
    operation: Operation,
    /// Some if the GPU can do it. On a dynamic window it never can: the target may attach the memory anew before it posts.
    job: Option<Job>,
}

/// A window keeps this from its first stream call on.
pub(crate) struct Streams {
    /// Only the calls use this, one at a time. It comes first, so that words are unpinned before they are freed.
    timeline: Mutex<Timeline>,
    gpu: OnceLock<Arc<dyn Gpu>>,
    words: SharedWords,
    memory: Registration,
    /// These are the numbers of the last call, and of the last that has accessed a target.
    last_call: AtomicU64,
    last_access: AtomicU64,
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
            origin.platform.allocate_counters(stream::POSTS + stream::PER_SEAT * origin.platform.topology().seats)?;
        let (timeline, gpu, last_call, last_access, recorded, jobs, error) = Default::default();
        Ok(Self { timeline, gpu, words: memory.area.words(), memory, last_call, last_access, recorded, jobs, error })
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
        let mut next_look = None;
        origin.try_wait(Cause::Stream, None, || {
            // After a kernel's fault no stream moves again, and any query of the GPU says so.
            let now = origin.wire().now();
            if let Some(gpu) = self.gpu.get().filter(|_| now >= *next_look.get_or_insert(now + Tuning::FAULT_LOOK_NS)) {
                next_look = None;
                gpu.is_idle(gpu.own_stream())?;
            }
            Ok(self.passed() >= number)
        })?;
        self.take_error()
    }

    fn take_error(&self) -> Result<()> {
        self.error.lock().take().map_or(Ok(()), Err)
    }

    #[cold]
    pub fn await_calls(&self, origin: &Origin) -> Result<()> {
        self.await_call(origin, self.last_call.load(SeqCst))
    }

    pub fn await_accesses(&self, origin: &Origin) -> Result<()> {
        self.await_call(origin, self.last_access.load(SeqCst))
    }

    pub fn has_accesses(&self) -> bool {
        self.passed() < self.last_access.load(SeqCst)
    }
}

impl Drop for Streams {
    /// The streams of a window that was never freed may still use the words.
    fn drop(&mut self) {
        if self.passed() < *self.last_call.get_mut() {
            std::mem::forget(std::mem::take(self.timeline.get_mut()));
        }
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

    fn device(self) -> Result<&'a dyn Device> {
        self.origin().inbox.exposure.device.as_deref().ok_or_else(|| error!(Unsupported, "this process has no GPU"))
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

    /// Follows a call that waits for other ranks. They may need this rank's CPU first, while the program waits for its
    /// stream outside MPI. Without helper threads, the call therefore waits itself.
    fn stay_if_alone(self) -> Result<()> {
        if self.origin().platform.has_helpers() { Ok(()) } else { self.0.targets.finish_streams() }
    }

    /// Waits until the streams have passed all calls, and then lets go of other ranks' memory.
    pub(crate) fn unpin(self) -> Result<()> {
        let outcome = self.0.targets.finish_streams();
        if let Some(streams) = self.0.targets.streams.get().filter(|it| it.passed() >= it.last_call.load(SeqCst)) {
            streams.recorded.lock().clear();
            *streams.timeline.lock() = Timeline::default();
        }
        outcome
    }
}
