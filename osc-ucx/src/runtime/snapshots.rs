//! Keeps this rank's record so far in the report's file, so that a job which never gets to finalize still has a report.
//!
//! Nothing can run at `SIGKILL` or in `MPI_Abort`, and the program's signal handlers are its own. So a thread writes
//! the record again and again, and no signal is caught.

use super::helpers::Thread;
use crate::os::{at_exit, now};
use osc_report::{Record, Snapshot};
use parking_lot::Mutex;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Once};
use std::time::Duration;

/// Between these bounds, the pause after a snapshot is a tenth of the time that it covers.
const PAUSE_NS: [u64; 2] = [10_000_000, 60_000_000_000];
const SPAN_PER_PAUSE: u64 = 10;
/// All ranks share the file's lock, so a large job pauses for longer.
const PAUSE_NS_PER_RANK: u64 = 2_000_000;
/// So does a rank whose snapshots are slow.
const PAUSE_PER_COST: u64 = 50;
/// The exit may come from any thread, with any lock held, so it waits only this long for the last snapshot.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

static THREAD: Mutex<Option<Thread>> = Mutex::new(None);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

pub struct Snapshots(Arc<Mutex<Snapshot>>);

impl Snapshots {
    /// Writes the first at once. Without a thread, that stays the only one.
    pub fn start(file: &Path, record: impl Fn() -> Record + Send + 'static) -> Self {
        static SAVE_AT_EXIT: Once = Once::new();
        SAVE_AT_EXIT.call_once(|| at_exit(save_at_exit));
        let last = Arc::<Mutex<Snapshot>>::default();
        let mut writer = Writer { file: file.into(), record: Box::new(record), last: last.clone(), due: 0 };
        writer.save();
        *THREAD.lock() = Thread::spawn("osc-ucx report", || (), move || writer.step()).ok();
        Self(last)
    }

    /// Returns the last one, which the final record replaces.
    pub fn stop(self) -> Snapshot {
        let thread = THREAD.lock().take();
        drop(thread);
        std::mem::take(&mut self.0.lock())
    }
}

struct Writer {
    file: PathBuf,
    record: Box<dyn Fn() -> Record + Send>,
    last: Arc<Mutex<Snapshot>>,
    due: u64,
}

impl Writer {
    fn step(&mut self) {
        match self.due.checked_sub(now()) {
            Some(ns) => std::thread::park_timeout(Duration::from_nanos(ns)),
            None => self.save(),
        }
    }

    fn save(&mut self) {
        let start = now();
        let record = Record { is_cut_short: true, ..(self.record)() };
        // A file that cannot be used is reported once, at finalize.
        let _ = self.last.lock().save(&self.file, &record);
        let end = now();
        let least = (PAUSE_NS_PER_RANK * u64::from(record.ranks)).max(PAUSE_NS[0]);
        self.due =
            end + (record.span_ns / SPAN_PER_PAUSE).max(PAUSE_PER_COST * (end - start)).max(least).min(PAUSE_NS[1]);
    }
}

impl Drop for Writer {
    /// Runs on the thread, when that is stopped.
    fn drop(&mut self) {
        if IS_EXITING.load(SeqCst) {
            self.save();
        }
    }
}

extern "C" fn save_at_exit() {
    if let Some(thread) = THREAD.try_lock().and_then(|mut thread| thread.take()) {
        IS_EXITING.store(true, SeqCst);
        thread.abandon_after(EXIT_PATIENCE);
    }
}
