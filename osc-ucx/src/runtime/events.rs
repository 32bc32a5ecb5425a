//! The stream of events on a window: every `MPI_` and `MPIX_` call, and what happens inside those calls.
//!
//! A window has a listener from its creation or never. The ordinary slots know nothing of
//! events, so the stream costs nothing while it is off.

use super::roster::Process;
use crate::os::now;
use osc_data::Op;
use osc_proto::policy::RouteKind;
use osc_proto::transport::Cause;
use std::ops::Range;

/// Hears the events of one window, on the thread on which they happen.
pub trait Listener: Send + Sync {
    fn hear(&self, event: Event<'_>);
}

pub enum Event<'a> {
    /// A call begins at this time.
    Entered(u64),
    /// The next call is `MPI_Win_free`. If it succeeds, Open MPI's window is gone when it returns.
    Freeing,
    /// The route to a target has been chosen. This comes before anything else about that target.
    Connected { rank: u32, process: Process, route: RouteKind, needs_cpu: bool },
    /// A wait has ended. It has a rank if it was for a single known one.
    Waited { cause: Cause, rank: Option<u32>, ns: u64 },
    /// A request on this target is complete. That may be found in any MPI call.
    RequestDone { rank: u32 },
    /// A call is about to return to the program. No lock is held, so the listener may ask for its `call_site::Site`.
    Returned(&'a Returned),
}

pub struct Returned {
    /// Such as `MPI_Put` or `MPIX_Put_notify`.
    pub name: &'static str,
    pub call: Call,
    /// When it began and ended. None for a call so short that reading the clock would have cost most.
    pub span: Option<Range<u64>>,
}

/// What a call has done.
#[derive(Clone, Copy)]
pub enum Call {
    /// It has made the window, over memory that the program gives or over its own.
    Create { ranks: u32, has_program_memory: bool },
    /// It has freed the window.
    Free,
    /// It has issued an operation, with or without a request or a notification.
    Operation(Operation),
    /// It has opened a passive-target epoch.
    Lock,
    /// It has completed operations: a flush or an unlock.
    Completion,
    /// It is a fence, or one of post, start, complete and wait, or a test that has ended the epoch.
    ActiveSync,
    /// It has set up, reset or awaited the counters of notified access.
    Counters,
    /// It has read a counter, or is a test that has not ended the epoch.
    Poll(Polled),
    /// It has only looked at the window or changed its memory, as a sync or an attach does.
    Local,
    /// It has returned an error.
    Failed,
}

/// What a program can look at again and again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Polled {
    Word {
        target: u32,
        displacement: i64,
    },
    /// One of its own counters of notified access.
    Counter(i32),
    /// Whether its exposure epoch has ended.
    Exposure,
}

#[derive(Clone, Copy)]
pub enum Verb {
    Put,
    /// A put that a GPU's stream does later.
    PutOnStream,
    Get,
    Accumulate,
    /// A get-accumulate or a fetch-and-op. The operator is None if it is not a predefined one.
    Fetch(Option<Op>),
    CompareSwap,
}

/// An operation, as it lies at its target.
#[derive(Clone, Copy)]
pub struct Operation {
    pub verb: Verb,
    pub target: u32,
    pub displacement: i64,
    /// The bytes of one displacement.
    pub unit: u64,
    pub count: usize,
    pub bytes: u64,
    pub has_gaps: bool,
    pub has_request: bool,
    /// The address of its result, if that is one block of at most 8 bytes in host memory.
    pub fetches_word_to: Option<usize>,
    /// Whether it lies in a region of a dynamic window that is mapped here, whatever the route to its target.
    pub is_in_mapped_region: bool,
}

/// Runs a call between its two events.
#[inline(always)]
pub fn observe<T>(
    listener: &dyn Listener,
    name: &'static str,
    run: impl FnOnce() -> T,
    describe: impl FnOnce(&T) -> Call,
) -> T {
    let start = now();
    listener.hear(Event::Entered(start));
    let outcome = run();
    let span = Some(start..now());
    listener.hear(Event::Returned(&Returned { name, call: describe(&outcome), span }));
    outcome
}
