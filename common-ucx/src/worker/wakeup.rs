//! Wakes the thread that sleeps in [`Pool::sleep`](crate::Pool::sleep).

use crate::{Error, Result};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

/// An eventfd of our own, which unlike `ucp_worker_signal` works before the worker exists and needs no lock.
#[derive(Default)]
pub(crate) struct Wakeup {
    event: Option<OwnedFd>,
    pub asleep: AtomicBool,
    /// How many sleeps in a row no event has ended.
    pub timeouts: AtomicUsize,
}

impl Wakeup {
    pub fn new(enabled: bool) -> Result<Self> {
        let event = enabled.then(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)).transpose();
        let event = event.map_err(|error| Error::of_system("eventfd", error))?;
        Ok(Self { event, asleep: false.into(), timeouts: 0.into() })
    }

    pub fn is_enabled(&self) -> bool {
        self.event.is_some()
    }

    pub fn signal(&self) {
        if let Some(event) = &self.event {
            let _ = rustix::io::write(event, &1u64.to_ne_bytes());
        }
    }

    pub fn signal_if_asleep(&self) {
        if self.asleep.load(SeqCst) && self.asleep.swap(false, SeqCst) {
            self.signal();
        }
    }

    /// Progress has found events: those that the sleeper armed for may be used up, and the quiet time is over.
    pub fn events_taken(&self) {
        if self.timeouts.load(SeqCst) != 0 {
            self.timeouts.store(0, SeqCst);
        }
        self.signal_if_asleep();
    }

    /// Waits for a signal or for a worker's `events`. Returns false at the timeout; an interrupted wait returns true.
    pub fn wait(&self, events: Option<BorrowedFd>, timeout: Option<Duration>) -> bool {
        let Some(own) = self.event.as_ref().map(AsFd::as_fd) else { return true };
        let mut polled = [own, events.unwrap_or(own)].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let timeout = timeout.and_then(|time| Timespec::try_from(time).ok());
        let ready = poll(&mut polled, timeout.as_ref());
        self.asleep.store(false, SeqCst);
        let _ = rustix::io::read(own, &mut [0; 8]);
        ready != Ok(0)
    }
}
