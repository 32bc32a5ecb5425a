//! The Rdma route, and the Nic domain's locks and atomics.

use super::apply::Step;
use crate::counters::Counter;
use crate::memory::{Block, Foreign, Place, Space, for_each_block};
use crate::platform::{Atomic, Cause, NativeAccess, NativeMemory, Path, ReadWords};
use crate::sync::{Words, try_lock_accumulate, unlock_accumulate};
use crate::window::{Domain, Link, Window};
use crate::{Action, Error, Operation, Result};
use osc_data::Runs;
use std::sync::Arc;

/// Blocks shorter than this, on average, cost more one by one than packed.
const NATIVE_BLOCK_BYTES: usize = 2048;
/// How much of a layout is looked at to judge its blocks.
const SAMPLE_BYTES: usize = 64 << 10;

fn is_finely_scattered(place: &Place, operation: &Operation) -> bool {
    place.typed.is_some() && {
        let bytes = operation.range.len().min(SAMPLE_BYTES);
        let mut blocks = 0;
        place.piece(operation.range.start, bytes).for_each(|run| blocks += run.count);
        blocks > 1 && bytes < blocks * NATIVE_BLOCK_BYTES
    }
}

fn native(link: &Link) -> &NativeAccess {
    link.native.as_ref().expect("the Rdma route and the Nic domain come with native access")
}

impl Window {
    /// In the Nic domain nothing may wait for the target's CPU. Elsewhere, that CPU reduces and unpacks.
    pub(super) fn goes_natively(&self, operation: &Operation) -> bool {
        let places = [&operation.target, operation.source.place(), operation.result.place()];
        self.shape.domain == Domain::Nic
            || !(operation.action.is_atomic() || places.iter().any(|place| is_finely_scattered(place, operation)))
    }

    pub(super) fn send_natively(&self, link: &Link, operation: &Operation) -> Result<()> {
        self.is_on_device(link, operation)?;
        let target = Target { link, is_dynamic: self.shape.is_dynamic };
        let is_put = matches!(operation.action, Action::Put);
        let local = if is_put { &operation.source } else { &operation.result };
        if operation.action.is_atomic() || is_finely_scattered(local.place(), operation) {
            // SAFETY: the range was checked against the target's window, which lies at `link.address`.
            return unsafe { self.apply_here(link, operation, Space::Foreign(&target), link.address) };
        }
        let mut position = operation.range.start;
        if operation.target.typed.is_none() && local.place().typed.is_none() {
            let [address, from] = [link.address.wrapping_add(operation.target.at), local.place().at]
                .map(|at| at.wrapping_add(position as u64));
            // SAFETY: the block is the operation's buffer, which stays valid until a flush.
            let issued =
                unsafe { target.start(Block { address, bytes: operation.range.len() }, from as *mut u8, is_put) };
            self.touch(link);
            return issued;
        }
        let issued = for_each_block(link.address.wrapping_add(operation.target.at), &operation.piece(), |remote| {
            let mut address = remote.address;
            let piece = local.place().piece(position, remote.bytes);
            position += remote.bytes;
            for_each_block(local.place().at, &piece, |block| {
                let part = Block { address, bytes: block.bytes };
                address += block.bytes as u64;
                // SAFETY: the block is part of the operation's buffer, which stays valid until a flush.
                unsafe { target.start(part, block.address as *mut u8, is_put) }.map(drop)
            })
        });
        self.touch(link);
        issued
    }

    pub(super) fn with_native_accumulate_lock(&self, link: &Link, step: Step<'_>) -> Result<()> {
        let words = NativeWords::of_state(link);
        self.try_wait(Cause::AccumulateLock, Some(link.rank), || try_lock_accumulate(&words))?;
        let outcome = step();
        if !matches!(link.path, Path::Rdma) {
            // The NIC must not release the lock before this CPU's stores are visible.
            std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        }
        unlock_accumulate(&words).and(outcome)
    }
}

