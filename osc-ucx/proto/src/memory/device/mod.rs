//! Work for a GPU: what a maker's driver must offer, and how operations become such work.
//!
//! An operation becomes a [`Job`], whose layouts are cut into [`Rectangle`]s. A [`Batch`] merges jobs, and has a [`Gpu`]
//! run them with one wait.

mod batch;
mod job;
mod rectangle;

pub(crate) use batch::{Batch, perform_at_once};
pub(crate) use job::Job;
pub use rectangle::{Rectangle, Rows};

use super::{Area, Checked, Foreign, Operation, Piece, SharedWords, Space};
use crate::{Action, Result, error};
use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

/// A queue of work for a GPU, by its maker's handle. The GPU does that work in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream(usize);

impl Stream {
    /// Wraps a handle.
    ///
    /// # Safety
    /// The handle names a live stream for as long as work is started on it.
    pub unsafe fn new(handle: usize) -> Self {
        Self(handle)
    }

    /// The handle.
    pub fn handle(self) -> usize {
        self.0
    }
}

/// The memory of a process's GPUs, and that of other processes' GPUs which this one has opened.
///
/// The defaults suit a maker whose memory can only be copied, by calls that wait.
pub trait Device: Foreign {
    /// Whether the network transport can take the buffer at `address` as it is.
    fn is_native_at(&self, address: u64) -> bool;

    /// The GPU whose kernels reach all of these addresses, if they are all device memory.
    fn gpu_at(&self, _addresses: Range<u64>) -> Option<Arc<dyn Gpu>> {
        None
    }

    /// The GPU that runs a stream of the program, or why that stream cannot order operations.
    fn gpu_of(&self, _: Stream) -> Result<Arc<dyn Gpu>> {
        Err(error!(Unsupported, "this process has no GPU with streams"))
    }
}

/// What a stream does with words in host memory, at the addresses that [`Gpu::pin`] has given.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs)]
pub enum WordStep {
    /// It stores a value, once all its earlier writes are visible to everyone.
    Store { address: u64, value: u64 },
    /// It waits until a word is at least this value.
    Await { address: u64, least: u64 },
    /// It waits until the other words of a counter add up to `least` more than its first. This needs kernels.
    AwaitCounter { address: u64, words: u64, least: u64 },
}

/// Words in host memory that a GPU can reach until this is dropped.
pub struct Pinned {
    /// Where the GPU sees the first.
    pub address: u64,
    /// Dropping it ends that.
    pub registration: Box<dyn Any + Send + Sync>,
}

/// One GPU. Only [`Self::synchronize`] waits for it.
///
/// # Safety
/// Work touches nothing but the memory that it is given, and has ended when a later wait for its stream returns.
pub unsafe trait Gpu: Send + Sync {
    /// A stream that waits for no work of the program.
    fn own_stream(&self) -> Stream;
    /// Whether it runs kernels. Without them it can only copy.
    fn has_kernels(&self) -> bool;
    /// The alignment that it needs for an accumulate, a fetch or a compare-and-swap, if it has a kernel for that.
    fn alignment_for(&self, action: Action) -> Option<usize>;
    /// Pinned host memory of [`Tuning::STAGE_BYTES`](crate::Tuning::STAGE_BYTES), which is reused once it is dropped.
    fn staging(&self) -> Result<Area>;
    /// Starts `action` on the rectangles, in any order. A put stands for any copy.
    ///
    /// # Safety
    /// Every row is valid until the work has ended, and lies in this GPU's memory or staging. The action is a put, or
    /// the rows have its alignment.
    unsafe fn start(&self, stream: Stream, action: Action, rectangles: &[Rectangle]) -> Result<()>;
    /// Waits for all work of the stream.
    fn synchronize(&self, stream: Stream) -> Result<()>;
    /// Whether that wait would return at once.
    fn is_idle(&self, stream: Stream) -> Result<bool>;
    /// Lets streams use words that start on a page of shared memory. None if they cannot.
    fn pin(&self, words: &SharedWords) -> Option<Pinned>;
    /// Starts a step on pinned words.
    ///
    /// # Safety
    /// The words stay pinned until the stream has passed the step.
    unsafe fn start_on_words(&self, stream: Stream, step: WordStep) -> Result<()>;
}

pub(crate) fn is_same_gpu(one: &Arc<dyn Gpu>, other: &Arc<dyn Gpu>) -> bool {
    Arc::ptr_eq(one, other)
}

impl<'a> Checked<'a, Piece<'a>> {
    /// Does a put or a get whose buffer is on `device`, and waits for it. This is its target: one block of host memory.
    pub(crate) fn copy_with_device(&self, operation: &Operation, device: &dyn Device) -> Result<()> {
        let Operation { action, range, source, result, .. } = operation;
        assert!(self.bytes() == range.len() && !action.is_atomic(), "the target is that of a put or a get");
        let block = self.as_block().filter(|_| self.is_local()).expect("the target is one block of host memory");
        let (buffer, opposite) = if *action == Action::Put { (source, Action::Get) } else { (result, Action::Put) };
        let buffer = buffer.part(Space::Foreign(device), range.start, range.len());
        // SAFETY: the block holds as many bytes as the buffer's part.
        unsafe { buffer.perform_raw(opposite, block as *const u8, block as *mut u8) }
    }
}
