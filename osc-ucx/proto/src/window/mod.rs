//! A window as its own process sees it: epochs, range checks, and a link to each target that it has used.

mod active;
mod direct;
mod epoch;
mod flush;
mod link;
mod passive;
mod ungranted;
mod word;

pub use flush::Completion;
pub(crate) use link::Link;
pub(crate) use ungranted::Ungranted;
pub use word::Word;

use crate::agenda::Agenda;
use crate::counters::{Counter, Tally};
use crate::dynamic::Publisher;
use crate::exposure::is_within;
use crate::memory::LazyTable;
use crate::message::Inbox;
use crate::message::wire::Header;
use crate::platform::{Cause, Platform, Waiting};
use crate::{Habit, Operation, Result, error};
use epoch::{Admission, Cell, Mode};
use osc_data::Runs;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

/// Who changes lock words. The atomics of a CPU and of a NIC are not atomic against each other, so a window has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    Cpu,
    Nic,
}

/// What was settled when the window was made. All but `is_threaded` are the same on every rank.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub domain: Domain,
    pub is_dynamic: bool,
    /// Every rank has promised `acc_single_intrinsic`.
    pub single_intrinsic: bool,
    /// Calls may come from several threads at once.
    pub is_threaded: bool,
}

pub struct Window {
    pub(crate) shape: Shape,
    mode: Cell<Mode>,
    /// The open `lock` and `lock_all` epochs.
    passive_epochs: AtomicU32,
    no_locks: AtomicBool,
    eager_locks: AtomicBool,
    links: LazyTable<Link>,
    touched: flush::Touched,
    ungranted: Arc<Ungranted>,
    /// The ranks that the open `lock_all` has locked.
    locked: Mutex<Vec<u32>>,
    access: Mutex<active::Access>,
    exposure: Mutex<active::Exposure>,
    /// The fences and frees so far.
    barriers: AtomicU32,
    /// The signals of two-rank fences that this rank has taken.
    pair_fences: AtomicU64,
    pub(crate) inbox: Arc<Inbox>,
    /// Last, since it owns the memory that the fields above point into.
    pub(crate) platform: Box<dyn Platform>,
}

impl Window {
    pub fn new(inbox: Arc<Inbox>, platform: Box<dyn Platform>, shape: Shape) -> Self {
        Self {
            shape,
            mode: Cell::default(),
            passive_epochs: AtomicU32::new(0),
            no_locks: AtomicBool::new(false),
            eager_locks: AtomicBool::new(false),
            links: LazyTable::new(inbox.ranks as usize),
            touched: flush::Touched::default(),
            ungranted: inbox.wire.agenda().ungranted.clone(),
            locked: Mutex::default(),
            access: Mutex::default(),
            exposure: Mutex::default(),
            barriers: AtomicU32::new(0),
            pair_fences: AtomicU64::new(0),
            inbox,
            platform,
        }
    }

    pub fn rank(&self) -> u32 {
        self.inbox.rank
    }

    #[inline]
    pub fn ranks(&self) -> u32 {
        self.links.len() as u32
    }

    pub fn forbid_locks(&self, forbidden: bool) {
        self.no_locks.store(forbidden, Relaxed);
    }

    /// Has `lock` hold its lock on return, and `lock_all` take every lock, in ascending order.
    pub fn lock_eagerly(&self, eagerly: bool) {
        self.eager_locks.store(eagerly, Relaxed);
    }

    /// Starts a put, a get or an accumulate-class operation. After an error, nothing has been written.
    #[inline]
    pub fn issue(&self, rank: u32, displacement: i64, operation: &mut Operation) -> Result<()> {
        self.admit(rank, displacement, operation, |link, operation| self.route(link, operation))
    }

    /// Checks epoch and range, makes the target relative to the window, and has `send` move the data if there is any.
    #[inline(always)]
    pub(crate) fn admit(
        &self,
        rank: u32,
        displacement: i64,
        operation: &mut Operation,
        send: impl FnOnce(&Link, &Operation) -> Result<()>,
    ) -> Result<()> {
        let link = self.link(rank)?;
        let admission = self.check_epoch(link)?;
        if operation.range.is_empty() {
            return Ok(());
        }
        if self.shape.is_dynamic {
            operation.target.at = operation.target.at.wrapping_add_signed(displacement);
        } else {
            let at =
                displacement.checked_mul(link.unit as i64).and_then(|at| at.checked_add(operation.target.at as i64));
            let at = at.filter(|&at| is_within(link.size, at as u64, &operation.piece()));
            operation.target.at = at.ok_or_else(|| out_of_range(link, displacement, operation))? as u64;
        }
        if admission == Admission::AfterOpening {
            self.open_access(link)?;
        }
        send(link, operation)?;
        // No later call is bound to complete it, and on mapped memory it is complete already.
        if admission == Admission::OutsideEpoch { self.complete_at(link) } else { Ok(()) }
    }

    /// Lets a call go on that MPI forbids, or returns its error.
    #[cold]
    pub fn excuse(&self, habit: Habit, error: impl FnOnce() -> crate::Error) -> Result<()> {
        if self.platform.tolerates(habit) { Ok(()) } else { Err(error()) }
    }

