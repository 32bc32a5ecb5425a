//! Memory of other processes that a network adapter reaches: *native* put, get and atomics.

use super::{Block, Buffer, Operation, ReadWords, Space, WordsRead, for_each_block};
use crate::statistics::Statistic;
use crate::step::{Cause, Step, to_its_end, until};
use crate::{Action, Result};
use osc_data::Op;
use std::sync::Arc;

/// Work of the network transport, which is polled until it returns true.
pub type NativeFlush = Box<dyn FnMut() -> Result<bool> + Send>;

/// Registered memory of a peer. Addresses are the peer's.
///
/// # Safety
/// An address outside the registered memory is never reached, and [`Self::flush`] and a flush of the peer end the use
/// of the local memory of all earlier operations.
pub unsafe trait NativeMemory: Send + Sync {
    /// Starts a put.
    ///
    /// # Safety
    /// `from` is readable for `bytes` until a flush of the peer completes.
    unsafe fn put(&self, address: u64, from: *const u8, bytes: usize) -> Result<()>;
    /// Starts a get.
    ///
    /// # Safety
    /// `to` is writable for `bytes` until a flush of the peer completes.
    unsafe fn get(&self, address: u64, to: *mut u8, bytes: usize) -> Result<()>;
    /// Applies `atomic` to an aligned word of 8 bytes, and returns the old value. It calls `idle` until that has come,
    /// so only the `epoch` layer uses it, for locks.
    fn atomic(&self, address: u64, atomic: Atomic, operand: u64, idle: &mut dyn FnMut()) -> Result<u64>;
    /// Starts such an operation on an integer of 4 or 8 bytes.
    ///
    /// # Safety
    /// `old` is null, or writable for `bytes` until a flush of the peer completes.
    unsafe fn start_atomic(&self, address: u64, bytes: usize, atomic: Atomic, operand: u64, old: *mut u8)
    -> Result<()>;
    /// Starts to put an aligned word of 8 bytes.
    fn start_put_word(&self, address: u64, value: u64) -> Result<()>;
    /// Starts to get the byte at `address`, and discards it. When that is complete, the puts of all threads that were
    /// acknowledged before are in memory of this kind, whichever adapter they took.
    fn start_read_back(&self, address: u64) -> Result<()>;
    /// What may pass an acknowledged put to this memory, even through one adapter.
    fn write_order(&self) -> WriteOrder;
    /// Starts to add to an aligned word of 8 bytes. The result tells when that needs no more help from this process.
    fn post_add(&self, address: u64, amount: u64) -> Result<Option<NativeFlush>>;
    /// Starts to complete the earlier operations on this peer, and gives None if none is pending. With `has_atomics`,
    /// the transport is asked to flush the writes of fetching atomics too.
    fn flush(&self, has_atomics: bool) -> Result<Option<NativeFlush>>;
}

/// The order in which one adapter's writes reach some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteOrder {
    /// Nothing passes a write.
    Strict,
    /// It is registered with PCIe's relaxed ordering, so a put may pass an earlier one.
    Relaxed,
    /// It is a device's, so any access to other memory may pass a write.
    OnDevice,
}

/// An atomic operation that adapters have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    /// Adds the operand, and wraps.
    Add,
    /// Bitwise and.
    And,
    /// Bitwise or.
    Or,
    /// Bitwise exclusive or.
    Xor,
    /// Stores the operand.
    Swap,
    /// Stores the operand if it finds this value.
    SwapIfEqual(u64),
}

impl Atomic {
    /// The native form of `op` on integers.
    pub(crate) fn of(op: Op) -> Option<Self> {
        match op {
            Op::Sum => Some(Self::Add),
            Op::Band => Some(Self::And),
            Op::Bor => Some(Self::Or),
            Op::Bxor => Some(Self::Xor),
            Op::Replace => Some(Self::Swap),
            _ => None,
        }
    }
}

/// Words of a peer, reached by its adapter.
pub struct NativeWords {
    /// The registration that holds them.
    pub memory: Arc<dyn NativeMemory>,
    /// The first word.
    pub address: u64,
    /// The peer, in its window.
    pub rank: u32,
}

