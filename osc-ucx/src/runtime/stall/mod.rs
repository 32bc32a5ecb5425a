//! What a rank says when one wait grows long: who holds the lock, who has not arrived, and whether that is a deadlock.
//!
//! From half of `osc_ucx_stall_seconds` on, the waiting thread works in *reviews*, between its turns. It never waits for
//! an answer: a step that lacks one is simply taken again.
//!
//! | step of a review | module |
//! |---|---|
//! | Ask other ranks where they stand | [`inquiry`] |
//! | Find the ranks that keep this one waiting | [`census`] |
//! | Show the wait, and one such rank that is stalled too | [`notice`] |
//! | Follow the notices, until they end or come back | [`cycle`] |
//!
//! A program that waits in a loop of its own is in no wait for long. [`polling`] finds those.

mod census;
mod cycle;
pub mod inquiry;
mod notice;
pub mod polling;
mod subject;
mod words;

use super::Session;
use super::registry::{self, Registered};
use call_site::Site;
use census::{Census, subject_of};
use inquiry::Inquiry;
use notice::{Edge, Notice};
use osc_proto::Tuning;
use osc_proto::transport::Waiting;
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::task::{Poll, ready};

thread_local! {
    /// Empty between waits. It has no destructor, since a wait in an `atexit` handler would come after that.
    static WATCH: ManuallyDrop<Cell<Option<Box<Watch>>>> = const { ManuallyDrop::new(Cell::new(None)) };
}

/// One turn of a wait that has lasted half of `stall_ns`. `window` is the one that it is in.
#[cold]
pub fn watch(window: u32, waiting: &mut Waiting, now: u64, stall_ns: u64) {
    waiting.is_watched = true;
    let known = WATCH.with(|slot| slot.take()).filter(|watch| watch.since == waiting.since);
    let mut watch = known.unwrap_or_else(|| Box::new(Watch::new(waiting.since, stall_ns)));
    if now >= watch.next_step
        && let Some(window) = registry::window(waiting.window.unwrap_or(window))
    {
        watch.step(&*window, waiting, now);
    }
    WATCH.with(|slot| slot.set(Some(watch)));
}

/// Comes at the end of a wait that was watched.
#[cold]
pub fn end_watch() {
    WATCH.with(|slot| slot.take());
}

#[derive(Default)]
struct Watch {
    /// When the wait began, which also names it.
    since: u64,
    stall_ns: u64,
    /// Where the program has made the call that waits.
    site: String,
    /// How long the wait will have lasted at its next line.
    line_due: u64,
    next_step: u64,
    inquiry: Inquiry,
    /// What the last review has shown.
    notice: Option<Notice>,
    /// The stalled ranks that the last census found in the way.
    suspects: Vec<Edge>,
    /// The review has only the search for a cycle left.
    is_counted: bool,
    has_told_deadlock: bool,
}

impl Watch {
    fn new(since: u64, stall_ns: u64) -> Self {
        let mut watch = Self::default();
        watch.since = since;
        watch.stall_ns = stall_ns;
        watch.line_due = stall_ns;
        watch.site = Site::of_this_call().short();
        watch
    }

    fn step(&mut self, window: &dyn Registered, waiting: &Waiting, now: u64) {
        let waited = now - self.since;
        self.inquiry.set_clock(now, (waited / 2).min(Tuning::ANSWER_PATIENCE_NS));
        let pause = match self.review(window, waiting, waited) {
            Poll::Pending => Tuning::INQUIRY_STEP_NS,
            Poll::Ready(()) => {
                (self.inquiry, self.is_counted) = Default::default();
                (waited / Tuning::REVIEWS_PER_WAIT).min(self.line_due.saturating_sub(waited))
            }
        };
        self.next_step = now + pause.max(Tuning::INQUIRY_STEP_NS);
    }

    fn review(&mut self, window: &dyn Registered, waiting: &Waiting, waited: u64) -> Poll<()> {
        if !self.is_counted {
            ready!(self.count(window, waiting, waited));
            self.is_counted = true;
        }
        if let Some(own) = self.notice.filter(|_| waited >= self.stall_ns && !self.has_told_deadlock)
            && let Some(cycle) = ready!(cycle::find(&mut self.inquiry, window, own))
        {
            self.has_told_deadlock = true;
            let is_final = cycle.iter().all(|(_, notice)| notice.is_threaded == 0);
            ompi_host::report(words::deadlock(cycle, is_final));
            if is_final && Session::current().is_some_and(|session| session.settings.abort_on_deadlock) {
                ompi_host::abort("nothing can end this deadlock, and osc_ucx_abort_on_deadlock is set");
            }
        }
        Poll::Ready(())
    }

    fn count(&mut self, window: &dyn Registered, waiting: &Waiting, waited: u64) -> Poll<()> {
        let subject = ready!(subject_of(&mut self.inquiry, window, waiting));
        let mut notice = Notice::new(self.since, window, waiting.cause, &subject, &self.site);
        // The first review only shows the wait, so that ranks with the same wait can leave the census to one of them.
        if let Some(last) = &self.notice {
            let census = ready!(Census::take(&mut self.inquiry, window, &subject, last.speaker));
            notice.speaker = census.speaker;
            notice.edge = self.choose_edge(&census, waited);
            if waited >= self.line_due {
                // Each line comes twice as late as the one before.
                self.line_due = waited.saturating_mul(2);
                if census.speaker == window.window().rank() {
                    let start = words::opening(waited, &self.site, &window.win().name());
                    ompi_host::report(format_args!("{start}, {}", words::wait(waiting, &subject, &census)));
                }
            }
        }
        self.notice.insert(notice).show();
        Poll::Ready(())
    }

    /// A rank is certainly in the way if it was in one wait during two censuses: nothing that it sent is still under
    /// way. Of several, each review takes another, since only some may be on a cycle.
    fn choose_edge(&mut self, census: &Census, chance: u64) -> Edge {
        let earlier = std::mem::replace(&mut self.suspects, census.stalled.clone());
        let certain: Vec<_> = census.stalled.iter().filter(|edge| earlier.contains(edge)).collect();
        certain.get(chance as usize % certain.len().max(1)).map_or(Edge::default(), |&&edge| edge)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        Notice::withdraw(self.since);
    }
}

#[test]
fn a_wait_may_end_after_the_destructors_of_its_thread() {
    struct Last;
    impl Drop for Last {
        fn drop(&mut self) {
            WATCH.with(|slot| assert!(slot.take().is_none()));
        }
    }
    thread_local!(static LAST: Last = const { Last });
    // Destructors run in the reverse order of first use.
    std::thread::spawn(|| LAST.with(|_| WATCH.with(|_| ()))).join().unwrap();
}