/// A target's window memory, across its regions.
pub(super) struct Target<'a> {
    pub link: &'a Link,
    pub is_dynamic: bool,
}

impl Target<'_> {
    pub fn open(&self, block: Block) -> Result<(usize, Arc<dyn NativeMemory>)> {
        match &native(self.link).data {
            Some(memory) if !self.is_dynamic => Ok((block.bytes, memory.clone())),
            _ => self.link.replica.lock().open(block, &*native(self.link).peer),
        }
    }

    /// # Safety
    /// `local` is valid for the block's bytes until a flush.
    unsafe fn start(&self, mut remote: Block, mut local: *mut u8, is_put: bool) -> Result<()> {
        let copy = |memory: &dyn NativeMemory, address, local: *mut u8, bytes| {
            // SAFETY: as the caller promises.
            unsafe { if is_put { memory.put(address, local, bytes) } else { memory.get(address, local, bytes) } }
        };
        if let Some(memory) = &native(self.link).data {
            return copy(&**memory, remote.address, local, remote.bytes);
        }
        while remote.bytes != 0 {
            let (bytes, memory) = self.open(remote)?;
            copy(&*memory, remote.address, local, bytes)?;
            remote = Block { address: remote.address + bytes as u64, bytes: remote.bytes - bytes };
            local = local.wrapping_add(bytes);
        }
        Ok(())
    }

    /// # Safety
    /// `packed` is valid for the sum of the blocks.
    unsafe fn copy(&self, blocks: &[Block], mut packed: *mut u8, is_put: bool) -> Result<()> {
        let started = blocks.iter().try_for_each(|&block| {
            let local = packed;
            packed = packed.wrapping_add(block.bytes);
            // SAFETY: the flush below ends the use of `packed`, also after an error.
            unsafe { self.start(block, local, is_put) }
        });
        native(self.link).state.settle().and(started)
    }
}

impl Foreign for Target<'_> {
    unsafe fn read(&self, blocks: &[Block], packed: *mut u8) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.copy(blocks, packed, false) }
    }

    unsafe fn write(&self, blocks: &[Block], packed: *const u8) -> Result<()> {
        // SAFETY: the caller's promise is the same, and a put only reads.
        unsafe { self.copy(blocks, packed.cast_mut(), true) }
    }
}

/// Words of a peer, reached by its NIC.
pub struct NativeWords<M> {
    pub memory: M,
    pub address: u64,
}

impl<'a> NativeWords<&'a dyn NativeMemory> {
    pub(crate) fn of_state(link: &'a Link) -> Self {
        Self { memory: &*native(link).state, address: native(link).state_address }
    }

    fn atomic(&self, word: usize, atomic: Atomic, operand: u64) -> Result<u64> {
        Counter::NicAtomics.add(1);
        self.memory.atomic(self.address + 8 * word as u64, 8, atomic, operand)
    }
}

impl Words for NativeWords<&dyn NativeMemory> {
    type Error = Error;

    fn load(&self, word: usize) -> Result<u64> {
        self.atomic(word, Atomic::Add, 0)
    }

    fn store(&self, word: usize, value: u64) -> Result<()> {
        self.atomic(word, Atomic::Swap, value).map(drop)
    }

    fn add(&self, word: usize, amount: u64) -> Result<u64> {
        self.atomic(word, Atomic::Add, amount)
    }

    fn replace_if(&self, word: usize, expected: u64, value: u64) -> Result<bool> {
        Ok(self.atomic(word, Atomic::SwapIfEqual(expected), value)? == expected)
    }
}

impl<'a, M: std::ops::Deref<Target = dyn NativeMemory + 'a> + Send + Sync> ReadWords for NativeWords<M> {
    fn read(&self, first: usize, words: &mut [u64]) -> Result<()> {
        // SAFETY: `settle` ends the use of `words`.
        unsafe { self.memory.get(self.address + 8 * first as u64, words.as_mut_ptr().cast(), size_of_val(words)) }?;
        self.memory.settle()
    }
}