impl NativeWords {
    /// Adds to a word. The step is done once that needs no more help from this process, which may be before it is applied.
    pub(crate) fn post_add(&self, word: usize, amount: u64) -> Step<'_> {
        Statistic::NicAtomics.add(1);
        match self.memory.post_add(self.address_of(word), amount) {
            Ok(Some(pending)) => Step::later(self.finish(pending)),
            outcome => Step::Done(outcome.map(drop)),
        }
    }

    /// Pauses until the earlier operations on this peer are complete.
    pub(crate) async fn settle(&self) -> Result<()> {
        self.settle_with(false).await
    }

    pub(super) async fn settle_with(&self, has_atomics: bool) -> Result<()> {
        let Some(pending) = self.memory.flush(has_atomics)? else { return Ok(()) };
        self.finish(pending).await
    }

    async fn finish(&self, mut pending: NativeFlush) -> Result<()> {
        until(Cause::Completion, self.rank, || pending().map(|is_over| is_over.then_some(())).transpose()).await
    }

    pub(crate) fn address_of(&self, word: usize) -> u64 {
        self.address + 8 * word as u64
    }

    /// Starts to add.
    pub(crate) fn start_add(&self, word: usize, amount: u64) -> Result<()> {
        // SAFETY: there is no result.
        unsafe { self.memory.start_atomic(self.address_of(word), 8, Atomic::Add, amount, std::ptr::null_mut()) }
    }

    /// Starts to put zero or one.
    pub(crate) fn start_flag(&self, word: usize, is_set: bool) -> Result<()> {
        static VALUES: [u64; 2] = [0, 1];
        // SAFETY: the source is static.
        unsafe { self.memory.put(self.address_of(word), (&raw const VALUES[usize::from(is_set)]).cast(), 8) }
    }
}

impl ReadWords for NativeWords {
    fn read(&self, first: usize, count: usize) -> Step<'_, WordsRead> {
        Step::later(to_its_end(async move {
            let mut words = WordsRead::from_elem(0, count);
            // SAFETY: `words` stays in place in this pinned future until `settle` has ended its use.
            unsafe { self.memory.get(self.address_of(first), words.as_mut_ptr().cast(), 8 * count) }?;
            self.settle().await?;
            Ok(words)
        }))
    }
}

/// The registrations that make up a target's window.
pub(crate) trait NativeRegions: Send + Sync {
    /// The one that covers the whole window, if its size is fixed.
    fn whole(&self) -> Option<&Arc<dyn NativeMemory>>;
    /// How many of the first bytes of `block` lie in one registration, and that registration.
    fn open(&self, block: Block) -> Result<(usize, Arc<dyn NativeMemory>)>;
    /// Is told of each put, once that has started.
    fn note_put(&self, memory: &Arc<dyn NativeMemory>, address: u64);
}

/// A target's window memory, across its registrations.
pub(crate) struct NativeSpace<'a, R>(pub &'a R);

impl<R: NativeRegions> NativeSpace<'_, R> {
    /// Starts a put or a get straight from or into the caller's buffer. `base` is the window's address at the target.
    #[inline(always)]
    pub fn start(&self, operation: &Operation, base: u64) -> Result<()> {
        let is_put = matches!(operation.action, Action::Put);
        let local = if is_put { &operation.source } else { &operation.result };
        let (at, position) = (base.wrapping_add(operation.target.at), operation.range.start);
        if operation.target.typed.is_none()
            && let Some(first) = local.block(position, operation.range.len())
        {
            let remote = Block { address: at.wrapping_add(position as u64), bytes: operation.range.len() };
            // SAFETY: the block lies in the operation's buffer, which stays valid until a flush.
            return unsafe { self.start_block(remote, first, is_put) };
        }
        self.start_scattered(operation, local, at, is_put)
    }

    /// `local` is the operation's buffer, and `at` the address of its target.
    #[inline(never)]
    fn start_scattered(&self, operation: &Operation, local: &Buffer, at: u64, is_put: bool) -> Result<()> {
        let mut position = operation.range.start;
        for_each_block(at, &operation.piece(), |Block { mut address, bytes }| {
            let part = local.part(Space::Local, position, bytes);
            position += bytes;
            part.for_each_block(|block| {
                let remote = Block { address, bytes: block.bytes };
                address += block.bytes as u64;
                // SAFETY: the block lies in the operation's buffer, which stays valid until a flush.
                unsafe { self.start_block(remote, block.address as *mut u8, is_put) }
            })
        })
    }

    /// # Safety
    /// `local` is valid for the block's bytes until a flush.
    #[inline]
    pub(super) unsafe fn start_block(&self, mut remote: Block, mut local: *mut u8, is_put: bool) -> Result<()> {
        let copy = |memory: &Arc<dyn NativeMemory>, address, local: *mut u8, bytes| {
            // SAFETY: as the caller promises.
            unsafe { if is_put { memory.put(address, local, bytes) } else { memory.get(address, local, bytes) } }?;
            if is_put {
                self.0.note_put(memory, address);
            }
            Ok(())
        };
        if let Some(memory) = self.0.whole() {
            return copy(memory, remote.address, local, remote.bytes);
        }
        while remote.bytes != 0 {
            let (bytes, memory) = self.0.open(remote)?;
            let bytes = bytes.min(remote.bytes);
            copy(&memory, remote.address, local, bytes)?;
            remote = Block { address: remote.address + bytes as u64, bytes: remote.bytes - bytes };
            local = local.wrapping_add(bytes);
        }
        Ok(())
    }
}
