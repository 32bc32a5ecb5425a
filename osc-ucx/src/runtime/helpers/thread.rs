//! A thread that sleeps most of the time, and can be stopped.

use crate::os::{shorten_time_slice, thread_local_bytes, without_signals};
use osc_proto::Tuning;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// What a thread may use of its stack. A Fortran program's `threadprivate` arrays come on top of that.
const STACK_BYTES: usize = 2 << 20;

/// Dropping it stops it.
pub struct Thread {
    stops: Arc<AtomicBool>,
    /// Ends any sleep but a park.
    interrupt: Box<dyn Fn() + Send>,
    /// None once it is abandoned.
    handle: Option<JoinHandle<()>>,
    /// A forked child has this value, but not the thread.
    process: u32,
}

impl Thread {
    /// `step` runs until the thread is stopped.
    pub fn spawn(
        name: &str,
        interrupt: impl Fn() + Send + 'static,
        mut step: impl FnMut() + Send + 'static,
    ) -> std::io::Result<Self> {
        let stops = Arc::new(AtomicBool::new(false));
        let its_stops = stops.clone();
        let run = move || {
            shorten_time_slice(Tuning::TIME_SLICE_NS);
            while !its_stops.load(SeqCst) {
                step();
            }
        };
        let builder = std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES + thread_local_bytes());
        // The thread inherits this environment. Each reduction that it applies brings its own.
        let _environment = float_env::Environment::default().enter();
        let handle = without_signals(|| builder.spawn(|| ompi_host::guard(run)))?;
        Ok(Self { stops, interrupt: Box::new(interrupt), handle: Some(handle), process: std::process::id() })
    }

    pub fn wake(&self) {
        self.handle.iter().for_each(|handle| handle.thread().unpark());
        (self.interrupt)();
    }

    /// Stops it, but waits only so long.
    pub fn abandon_after(mut self, patience: Duration) {
        let start = Instant::now();
        self.stop_while(|| start.elapsed() < patience);
        std::mem::forget(self.handle.take());
    }

    fn stop_while(&self, is_patient: impl Fn() -> bool) {
        self.stops.store(true, SeqCst);
        let is_running = || self.handle.as_ref().is_some_and(|handle| !handle.is_finished());
        // A successor may be sleeping on the same thing already, and take a wake-up.
        while self.process == std::process::id() && is_running() && is_patient() {
            self.wake();
            std::thread::yield_now();
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.stop_while(|| true);
        // A panic in the thread has ended the job already.
        drop(self.handle.take().map(JoinHandle::join));
    }
}
