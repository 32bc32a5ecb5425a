//! The stream of events on a window: every `MPI_` and `MPIX_` call, and what happens inside those calls.
//!
//! A window has a listener from its creation or never. Without one it has the ordinary slots, which know nothing of
//! events, so the stream costs nothing while it is off.

use super::roster::Process;
use crate::os::now;
use ompi_host::Caller;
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
    /// A call is about to return to the program.
    Returned(&'a Returned),
}

pub struct Returned {
    /// Such as `MPI_Put` or `MPIX_Put_notify`.
    pub name: &'static str,
    pub call: Call,
    /// When it began and ended. None for a call so short that reading the clock would have cost most.
    pub span: Option<Range<u64>>,
}

impl Returned {
    /// Where the program has made the call. It is looked for only when a listener asks, because that is slow.
    pub fn caller(&self) -> Option<Caller> {
        Caller::find()
    }
}

/// What a call has done.
#[derive(Clone, Copy)]
pub enum Call {
    /// It has made the window.
    Create { ranks: u32 },
    /// It has freed the window.
    Free,
    /// It has issued an operation, with or without a request or a notification.
    Operation(Operation),
    /// It has opened a passive-target epoch.
    Lock,
    /// It has completed operations: a flush or an unlock.
    Completion,
    /// It is a fence, or one of post, start, complete and wait.
    ActiveSync,
    /// It has set up, read or awaited the counters of notified access.
    Counters,
    /// It has only looked at the window or changed its memory, as a test or an attach does.
    Local,
    /// It has returned an error.
    Failed,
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
    pub count: usize,
    pub bytes: u64,
    pub has_gaps: bool,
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
