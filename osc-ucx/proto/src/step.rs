//! Work that may have to wait, as a value that its caller drives.
//!
//! Nothing below the `epoch` layer waits. A function there does what it can at once, and returns a [`Step`]. Nearly
//! always the step is done, and has cost no allocation. Otherwise it holds the rest of the work as a future, which
//! needs no waker: the caller polls it in a loop, and serves its peers between two polls.

use crate::Result;
use either::Either;
use std::cell::Cell;
use std::future::{Ready, poll_fn, ready};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

/// What a rank waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A window lock.
    Lock,
    /// An accumulate lock.
    AccumulateLock,
    /// Its operations to complete.
    Completion,
    /// Room for more operations.
    Credit,
    /// A target to finish rewriting its region log.
    RegionLog,
    /// A target's `MPI_Win_post`.
    Post,
    /// An origin's `MPI_Win_complete`.
    Complete,
    /// Another rank's `MPI_Win_fence`.
    Fence,
    /// Another rank's `MPI_Win_free`.
    Free,
    /// Another rank's `MPIX_Win_set_num_notify`.
    SetCounters,
    /// Its counter of this number to reach this value.
    Notification(u32, u64),
    /// A stream of its GPU to get further, or the given rank's first stream call.
    Stream,
    /// Its neighbours to close device memory that it has detached.
    Closes,
    /// Its messages to leave.
    Send,
}

/// The work that a step has left.
pub type Rest<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + 'a>>;

/// The outcome of some work, or the rest of that work.
///
/// The thread that has begun a step must advance it until it is done, and begin no other on that window meanwhile,
/// because the step may hold locks.
#[must_use]
pub enum Step<'a, T = ()> {
    /// The work has ended.
    Done(Result<T>),
    /// The work goes on when the step is advanced.
    Unfinished(Rest<'a, T>),
}

impl<'a, T: 'a> Step<'a, T> {
    #[inline(always)]
    pub(crate) fn done(value: T) -> Self {
        Self::Done(Ok(value))
    }

    /// The work has not begun. Its first part runs when the step is first advanced.
    #[cold]
    #[inline(never)]
    pub(crate) fn later(work: impl Future<Output = Result<T>> + 'a) -> Self {
        Self::Unfinished(Box::pin(work))
    }

    /// Goes on with `next` once this step has succeeded.
    #[inline(always)]
    pub(crate) fn then<U: 'a>(self, next: impl FnOnce(T) -> Step<'a, U> + 'a) -> Step<'a, U> {
        match self {
            Self::Done(Ok(value)) => next(value),
            Self::Done(Err(error)) => Step::Done(Err(error)),
            Self::Unfinished(rest) => Step::later(async move { next(rest.await?).await }),
        }
    }

    #[inline(always)]
    pub(crate) fn map<U: 'a>(self, change: impl FnOnce(T) -> U + 'a) -> Step<'a, U> {
        self.then(|value| Step::done(change(value)))
    }

    /// Does as much of the work as needs no wait.
    pub fn advance(self) -> Self {
        let Self::Unfinished(mut rest) = self else { return self };
        match rest.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => Self::Done(outcome),
            Poll::Pending => Self::Unfinished(rest),
        }
    }
}

impl<'a> Step<'a> {
    /// A step that is done as soon as `is_ready` returns true.
    #[inline(always)]
    pub(crate) fn when(cause: Cause, rank: u32, is_ready: impl Fn() -> bool + 'a) -> Self {
        if is_ready() {
            return Self::done(());
        }
        Self::later(async move { until(cause, rank, || is_ready().then_some(Ok(()))).await })
    }
}

impl<'a, T> IntoFuture for Step<'a, T> {
    type Output = Result<T>;
    type IntoFuture = Either<Ready<Result<T>>, Rest<'a, T>>;

    fn into_future(self) -> Self::IntoFuture {
        match self {
            Self::Done(outcome) => Either::Left(ready(outcome)),
            Self::Unfinished(rest) => Either::Right(rest),
        }
    }
}

/// Runs work that lends its own buffers to an adapter or a queue. If the step were dropped halfway, those would go on
/// using freed memory, so the process ends instead.
pub(crate) async fn to_its_end<T>(work: impl Future<Output = T>) -> T {
    let guard = scopeguard::guard_on_success((), |()| std::process::abort());
    let value = work.await;
    scopeguard::ScopeGuard::into_inner(guard);
    value
}

/// One wait inside a step. The step's caller times it, and names its reason in stall reports.
#[derive(Clone, Copy)]
pub(crate) struct Wait {
    pub cause: Cause,
    pub rank: u32,
    /// The wait has paused, and has not ended.
    pub is_open: bool,
}

thread_local!(static LAST_WAIT: Cell<Wait> = const { Cell::new(Wait::new(Cause::Completion, 0)) });

impl Wait {
    pub const fn new(cause: Cause, rank: u32) -> Self {
        Self { cause, rank, is_open: false }
    }

    /// The wait for which the step that this thread has just advanced has returned.
    pub fn last() -> Self {
        LAST_WAIT.get()
    }

    /// Returns to the step's caller once.
    pub async fn pause(&mut self) {
        self.is_open = true;
        self.report().await;
    }

    /// Tells the step's caller that the wait is over, if it has ever paused.
    pub async fn end(self) {
        if self.is_open {
            Self { is_open: false, ..self }.report().await;
        }
    }

    async fn report(self) {
        LAST_WAIT.set(self);
        let mut has_returned = false;
        poll_fn(|_| if std::mem::replace(&mut has_returned, true) { Poll::Ready(()) } else { Poll::Pending }).await;
    }
}

/// Pauses until `ready` gives a value.
pub(crate) async fn until<T>(cause: Cause, rank: u32, mut ready: impl FnMut() -> Option<T>) -> T {
    let mut wait = Wait::new(cause, rank);
    loop {
        if let Some(value) = ready() {
            wait.end().await;
            return value;
        }
        wait.pause().await;
    }
}
