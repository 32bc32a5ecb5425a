//! The calling process, as every route and epoch of one window sees it.

use super::device_queue::DeviceQueue;
use crate::channel::Inbox;
use crate::memory::Device;
use crate::platform::Platform;
use crate::policy::Plan;
use crate::protocol::Protocol;
use crate::statistics::Tally;
use crate::step::Cause;
use crate::sync::State;
use crate::transport::{Waiting, Wire};
use crate::worklist::Worklist;
use crate::{Error, Habit, Result};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

pub(crate) struct Origin {
    /// Calls may come from several threads at once.
    pub is_threaded: bool,
    pub plan: Plan,
    pub inbox: Arc<Inbox>,
    pub platform: Box<dyn Platform>,
    /// `mpi_accumulate_granularity`.
    pub granularity: AtomicUsize,
    /// The first operation for a GPU makes this.
    pub device_queue: OnceLock<Arc<DeviceQueue>>,
}

impl Origin {
    pub fn rank(&self) -> u32 {
        self.inbox.rank
    }

    /// This rank's own state region, where others leave their signals.
    #[inline]
    pub fn state(&self) -> &State {
        &self.inbox.exposure.state
    }

    #[inline]
    pub fn granularity(&self) -> usize {
        self.granularity.load(Relaxed)
    }

    /// This process's number for the window.
    pub fn window(&self) -> u32 {
        self.platform.part(self.rank()).window
    }

    #[inline]
    pub fn wire(&self) -> &dyn Wire {
        &*self.inbox.wire
    }

    #[inline]
    pub fn worklist(&self) -> &Worklist {
        self.inbox.wire.worklist()
    }

    /// The process's GPU, for an operation that has a buffer in its memory.
    pub fn device(&self) -> &dyn Device {
        self.inbox.exposure.device.as_deref().expect("a process with device memory has a device")
    }

    /// Lets a call go on that MPI forbids, or returns its error.
    #[cold]
    pub fn tolerate(&self, habit: Habit, error: impl FnOnce() -> Error) -> Result<()> {
        if self.platform.tolerates(habit) { Ok(()) } else { Err(error()) }
    }

    /// Adds one operation to the statistics.
    #[inline(always)]
    pub fn count(&self, protocol: Protocol, moved: usize) {
        let (operations, bytes) = protocol.statistics();
        let tally = Tally::of_thread();
        tally.add(operations, 1);
        tally.add(bytes, moved as u64);
    }

    /// For calls with nothing to wait for: a rank that only polls must still serve its peers.
    #[inline(always)]
    pub fn tick(&self) {
        if !Tally::of_thread().skip_poll() {
            self.poll();
        }
    }

    #[cold]
    #[inline(never)]
    pub fn poll(&self) {
        Tally::of_thread().poll_again_after(self.platform.poll());
    }

    /// Takes in what has come from other ranks, once.
    #[inline]
    pub fn look(&self, cause: Cause) {
        self.platform.relax(&mut Waiting::new(cause, None));
    }
}
