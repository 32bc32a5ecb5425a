//! The checker of this rank, from `MPI_Init` to `MPI_Finalize`, and how it serves the others.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use osc_race::launch::{FINISHED, STARTED};
use osc_race::{Batch, Level, Limit, Targets, Thread, Tracker};

use crate::board::Board;
use crate::mail::{ForHistory, Mail, Mailbox};
use crate::mpi::{Comm, Flow, Group, InFlight, Op};
use crate::news::{self, News};

/// The lanes for threads that each rank has, if the program is built with the flags.
const MOST_THREADS: u32 = 16;
/// Accesses reach their owners after about this time, so that a job that hangs or is killed has told its findings.
const SENDING_PERIOD: Duration = Duration::from_millis(20);
const CALLS_BETWEEN_SERVICES: u32 = 256;
const PATIENCE_AT_START: Duration = Duration::from_secs(60);

static CHECKER: OnceLock<Checker> = OnceLock::new();
static IS_RUNNING: AtomicBool = AtomicBool::new(false);
/// Set by the constructor of any code that was built with the flags.
pub static IS_INSTRUMENTED: AtomicBool = AtomicBool::new(false);

pub struct Checker {
    pub rank: u32,
    pub job: Group,
    pub board: Board,
    /// Whether threads have lanes of their own.
    pub follows_threads: bool,
    /// Whether several threads may be inside MPI at once.
    pub is_threaded: bool,
    comm: Comm,
    tracker: Mutex<Tracker>,
    /// Locked before the tracker, so that accesses leave in the order in which they are taken from that.
    mailbox: Mutex<Mailbox>,
    news: News,
    is_urgent: AtomicBool,
    has_unfinished: AtomicBool,
    calls: AtomicU32,
    last_sending: Mutex<Instant>,
    is_closing: AtomicBool,
}

/// The locked tracker. It leaves a copy of the two facts that most calls need, so that those take no lock.
pub struct Locked<'a> {
    tracker: MutexGuard<'a, Tracker>,
    checker: &'a Checker,
}

impl Deref for Locked<'_> {
    type Target = Tracker;

    fn deref(&self) -> &Tracker {
        &self.tracker
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Tracker {
        &mut self.tracker
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.checker.is_urgent.store(self.tracker.is_urgent(), Relaxed);
        self.checker.has_unfinished.store(self.tracker.has_unfinished(), Relaxed);
    }
}