    #[inline]
    fn link(&self, rank: u32) -> Result<&Link> {
        self.links.get(rank).map_or_else(|| self.connect(rank), Ok)
    }

    #[cold]
    fn connect(&self, rank: u32) -> Result<&Link> {
        self.check_rank(rank)?;
        self.links.get_or_make(rank, || Ok(Link::new(self, rank, self.platform.connect(rank)?)))
    }

    fn check_rank(&self, rank: u32) -> Result<()> {
        if rank < self.ranks() { Ok(()) } else { Err(error!(Rank, "the window has ranks 0 to {}", self.ranks() - 1)) }
    }

    /// The handler for replies. Returns false for one that answers nothing.
    pub fn receive_reply(&self, header: Header, body: &[u8]) -> bool {
        let outbox = self.links.get(header.source).and_then(|link| link.outbox.as_ref());
        outbox.map(|outbox| outbox.receive(header, body, self.agenda())).is_some()
    }

    pub fn attach(&self, base: u64, bytes: u64) -> Result<()> {
        let attached = &self.inbox.exposure.attached;
        self.check_dynamic()?;
        let allocate_log = &|words| self.platform.allocate_log(words);
        let publisher = Publisher { state: self.inbox.exposure.state, allocate_log };
        let end = base.checked_add(bytes).filter(|&end| end <= i64::MAX as u64);
        let end = end.ok_or_else(|| error!(Size, "{} bytes at {base:#x} are no valid region", bytes as i64))?;
        let overlap = attached.read().check_free(base, end).err();
        let may_overlap = overlap.is_some();
        overlap.map_or(Ok(()), |error| self.excuse(Habit::OverlappingAttach, || error))?;
        // If no region keeps it, it is dropped only here, with no lock held.
        let registration = Arc::new(self.platform.register(base, bytes)?);
        attached.write().attach(base..end, &registration, may_overlap, publisher)
    }

    pub fn detach(&self, base: u64) -> Result<()> {
        self.check_dynamic()?;
        let allocate_log = &|words| self.platform.allocate_log(words);
        let publisher = Publisher { state: self.inbox.exposure.state, allocate_log };
        let detached = self.inbox.exposure.attached.write().detach(base, publisher);
        detached.map(drop)
    }

    fn check_dynamic(&self) -> Result<()> {
        self.shape.is_dynamic.then_some(()).ok_or_else(|| error!(Flavor, "the window is not dynamic"))
    }

    #[inline]
    pub(crate) fn agenda(&self) -> &Agenda {
        self.inbox.wire.agenda()
    }

    #[inline(always)]
    fn tally(&self) -> &Tally {
        if self.shape.is_threaded { Tally::of_thread() } else { Tally::serial() }
    }

    #[inline(always)]
    pub(crate) fn count(&self, (operations, bytes): (Counter, Counter), moved: usize) {
        let tally = self.tally();
        tally.add(operations, 1);
        tally.add(bytes, moved as u64);
    }

    /// For calls with nothing to wait for: a rank that only polls must still serve its peers.
    #[inline(always)]
    pub fn tick(&self) {
        if !self.tally().skip_poll() {
            self.poll();
        }
    }

    #[cold]
    #[inline(never)]
    fn poll(&self) {
        self.tally().poll_again_after(self.platform.poll());
    }

    /// The one wait loop.
    #[inline]
    pub(crate) fn wait_for<T>(&self, cause: Cause, rank: Option<u32>, mut ready: impl FnMut() -> Option<T>) -> T {
        let mut waiting = None;
        loop {
            if let Some(value) = ready() {
                waiting.inspect(|waiting| self.platform.waited(waiting));
                return value;
            }
            self.platform.relax(waiting.get_or_insert_with(|| Waiting::new(cause, rank)));
        }
    }

    #[inline]
    pub(crate) fn wait(&self, cause: Cause, rank: Option<u32>, mut is_ready: impl FnMut() -> bool) {
        self.wait_for(cause, rank, || is_ready().then_some(()))
    }

    #[inline]
    pub(crate) fn try_wait(
        &self,
        cause: Cause,
        rank: Option<u32>,
        mut is_ready: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        self.wait_for(cause, rank, || is_ready().map(|is_ready| is_ready.then_some(())).transpose())
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // The agenda may keep the inbox a little longer, but registrations must not outlive the user's memory.
        drop(std::mem::take(&mut *self.inbox.exposure.attached.write()));
    }
}

#[cold]
fn out_of_range(link: &Link, displacement: i64, operation: &Operation) -> crate::Error {
    let span = operation.piece().span();
    let at = i128::from(displacement) * i128::from(link.unit) + i128::from(operation.target.at as i64);
    let (start, end) = (at + i128::from(span.start), at + i128::from(span.end));
    let (unit, size) = (link.unit, link.size);
    error!(
        Range,
        "bytes {start}..{end} (displacement {displacement}, unit {unit}) lie outside the target's {size} bytes"
    )
}
