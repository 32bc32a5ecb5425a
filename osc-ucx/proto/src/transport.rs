//! What the protocols need of a network, and of the loop in which a rank waits.

use crate::contact::Contact;
use crate::memory::{Lent, NativeFlush, NativeMemory, NativeWords};
pub use crate::step::Cause;
use crate::worklist::Worklist;
use crate::{Result, Tuning};
use std::sync::Arc;

/// Carries messages between the ranks of a window: reliably, in any order.
pub trait Wire: Send + Sync {
    /// Never waits. The receiver may run inside this call.
    fn send(&self, rank: u32, header: &[u8], payload: Payload<'_>);
    /// As [`Self::send`], for a message that may lie unread for long, and must not hold up native operations meanwhile.
    fn send_aside(&self, rank: u32, header: &[u8], data: &[u8]) {
        self.send(rank, header, Payload::Copied(data));
    }
    /// Whether everything sent to `rank` will arrive without further help from this process.
    fn is_drained(&self, rank: u32) -> bool;
    /// The largest payload worth sending to `rank` at once.
    fn message_bytes(&self, rank: u32) -> usize;
    /// Nanoseconds on a monotonic clock.
    fn now(&self) -> u64;
    /// The process's list of unfinished work.
    fn worklist(&self) -> &Worklist;
    /// The process's sizes and times.
    fn tuning(&self) -> &Tuning;
}

/// What follows the header of a message.
#[derive(Clone, Copy)]
pub enum Payload<'a> {
    /// Free again when the send returns.
    Copied(&'a [u8]),
    /// Sent from where it lies.
    Lent(Lent<'a>),
}

/// What native put, get and atomics reach of one target.
pub struct NativeAccess {
    /// Its process.
    pub peer: Box<dyn NativePeer>,
    /// Its window memory. None for a dynamic or an empty window.
    pub data: Option<Arc<dyn NativeMemory>>,
    /// Its state region.
    pub state: NativeWords,
    /// What this process has seen of that one, through any window.
    pub contact: Arc<Contact>,
    /// Whether operations may take different adapters, which keep no order between them.
    pub has_several_adapters: bool,
}

/// A process that native operations reach.
pub trait NativePeer: Send + Sync {
    /// The memory of a key that the process has published.
    fn open(&self, key: &[u8]) -> Result<Arc<dyn NativeMemory>>;
    /// Whether any thread may have an operation pending.
    fn is_busy(&self) -> bool;
    /// Starts to complete the earlier operations of all threads. None if none is pending.
    fn flush(&self) -> Result<Option<NativeFlush>>;
}

/// Keeps a process useful to its peers while it waits.
pub trait Waiter: Send + Sync {
    /// One turn of a wait: serves the peers, and gives up the CPU if the wait grows long.
    fn relax(&self, waiting: &mut Waiting);
    /// Called once at the end of a wait that took a turn.
    fn waited(&self, waiting: &Waiting);
    /// Serves the peers once. Returns how many calls with nothing to wait for may pass before that is due again.
    fn poll(&self) -> u32;
}

/// One wait. The counts start at zero, and belong to the [`Waiter`].
pub struct Waiting {
    /// What it is for.
    pub cause: Cause,
    /// The rank waited for, where it is a single known one.
    pub rank: Option<u32>,
    /// This process's number for the window of that rank, where it may be another than the caller's.
    pub window: Option<u32>,
    /// Whether it is for a reply to a message. A lock that is awaited so may be free, and its owner merely away.
    pub is_for_reply: bool,
    /// The turns so far.
    pub turns: u64,
    /// When the clock was first read.
    pub since: u64,
    /// Whether it has lasted so long that a stall report is being prepared.
    pub is_watched: bool,
    /// The worklist had work at the last look.
    pub has_work: bool,
}

impl Waiting {
    /// A wait that is about to begin.
    pub fn new(cause: Cause, rank: Option<u32>) -> Self {
        Self { cause, rank, window: None, is_for_reply: false, turns: 0, since: 0, is_watched: false, has_work: false }
    }
}
