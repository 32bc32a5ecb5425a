//! Sleeping until a message comes.

use super::Pool;
use crate::worker::callback;
use crate::{Error, Result};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// The longest sleep while requests are in flight: not every step of one raises an event.
const BUSY_NAP: Duration = Duration::from_micros(200);

/// The longest first sleeps after an event. While UCX brings an idle transport into use, it can let a worker be armed
/// with a step still to do, and then no event comes.
const SETTLING_NAPS: [Duration; 3] = [Duration::from_millis(1), Duration::from_millis(10), Duration::from_millis(100)];

impl Pool {
    /// Sleeps until there may be something to progress, [`Self::wake`] is called, or the timeout passes.
    ///
    /// One thread calls this and [`Self::progress`] in turn; it may return early. It needs `Config::wakeup`.
    pub fn sleep(&self, timeout: Option<Duration>) -> Result<()> {
        callback::may_wait()?;
        let wakeup = &self.workers.common.wakeup;
        if !wakeup.is_enabled() {
            return Err(Error::Invalid("sleep needs Config::wakeup"));
        }
        self.workers.context()?;
        let timeouts = wakeup.timeouts.swap(0, SeqCst);
        if self.workers.progress_busy() > 0 {
            return Ok(());
        }
        let mut events = None;
        if let Some(service) = self.workers.service.get() {
            events =
                service.arm(|tables| !tables.finished.borrow().is_empty() || !tables.postponed.borrow().is_empty())?;
            if events.is_none() {
                return Ok(());
            }
        }
        // `arm` has marked this thread as asleep, so a request that starts after this test signals the wake-up.
        let busy = self.workers.all().iter().any(|worker| worker.has_requests());
        let nap = if busy { Some(BUSY_NAP) } else { idle_nap(&self.facts.resources, timeouts) };
        if !wakeup.wait(events, timeout.into_iter().chain(nap).min()) && !busy {
            wakeup.timeouts.store(SETTLING_NAPS.len().min(timeouts + 1), SeqCst);
        }
        Ok(())
    }

    /// Ends the current sleep, or else the next.
    pub fn wake(&self) {
        self.workers.common.wakeup.signal();
    }
}

/// The longest sleep after so many that nothing has ended. EFA's transport raises no events, so there it is always short.
fn idle_nap(resources: &[String], timeouts: usize) -> Option<Duration> {
    let is_silent = resources.iter().any(|resource| resource.starts_with("srd/"));
    SETTLING_NAPS.get(if is_silent { 0 } else { timeouts }).copied()
}

#[cfg(not(loom))]
#[test]
fn no_sleep_is_endless_beside_a_transport_without_events() {
    assert_eq!(idle_nap(&["tcp/eth0".into()], 3), None);
    assert_eq!(idle_nap(&["tcp/eth0".into(), "srd/rdmap0s6:1".into()], 3), Some(SETTLING_NAPS[0]));
}
