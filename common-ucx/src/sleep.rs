//! Sleeping until a message comes.

use crate::error::check;
use crate::worker::Worker;
use crate::{Error, Pool, Result, callback};
use ffi_headers::ucx::*;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

/// The longest sleep while requests are in flight: not every step of one raises an event.
const BUSY_NAP: Duration = Duration::from_micros(200);

/// The longest first sleeps after an event. While UCX brings an idle transport into use, it can let a worker be armed
/// with a step still to do, and then no event comes.
const SETTLING_NAPS: [Duration; 3] = [Duration::from_millis(1), Duration::from_millis(10), Duration::from_millis(100)];

/// A descriptor of our own, which unlike UCX's signal exists before the worker and needs no lock.
pub(crate) struct Alarm {
    event: Option<OwnedFd>,
    asleep: AtomicBool,
    /// Sleeps in a row that no event ended.
    quiet: AtomicUsize,
}

impl Alarm {
    pub fn new(enabled: bool) -> Result<Self> {
        // SAFETY: a new descriptor has no other owner.
        let open = || match unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) } {
            -1 => Err(Error::Other(format!("eventfd: {}", std::io::Error::last_os_error()))),
            // SAFETY: as above.
            descriptor => Ok(unsafe { OwnedFd::from_raw_fd(descriptor) }),
        };
        Ok(Self { event: enabled.then(open).transpose()?, asleep: false.into(), quiet: 0.into() })
    }

    pub fn ring(&self) {
        if let Some(event) = &self.event {
            // SAFETY: an open descriptor.
            unsafe { libc::eventfd_write(event.as_raw_fd(), 1) };
        }
    }

    pub fn ring_if_asleep(&self) {
        if self.asleep.load(SeqCst) && self.asleep.swap(false, SeqCst) {
            self.ring();
        }
    }
}

impl Pool {
    /// Sleeps until there may be something to progress, [`Self::wake`] is called, or the timeout passes.
    ///
    /// One thread calls this and [`Self::progress`] in turn; it may return early. It needs `Config::wakeup`.
    pub fn sleep(&self, timeout: Option<Duration>) -> Result<()> {
        callback::may_wait()?;
        let alarm = &self.workers.common.alarm;
        let event = alarm.event.as_ref().ok_or(Error::Invalid("sleep needs Config::wakeup"))?.as_raw_fd();
        self.workers.context()?;
        let quiet = alarm.quiet.swap(0, SeqCst);
        if self.workers.sweep() > 0 {
            return Ok(());
        }
        let descriptor = match self.workers.service.get() {
            Some(service) => arm(service)?,
            None => Some(-1),
        };
        if let Some(descriptor) = descriptor {
            // `arm` has set the flag, so a request that this misses rings the alarm.
            let busy = self.workers.all().iter().any(|worker| worker.has_requests());
            let nap = if busy { Some(BUSY_NAP) } else { SETTLING_NAPS.get(quiet).copied() };
            if !wait_for([event, descriptor], timeout.into_iter().chain(nap).min()) && !busy {
                alarm.quiet.store(SETTLING_NAPS.len().min(quiet + 1), SeqCst);
            }
            alarm.asleep.store(false, SeqCst);
            // SAFETY: an open descriptor, and a valid output.
            unsafe { libc::eventfd_read(event, &mut 0) };
        }
        Ok(())
    }

    /// Ends the current sleep, or else the next.
    pub fn wake(&self) {
        self.workers.common.alarm.ring();
    }
}

/// Returns the descriptor to wait on, or `None` if there is work to do.
fn arm(service: &Worker) -> Result<Option<RawFd>> {
    let state = service.lock();
    let (handle, mut descriptor) = (state.handle()?, -1);
    // SAFETY: the worker is locked, and this thread is not inside UCX.
    unsafe {
        if ucp_worker_progress(handle) > 0 || !state.finished.borrow().is_empty() {
            return Ok(None);
        }
        check("worker_get_efd", ucp_worker_get_efd(handle, &mut descriptor))?;
        match ucp_worker_arm(handle) {
            UCS_ERR_BUSY => return Ok(None),
            status => check("worker_arm", status)?,
        }
    }
    // Set under the lock, so that the next thread to use the worker sees it.
    service.common.alarm.asleep.store(true, SeqCst);
    Ok(Some(descriptor))
}

/// Returns false at the timeout.
fn wait_for(descriptors: [RawFd; 2], timeout: Option<Duration>) -> bool {
    let mut polled = descriptors.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
    let timeout = timeout.map(|time| libc::timespec {
        tv_sec: time.as_secs().min(i32::MAX as u64) as _,
        tv_nsec: time.subsec_nanos().into(),
    });
    let timeout = timeout.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: two entries, and a valid or null timeout. An interrupted wait is an early return.
    unsafe { libc::ppoll(polled.as_mut_ptr(), 2, timeout, std::ptr::null()) != 0 }
}
