//! The threads that act for a rank while it computes. None calls Open MPI.
//!
//! | thread | does | starts with |
//! |---|---|---|
//! | [`progress`] | serves messages, and sends what the rank has left in a batch or [`kept`] for a post | the first window that uses UCX, or the first batch |
//! | [`rings`] | serves rings, when an origin wakes it | the first memory that neighbours reach through a ring |
//! | [`streams`] | acts for the GPU streams of one window | that window's first stream call that needs a CPU |

pub mod kept;
mod progress;
mod rings;
mod streams;
mod thread;

use crate::os::at_exit;
use crate::os::shm::Arena;
use common_ucx::Pool;
use osc_proto::Tuning;
use osc_proto::worklist::Worklist;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Once};
use std::time::Duration;

pub use progress::{note_events, note_poll};
pub(super) use thread::Thread;

/// The unfinished work of all windows.
pub static WORKLIST: LazyLock<Worklist> = LazyLock::new(|| Worklist::new(alarm));

#[derive(Default)]
struct Helpers {
    /// The live windows that have asked for threads.
    requests: usize,
    /// Those that have left the choice to the component.
    defaults: usize,
    /// The threads outlast such windows, since the next one would need them again, until a window declines them.
    lingers: bool,
    /// Only a request starts them.
    is_default_barred: bool,
    pool: Option<Arc<Pool>>,
    has_batches: bool,
    arena: Option<&'static Arena>,
    progress: Option<Thread>,
    rings: Option<Thread>,
    /// By window. Streams wait for these, so each stays until its window goes, whatever the settings become.
    streams: BTreeMap<u32, Thread>,
}

impl Helpers {
    fn are_wanted(&self) -> bool {
        self.requests != 0 || (self.defaults != 0 || self.lingers) && !self.is_default_barred
    }

    fn start(&mut self) -> std::io::Result<()> {
        static STOP_AT_EXIT: Once = Once::new();
        // UCX's destructors must not run under a thread, in a program that never finalizes MPI.
        STOP_AT_EXIT.call_once(|| at_exit(stop_at_exit));
        if self.progress.is_none() && (self.pool.is_some() || self.has_batches) {
            self.progress = Some(progress::spawn(&WORKLIST, self.pool.clone())?);
        }
        if let (None, Some(arena)) = (&self.rings, self.arena) {
            self.rings = Some(rings::spawn(arena)?);
        }
        Ok(())
    }
}

static HELPERS: LazyLock<Mutex<Helpers>> = LazyLock::new(Mutex::default);

/// Starts or stops the threads after a `change`. One that cannot start only makes other ranks wait for this one.
fn adjust(change: impl FnOnce(&mut Helpers)) {
    let mut helpers = HELPERS.lock();
    change(&mut helpers);
    if !helpers.are_wanted() {
        let stopping = (helpers.progress.take(), helpers.rings.take());
        // They may be about to ring the alarm, which takes the lock.
        drop(helpers);
        drop(stopping);
    } else if let Err(cause) = helpers.start() {
        if helpers.requests != 0 {
            ompi_host::report(format_args!("cannot start the progress thread: {cause}"));
        }
        helpers.is_default_barred = true;
    }
}

/// A window's value of `osc_ucx_async_progress`, for as long as it holds. None leaves the choice to the component.
pub struct ThreadSetting(Option<bool>);

impl ThreadSetting {
    pub fn new(value: Option<bool>) -> Self {
        adjust(|helpers| match value {
            Some(true) => helpers.requests += 1,
            Some(false) => helpers.lingers = false,
            None => (helpers.defaults, helpers.lingers) = (helpers.defaults + 1, true),
        });
        Self(value)
    }

    /// Keeps the threads as a window does that leaves the choice open, but not for longer than it lives.
    pub fn hold() -> Self {
        adjust(|helpers| helpers.defaults += 1);
        Self(None)
    }
}

impl Drop for ThreadSetting {
    fn drop(&mut self) {
        // The session may have ended.
        adjust(|helpers| match self.0 {
            Some(true) => helpers.requests = helpers.requests.saturating_sub(1),
            Some(false) => {}
            None => helpers.defaults = helpers.defaults.saturating_sub(1),
        });
    }
}

/// Whether nothing answers for this rank while it is outside MPI.
pub fn are_off() -> bool {
    !HELPERS.lock().are_wanted()
}

/// A window uses UCX.
pub fn serve_messages(pool: &Arc<Pool>) {
    let mut without_pool = None;
    adjust(|helpers| {
        if helpers.pool.replace(pool.clone()).is_none() {
            without_pool = helpers.progress.take();
        }
    });
}

/// Neighbours may reach some of this process's memory only through their rings.
pub fn serve_rings(arena: &'static Arena) {
    adjust(|helpers| helpers.arena = Some(arena));
}

/// Starts the progress thread if it is wanted, and says whether it runs.
pub fn ensure_progress_thread() -> bool {
    let is_running = || HELPERS.lock().progress.is_some();
    is_running() || {
        alarm();
        is_running()
    }
}

/// A window has kept the first operation of an epoch for some target.
pub fn serve_kept_operations(window: u32) {
    if kept::list(window) {
        alarm();
    }
}

/// Wakes a window's stream thread, or starts it if threads are wanted. Returns whether it runs.
pub fn serve_streams(window: u32) -> bool {
    let mut helpers = HELPERS.lock();
    if !helpers.streams.contains_key(&window) && helpers.are_wanted() {
        helpers.streams.extend(streams::spawn(window).map(|thread| (window, thread)));
    }
    helpers.streams.get(&window).inspect(|thread| thread.wake()).is_some()
}

/// The window is closed.
pub(super) fn stop_serving_streams(window: u32) {
    let stopping = HELPERS.lock().streams.remove(&window);
    drop(stopping);
}

/// The worklist has work that the progress thread does not know of. Any thread may call it, in a handler too.
fn alarm() {
    let mut helpers = HELPERS.lock();
    helpers.has_batches = true;
    match &helpers.progress {
        Some(thread) => thread.wake(),
        None if helpers.are_wanted() => helpers.is_default_barred |= helpers.start().is_err(),
        None => {}
    }
}

/// Ends the threads, and forgets all needs.
pub(super) fn stop() {
    let mut stopping = std::mem::take(&mut *HELPERS.lock());
    // The job of a window that was never freed may wait for a rank that has ended.
    let streams = std::mem::take(&mut stopping.streams).into_values();
    streams.for_each(|thread| thread.abandon_after(Duration::from_nanos(Tuning::FAILURE_GRACE_NS)));
    drop(stopping);
    // A thread may have rung the alarm before it ended.
    HELPERS.lock().has_batches = false;
    kept::forget();
}

/// The exit may come from any thread, with any lock held, so no wait is endless.
extern "C" fn stop_at_exit() {
    let patience = Duration::from_nanos(Tuning::QUIET_NS);
    let Some(mut helpers) = HELPERS.try_lock_for(patience) else { return };
    let (threads, streams) = ([helpers.progress.take(), helpers.rings.take()], std::mem::take(&mut helpers.streams));
    (helpers.requests, helpers.is_default_barred) = (0, true);
    drop(helpers);
    threads.into_iter().flatten().chain(streams.into_values()).for_each(|thread| thread.abandon_after(patience));
}
