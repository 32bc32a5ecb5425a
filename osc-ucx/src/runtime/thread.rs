//! The progress thread. It sleeps until a message comes, and never calls Open MPI.

use super::progress::WORKLIST;
use crate::os::leave_signals_to_the_program;
use common_ucx::Pool;
use osc_proto::{Result, Tuning, error};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::thread::JoinHandle;
use std::time::Duration;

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
        let has_work = WORKLIST.advance();
        if events == 0
            && let Err(cause) = pool.sleep(has_work.then_some(Duration::from_nanos(Tuning::PARKED_NAP_NS)))
        {
            ompi_host::abort(format_args!("the progress thread cannot wait for messages: {cause}"));
        }
    }
}
