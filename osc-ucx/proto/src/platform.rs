//! What a window needs from its surroundings.

use crate::agenda::Agenda;
use crate::memory::SharedWords;
use crate::message::Outbox;
use crate::sync::State;
use crate::{Habit, Result};
use osc_data::Op;
use std::any::Any;
use std::sync::Arc;

/// The services of one window's process. Ranks are ranks in the window.
pub trait Platform: Send + Sync {
    /// One turn of the wait loop: serve the peers, and give up the CPU if the wait grows long.
    fn relax(&self, waiting: &mut Waiting);
    /// Called once at the end of a wait that relaxed.
    fn waited(&self, waiting: &Waiting);
    /// Serves the peers once. Returns how many idle calls may pass before it is due again.
    fn poll(&self) -> u32;
    /// Whether the state of `rank` is worth trying to map. True for this process itself.
    fn is_neighbour(&self, rank: u32) -> bool;
    /// The ranks that `lock_all` locks before it returns, in ascending order. Among them are this one, and in the Cpu
    /// domain all whose memory can be mapped. The rest are locked on first use.
    fn locked_at_once(&self) -> &[u32];
    /// The number under which `rank` has registered this window.
    fn window_id(&self, rank: u32) -> u32;
    /// Decides how `rank` is reached. Called on first use.
    fn connect(&self, rank: u32) -> Result<Connection>;
    /// Whether a ring leads to `rank`, and cross-memory attach reaches that process but not this address in it, as with a
    /// driver's mapping. Such memory is left to the target, like a device's.
    fn is_hidden(&self, _rank: u32, _address: u64) -> bool {
        false
    }
    /// Whether a call of this kind is carried out although MPI forbids it. If so, the user has been warned.
    fn tolerates(&self, _habit: Habit) -> bool {
        false
    }
    /// Prepares memory that is being attached to a dynamic window.
    fn register(&self, base: u64, bytes: u64) -> Result<Registration>;
    /// Memory for the region log, readable by peers and kept until the platform is dropped, and how they find it.
    fn allocate_log(&self, words: usize) -> Result<(SharedWords, Vec<u8>)>;
    /// Opens the region log that `rank` has described by `locator`.
    fn open_log(&self, rank: u32, locator: &[u8]) -> Result<Box<dyn ReadWords>>;
}

/// Carries messages between the ranks of a window: reliably, in any order.
pub trait Wire: Send + Sync {
    /// Never waits. The receiver may run inside this call.
    fn send(&self, rank: u32, header: &[u8], payload: Payload<'_>);
    /// Whether everything sent to `rank` will arrive without further help from this process.
    fn is_drained(&self, rank: u32) -> bool;
    /// The largest payload worth sending at once.
    fn message_bytes(&self) -> usize;
    /// Nanoseconds on a monotonic clock.
    fn now(&self) -> u64;
    fn agenda(&self) -> &Agenda;
    /// Tells a sleeping progress thread that a message was parked.
    fn wake(&self);
}

#[derive(Clone, Copy)]
pub enum Payload<'a> {
    /// Free again when the send returns.
    Copied(&'a [u8]),
    /// The protocol keeps these bytes valid until the receiver has them.
    Lent(&'a [u8]),
}

/// What a rank waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Lock,
    AccumulateLock,
    Completion,
    Credit,
    RegionLog,
    Post,
    Complete,
    Fence,
    Free,
    Send,
}

pub struct Waiting {
    pub cause: Cause,
    /// The rank waited for, where it is a single known one.
    pub rank: Option<u32>,
    /// This and the fields below start at zero and belong to the platform.
    pub turns: u64,
    pub since: u64,
    pub reports: u32,
}

impl Waiting {
    pub fn new(cause: Cause, rank: Option<u32>) -> Self {
        Self { cause, rank, turns: 0, since: 0, reports: 0 }
    }
}

/// One target of a window, as this process reaches it.
pub struct Connection {
    /// The window's first byte in the target's address space.
    pub address: u64,
    pub size: u64,
    pub unit: u32,
    pub on_device: bool,
    /// The target's state region, if it is mapped here.
    pub state: Option<State>,
    pub path: Path,
    /// Present on the Rdma route, and for every target in the Nic domain.
    pub native: Option<NativeAccess>,
}

pub enum Path {
    /// The window's own process.
    Own,
    /// Mapped here, at this address.
    Mapped(Mapping),
    Ring(Arc<Outbox>),
    Message,
    Rdma,
}

pub use crate::memory::Mapping;

pub struct NativeAccess {
    pub peer: Box<dyn NativePeer>,
    /// None for a dynamic or an empty window.
    pub data: Option<Arc<dyn NativeMemory>>,
    pub state: Arc<dyn NativeMemory>,
    pub state_address: u64,
}

/// A process that native remote memory access reaches.
pub trait NativePeer: Send + Sync {
    fn open(&self, key: &[u8]) -> Result<Arc<dyn NativeMemory>>;
    /// Whether any thread may have an operation pending.
    fn is_busy(&self) -> bool;
    /// Starts to complete the earlier operations of all threads. None if none is pending.
    fn flush(&self) -> Result<Option<NativeFlush>>;
}

/// Polled until it returns true.
pub type NativeFlush = Box<dyn FnMut() -> Result<bool> + Send>;

/// Registered memory of a peer. Addresses are the peer's.
pub trait NativeMemory: Send + Sync {
    /// # Safety
    /// `from` is readable for `bytes` until a flush of the peer completes.
    unsafe fn put(&self, address: u64, from: *const u8, bytes: usize) -> Result<()>;
    /// # Safety
    /// `to` is writable for `bytes` until a flush of the peer completes.
    unsafe fn get(&self, address: u64, to: *mut u8, bytes: usize) -> Result<()>;
    /// Applies `atomic` to an aligned integer of 4 or 8 bytes, waits, and returns the old value.
    fn atomic(&self, address: u64, bytes: usize, atomic: Atomic, operand: u64) -> Result<u64>;
    /// Waits until the earlier operations on this peer are complete.
    fn settle(&self) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    Add,
    And,
    Or,
    Xor,
    Swap,
    SwapIfEqual(u64),
}

impl Atomic {
    /// The native form of `op` on integers. `NoOp` adds zero.
    pub(crate) fn of(op: Op) -> Option<Self> {
        match op {
            Op::Sum | Op::NoOp => Some(Self::Add),
            Op::Band => Some(Self::And),
            Op::Bor => Some(Self::Or),
            Op::Bxor => Some(Self::Xor),
            Op::Replace => Some(Self::Swap),
            _ => None,
        }
    }
}

/// Words that another process publishes.
pub trait ReadWords: Send + Sync {
    fn read(&self, first: usize, words: &mut [u64]) -> Result<()>;
}

#[derive(Default)]
pub struct Registration {
    /// Empty where no peer uses the Rdma route.
    pub key: Vec<u8>,
    pub on_device: bool,
    /// Dropped at detach.
    pub owner: Option<Box<dyn Any + Send + Sync>>,
}
