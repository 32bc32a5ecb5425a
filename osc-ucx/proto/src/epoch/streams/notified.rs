//! A notified put, and the wait for a counter, on a stream.

use super::OnStream;
use super::host_job::HostJob;
use super::timeline::{Call, Owner};
use crate::epoch::link::Link;
use crate::memory::Stream;
use crate::sync::NotifyCounters;
use crate::{Operation, Result};

impl OnStream<'_> {
    /// The window has checked the epoch, the counter and the range. A flush waits until the stream has done the put.
    pub(crate) fn put(self, link: &Link, operation: Operation, stream: Stream) -> Result<()> {
        let (targets, origin) = (self.0.targets, self.origin());
        let mut call = Call::begin(self, stream)?;
        let word = self.seat(link.rank).and(self.seat(origin.rank())).zip(operation.counter);
        let word = word.and_then(|(seat, counter)| origin.counter_layout().stream_word(counter, seat));
        if origin.plan.is_dynamic() && !operation.range.is_empty() {
            origin.run(link.route.check_attached(origin, &operation))?;
        }
        let recorded = self.plan(link, operation);
        let direct = word.zip(link.route.counters()).filter(|_| call.can_copy(&recorded));
        let owner = Owner::Counters(link.rank);
        if let Some((_, counters)) = &direct {
            call.open(owner, || Ok(counters.words().clone()))?;
            // The notification also stands for earlier operations.
            targets.finish_jobs()?;
        }
        link.note_device();
        let outcome = call.run(true, |call| match direct {
            Some((word, _)) => call.copy(vec![recorded]).and_then(|_| call.count_up(owner, word)),
            None => call.on_host(HostJob::Put { rank: link.rank, operation: recorded.operation }),
        });
        targets.touch(link);
        outcome
    }

    pub(crate) fn await_counter(self, all: NotifyCounters, counter: u32, least: u64, stream: Stream) -> Result<()> {
        Call::begin(self, stream)?.run(false, |call| call.await_counter(all, counter, least))?;
        self.stay_if_alone()
    }

    /// All ranks' counters are about to go. The streams have passed all calls.
    pub(crate) fn forget_counters(self) {
        self.0.targets.streams.get().inspect(|streams| streams.timeline.lock().forget_counters());
    }
}
