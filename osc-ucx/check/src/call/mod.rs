//! What the checker does around one MPI call of the program. `calls` turns the C arguments into the values here.

mod collectives;
mod epochs;
mod memory;
mod messages;
mod requests;
mod transfers;
mod windows;

use std::ffi::c_int;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use call_site::Site;
use osc_race::{Batch, Clock, Limit, Slot, Thread};

use crate::checker::{Checker, Locked};
use crate::communicator::Communicator;
use crate::mail::{Channel, Mail, Mailbox};
use crate::mpi::Comm;
use crate::thread::{self, Inside};
pub use collectives::Collective;
pub use memory::{Data, Memory};
pub use requests::{Active, Persistent};
pub use transfers::{Action, Transfer};

/// How long to wait for a clock that was sent before something that has arrived.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Call {
    checker: &'static Checker,
    thread: Thread,
    name: &'static str,
    return_address: usize,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

impl Call {
    /// Runs `body` if this is a call of the program and the checker runs. Otherwise returns `None`.
    #[inline]
    pub fn run(name: &'static str, return_address: usize, body: impl FnOnce(&Self) -> c_int) -> Option<c_int> {
        let checker = Checker::running()?;
        let inside = Inside::enter()?;
        let thread = thread::settle(checker, &inside, name == "MPI_Win_sync");
        let code = body(&Self { checker, thread, name, return_address });
        checker.serve_if_due(thread);
        Some(code)
    }

    fn tracker(&self) -> Locked<'_> {
        self.checker.tracker()
    }

    fn site(&self) -> Arc<Site> {
        Site::of_call_returning_to(self.return_address)
    }

    fn learn(&self, clock: &Clock) {
        self.tracker().threads.learn(self.thread, clock);
    }

    fn hand_over(&self) -> Clock {
        self.tracker().hand_over(self.thread)
    }

    fn learn_slots(&self, slots: &[Slot]) {
        if !slots.is_empty() {
            self.learn(&self.checker.board.read(slots));
        }
    }

    fn send_clock(&self, to: u32, channel: Channel, clock: Clock) {
        self.checker.mailbox().send(to, &Mail::Clock(channel, clock, Batch::default()));
    }

    /// Serves the other ranks until `outcome` has one.
    pub fn wait<T>(&self, outcome: impl FnMut() -> Option<T>) -> T {
        self.checker.wait(self.thread, outcome)
    }

    /// Waits for a rank to get as far as sending a clock.
    fn await_clock(&self, from: u32, channel: Channel) -> (Clock, Batch) {
        self.wait(|| self.checker.mailbox().take(from, channel))
    }

    /// Waits for mail that is on its way, unless its sender has slipped past the checker. The job must then not hang.
    fn expect_mail<T>(&self, mut outcome: impl FnMut(&mut Mailbox) -> Option<T>) -> Option<T> {
        static HAS_RUN_OUT: Mutex<bool> = Mutex::new(false);
        let mut deadline = None;
        let outcome = self.wait(|| {
            let outcome = outcome(&mut self.checker.mailbox());
            let patience = || if *lock(&HAS_RUN_OUT) { PATIENCE / 3000 } else { PATIENCE };
            let mut is_late = || Instant::now() > *deadline.get_or_insert_with(|| Instant::now() + patience());
            (outcome.is_some() || is_late()).then_some(outcome)
        });
        if outcome.is_none() {
            *lock(&HAS_RUN_OUT) = true;
            self.tracker().admit(Limit::MissingClock);
        }
        outcome
    }

    /// `None` if the handle is null, or the communicator reaches beyond this job.
    pub fn communicator(&self, comm: Comm) -> Option<Arc<Communicator>> {
        let communicator = (!comm.is_null()).then(|| Communicator::of(comm, self.checker.job))?;
        if communicator.peers.is_empty() {
            self.tracker().admit(Limit::OtherJob);
            return None;
        }
        Some(communicator)
    }

    /// The job is about to be aborted, perhaps over the result of a race. The owners get a moment to find that.
    pub fn before_abort(&self) {
        self.checker.end_operations(self.thread);
        let began = Instant::now();
        self.wait(|| (began.elapsed() > Duration::from_millis(300)).then_some(()));
    }
}