impl Checker {
    #[inline]
    pub fn running() -> Option<&'static Self> {
        if IS_RUNNING.load(Acquire) { CHECKER.get() } else { None }
    }

    /// All ranks call this once MPI has started.
    pub fn start() {
        let world = Comm::world();
        let mut agreement = world.combine(vec![IS_INSTRUMENTED.load(Relaxed).into()], Op::max(), Flow::AllToAll);
        let began = Instant::now();
        let follows_threads = loop {
            if let Some(any) = agreement.test() {
                break any[0] != 0;
            } else if began.elapsed() > PATIENCE_AT_START {
                news::say("some ranks do not answer. Start all programs of the job with osc-ucx check");
                world.abort();
            }
        };
        ompi_host::datatype::init();
        let (comm, rank) = (world.duplicate(), world.rank());
        let mut tracker = Tracker::new(rank, comm.size(), if follows_threads { MOST_THREADS } else { 1 });
        if crate::mpi::has_large_vector_calls() {
            tracker.admit(Limit::LargeVectors);
        }
        CHECKER.get_or_init(|| Self {
            rank,
            job: world.group(),
            board: Board::new(comm, tracker.threads.clock(Thread::default()).0.len()),
            follows_threads,
            is_threaded: crate::mpi::is_threaded(),
            comm,
            tracker: tracker.into(),
            mailbox: Mailbox::new(comm).into(),
            news: News::new(),
            is_urgent: false.into(),
            has_unfinished: false.into(),
            calls: 0.into(),
            last_sending: began.into(),
            is_closing: false.into(),
        });
        news::leave_mark(STARTED);
        IS_RUNNING.store(true, Release);
    }

    /// From now on the library only passes calls on.
    pub fn stop() {
        IS_RUNNING.store(false, Release);
    }

    pub fn tracker(&self) -> Locked<'_> {
        Locked { tracker: self.tracker.lock().expect("a panic ends the process"), checker: self }
    }

    /// Whether a local flush changes nothing. Libraries such as ARMCI flush all their windows all the time.
    pub fn is_settled(&self) -> bool {
        !self.follows_threads && !self.is_threaded && !self.has_unfinished.load(Relaxed)
    }

    pub fn mailbox(&self) -> MutexGuard<'_, Mailbox> {
        self.mailbox.lock().expect("a panic ends the process")
    }

    /// Ends each call of the program.
    pub fn serve_if_due(&self, thread: Thread) {
        // A count that threads lose now and then does no harm, and needs no locked instruction.
        let calls = self.calls.load(Relaxed).wrapping_add(1);
        self.calls.store(calls, Relaxed);
        if calls.is_multiple_of(CALLS_BETWEEN_SERVICES) || self.is_urgent.load(Relaxed) {
            self.serve(thread);
        }
    }

    /// Takes in what other ranks have sent, sends what is due, and tells the user what has been found.
    pub fn serve(&self, thread: Thread) {
        let mut mailbox = self.mailbox();
        mailbox.finish_sends();
        let mail = mailbox.collect();
        let mut tracker = self.tracker();
        let mut askers = Vec::new();
        for (from, mail) in mail {
            match mail {
                ForHistory::Accesses(batch) => tracker.receive(batch),
                ForHistory::AskForFloor => askers.push(from),
                ForHistory::Floor(floor) => tracker.hear_floor(&floor),
            }
        }
        let mut replies = Vec::new();
        if !self.is_closing.load(Relaxed) {
            if !askers.is_empty() || tracker.is_urgent() || self.is_time_to_send() {
                replies = Self::outgoing(&mut tracker, &mailbox);
            }
            let floor = (!askers.is_empty()).then(|| tracker.floor(thread));
            replies.extend(askers.into_iter().filter_map(|asker| Some((asker, ForHistory::Floor(floor.clone()?)))));
            replies.extend(tracker.begin_round(thread).into_iter().map(|rank| (rank, ForHistory::AskForFloor)));
        }
        let news = tracker.take_news();
        drop(tracker);
        replies.into_iter().for_each(|(to, mail)| mailbox.send(to, &Mail::ForHistory(mail)));
        drop(mailbox);
        self.news.tell(&self.board, news);
    }

    fn is_time_to_send(&self) -> bool {
        let mut last = self.last_sending.lock().expect("a panic ends the process");
        let is_time = last.elapsed() > SENDING_PERIOD;
        if is_time {
            *last = Instant::now();
        }
        is_time
    }

    fn outgoing(tracker: &mut Tracker, mailbox: &Mailbox) -> Vec<(u32, ForHistory)> {
        let batches = tracker.take_outgoing();
        if mailbox.is_congested() && !batches.is_empty() {
            tracker.admit(Limit::Overflow);
            return Vec::new();
        }
        batches.into_iter().map(|(owner, batch): (u32, Batch)| (owner, ForHistory::Accesses(batch))).collect()
    }

    /// Sends all completed accesses to their owners.
    pub fn send_accesses(&self) {
        let mut mailbox = self.mailbox();
        let batches = Self::outgoing(&mut self.tracker(), &mailbox);
        batches.into_iter().for_each(|(to, mail)| mailbox.send(to, &Mail::ForHistory(mail)));
    }

    /// Serves the other ranks until `outcome` has one. A rank that did not would let their memory grow.
    pub fn wait<T>(&self, thread: Thread, mut outcome: impl FnMut() -> Option<T>) -> T {
        loop {
            if let Some(outcome) = outcome() {
                return outcome;
            }
            self.serve(thread);
        }
    }

    pub fn wait_for(&self, thread: Thread, mut call: InFlight<u64>) -> Vec<u64> {
        self.wait(thread, || call.test())
    }

    /// Operations that the program has left open end here, so that they are compared too.
    pub fn end_operations(&self, thread: Thread) {
        let mut tracker = self.tracker();
        for window in tracker.window_ids() {
            tracker.complete(thread, window, Targets::All, Level::Epoch);
        }
        drop(tracker);
        self.send_accesses();
    }

    /// Compares what is left, and sums the job up. Collective.
    pub fn finish(&self, thread: Thread) {
        let sum = |words| self.wait_for(thread, self.comm.combine(words, Op::sum(), Flow::AllToAll));
        self.end_operations(thread);
        sum(vec![0]);
        self.is_closing.store(true, Relaxed);
        let sent = self.mailbox().sent.clone();
        let expected = sum(sent)[self.rank as usize];
        self.wait(thread, || {
            let mut mailbox = self.mailbox();
            (mailbox.received == expected && mailbox.finish_sends()).then_some(())
        });
        self.serve(thread);
        let [told, suppressed] = self.news.counts();
        let operations = self.tracker().operations();
        let totals = sum(vec![operations, told, suppressed, (!IS_INSTRUMENTED.load(Relaxed)).into()]);
        if self.rank == 0 {
            news::sum_up(self.comm.size(), totals[0], [totals[1], totals[2]], totals[3] == 0);
        }
        news::leave_mark(FINISHED);
    }
}
