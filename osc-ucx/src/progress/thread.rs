//! The progress thread. It sleeps until a message comes, and never calls Open MPI.

use super::AGENDA;
use common_ucx::Pool;
use osc_proto::{Result, error};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::thread::JoinHandle;
use std::time::Duration;

/// A parked message may wait for a lock whose release, by a store, raises no event.
const PARKED_NAP: Duration = Duration::from_micros(200);

pub struct ProgressThread {
    pool: Arc<Pool>,
    stops: Arc<AtomicBool>,
    handle: Mutex<Option<JoinHandle<()>>>,
}

impl ProgressThread {
    pub fn spawn(pool: Arc<Pool>) -> Result<Self> {
        let stops = Arc::new(AtomicBool::new(false));
        let (its_pool, its_stops) = (pool.clone(), stops.clone());
        let builder = std::thread::Builder::new().name("osc-ucx".into());
        let handle = builder.spawn(move || ompi_host::guard(|| run(&its_pool, &its_stops)));
        let handle = handle.map_err(|cause| error!(Other, "cannot start the progress thread: {cause}"))?;
        Ok(Self { pool, stops, handle: Mutex::new(Some(handle)) })
    }

    pub fn stop(&self) {
        if let Some(handle) = self.handle.lock().take() {
            self.stops.store(true, Release);
            // A successor may be sleeping on the same pool already, and take a wake-up.
            while !handle.is_finished() {
                self.pool.wake();
                std::thread::yield_now();
            }
            // A panic in the thread has ended the job already.
            drop(handle.join());
        }
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        self.stop();
    }
}

fn run(pool: &Pool, stops: &AtomicBool) {
    leave_signals_to_the_program();
    while !stops.load(Acquire) {
        let events = pool.progress();
        let has_work = AGENDA.advance();
        if events == 0
            && let Err(cause) = pool.sleep(has_work.then_some(PARKED_NAP))
        {
            ompi_host::abort(format_args!("the progress thread cannot wait for messages: {cause}"));
        }
    }
}

fn leave_signals_to_the_program() {
    let mut blocked = std::mem::MaybeUninit::uninit();
    // SAFETY: sigfillset initialises the set before the other calls read it.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL] {
            libc::sigdelset(blocked.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), std::ptr::null_mut());
    }
}
