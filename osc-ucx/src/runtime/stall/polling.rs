//! Finds a thread that does nothing but poll one word, one counter or `MPI_Win_test`, and always gets the same answer.
//!
//! The fast paths cannot afford to notice that. So now and then the process takes a *look*: all windows get their
//! observed slots. The first call that is no part of such a loop ends the look, and in most programs that is the next.

use super::words;
use crate::os::{now, thread_cpu_ns};
use crate::runtime::events::{Call, Operation, Polled};
use crate::runtime::registry::{self, Registered};
use call_site::Site;
use osc_proto::Result;
use parking_lot::Mutex;
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// So a line comes at most an eighth later than `osc_ucx_stall_seconds`.
const LOOKS_PER_STALL: u64 = 8;
/// However many windows there are, changing their slots takes at most this fraction of the time.
const TIME_PER_COST: u64 = 200;
/// One turn of a loop has no more locks, flushes and syncs.
const MOST_CALLS_BETWEEN: u32 = 16;
/// Fewer reads are no loop.
const LEAST_READS: u64 = 16;
/// A thread that runs for longer between two reads, on average, is working and only checks a flag now and then.
const MOST_CPU_NS_BETWEEN: u64 = 100_000;

/// When the current look began, which also names it. Zero between looks.
static LOOK: AtomicU64 = AtomicU64::new(0);
static NEXT_LOOK: AtomicU64 = AtomicU64::new(0);
/// Its holder may begin or end a look.
static SWITCH: Mutex<()> = Mutex::new(());

thread_local!(static LOOP: Cell<Loop> = Cell::default());

/// What one thread has done since a look began.
#[derive(Clone, Copy, Default)]
struct Loop {
    look: u64,
    /// This process's number for the window, and what is polled in it.
    subject: Option<(u32, Polled)>,
    /// The last read has yet to be completed.
    is_pending: bool,
    calls_between: u32,
    value: u64,
    /// How often it has had that value.
    reads: u64,
    since: u64,
    /// How long the loop had lasted at its last line.
    told_ns: u64,
    cpu_ns_at_last_read: u64,
    cpu_ns_between: u64,
}

/// Begins a look if one is due. Every loop that polls gets here now and then, since it must serve other ranks.
#[inline]
pub fn look_if_due(now: u64, stall_ns: u64) {
    if now >= NEXT_LOOK.load(Relaxed) {
        begin_look(now, stall_ns);
    }
}

#[cold]
fn begin_look(start: u64, stall_ns: u64) {
    let Some(_switch) = SWITCH.try_lock() else { return };
    // The first time only starts the clock.
    if NEXT_LOOK.load(Relaxed) != 0 && !is_looking() {
        registry::windows().iter().for_each(|window| window.set_observed(true));
        LOOK.store(start, Relaxed);
    }
    NEXT_LOOK.store(start + (stall_ns / LOOKS_PER_STALL).max(TIME_PER_COST * (now() - start)), Relaxed);
}

#[inline]
pub fn is_looking() -> bool {
    LOOK.load(Relaxed) != 0
}

/// The program has done something else than poll.
pub fn end_look() {
    if is_looking() {
        let _switch = SWITCH.lock();
        LOOK.store(0, Relaxed);
        registry::windows().iter().for_each(|window| window.set_observed(false));
    }
}

/// Follows a call that has succeeded during a look. `read_word` completes an operation, and returns what it has fetched.
pub fn follow(
    window: &dyn Registered,
    call: Call,
    stall_ns: u64,
    read_word: impl FnOnce(&Operation) -> Result<u64>,
) -> Result<()> {
    let look = LOOK.load(Relaxed);
    let mut state = Some(LOOP.take()).filter(|state| state.look == look).unwrap_or(Loop { look, ..Loop::default() });
    let goes_on = state.follow(window, call, read_word);
    if !matches!(goes_on, Ok(true)) {
        end_look();
        return goes_on.map(drop);
    }
    if let Some((_, polled)) = state.subject.filter(|_| state.calls_between == 0 && state.reads >= LEAST_READS) {
        let waited = now() - state.since;
        // Each line comes twice as late as the one before.
        if waited >= stall_ns.max(2 * state.told_ns) {
            state.told_ns = waited;
            let start = words::opening(waited, &Site::of_this_call().short(), &window.win().name());
            ompi_host::report(format_args!("{start}, {}", words::poll(polled, state.value, state.reads)));
        }
    }
    LOOP.set(state);
    Ok(())
}

impl Loop {
    /// Returns whether the call belongs to the loop.
    fn follow(
        &mut self,
        window: &dyn Registered,
        call: Call,
        read_word: impl FnOnce(&Operation) -> Result<u64>,
    ) -> Result<bool> {
        let id = window.roster().window_id(window.window().rank());
        match call {
            Call::Lock | Call::Completion | Call::Local => {
                self.is_pending &= !matches!(call, Call::Completion);
                self.calls_between += 1;
                Ok(self.calls_between <= MOST_CALLS_BETWEEN)
            }
            Call::Operation(operation @ Operation { target, displacement, fetches_word_to: Some(_), .. }) => {
                let was_pending = std::mem::replace(&mut self.is_pending, !operation.has_request);
                Ok(!was_pending && self.read((id, Polled::Word { target, displacement }), || read_word(&operation))?)
            }
            Call::Poll(polled @ Polled::Counter(counter)) => {
                self.read((id, polled), || window.window().counter_value(counter))
            }
            Call::Poll(polled) => self.read((id, polled), || Ok(0)),
            _ => Ok(false),
        }
    }

    fn read(&mut self, subject: (u32, Polled), value: impl FnOnce() -> Result<u64>) -> Result<bool> {
        self.calls_between = 0;
        // Getting the value may wait for the target, so only an operation that repeats the last is asked for it.
        match self.subject.replace(subject) {
            None => return Ok(true),
            Some(last) if last != subject => return Ok(false),
            Some(_) => {}
        }
        let cpu_ns = thread_cpu_ns();
        let value = value()?;
        if self.reads == 0 {
            self.value = value;
            self.since = now();
        } else {
            self.cpu_ns_between += cpu_ns - self.cpu_ns_at_last_read;
        }
        self.cpu_ns_at_last_read = thread_cpu_ns();
        self.reads += 1;
        Ok(value == self.value && self.cpu_ns_between <= self.reads.max(LEAST_READS) * MOST_CPU_NS_BETWEEN)
    }
}
