//! Acting on checked memory, whether this CPU can address it or not.

use super::device::perform_at_once;
use super::integers::change_integers;
use super::{Device, Piece};
use crate::{Action, Result, Tuning};
use osc_data::{Op, Run, Runs};
use smallvec::SmallVec;
use std::mem::MaybeUninit;

/// The most blocks handed to [`Foreign`] memory at once; the kernel takes no more in a call.
const BLOCKS_AT_ONCE: usize = 1024;

/// Adjacent bytes. It is laid out as an `iovec`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// The first byte.
    pub address: u64,
    /// How many there are.
    pub bytes: usize,
}

/// Memory that only copies reach: another process's, or a device's. Copies are complete when they return.
///
/// # Safety
/// A read that succeeds has written all of `packed`.
pub unsafe trait Foreign: Send + Sync {
    /// Copies the blocks to `packed`, one after another.
    ///
    /// # Safety
    /// `packed` is writable for the sum of the blocks. Unless the memory is [`Remote`], the blocks are valid.
    unsafe fn read(&self, blocks: &[Block], packed: *mut u8) -> Result<()>;
    /// Fills the blocks from `packed`. If it is refused, it has written exactly as many of the first bytes as it notes
    /// by [`Error::after_writing`](crate::Error::after_writing).
    ///
    /// # Safety
    /// `packed` is readable for the sum of the blocks. Unless the memory is [`Remote`], the blocks may be overwritten.
    unsafe fn write(&self, blocks: &[Block], packed: *const u8) -> Result<()>;
    /// Some for device memory, on which a GPU may compute.
    fn as_device(&self) -> Option<&dyn Device> {
        None
    }
    /// How much one copy should move.
    fn portion(&self) -> Portion {
        Portion { blocks: BLOCKS_AT_ONCE, bytes: Tuning::STEP_BYTES }
    }
}

/// How much to hand to [`Foreign`] memory at once.
#[derive(Clone, Copy)]
pub struct Portion {
    /// The most blocks in one call.
    pub blocks: usize,
    /// The size of a piece, where an operation passes through a buffer.
    pub bytes: usize,
}

/// Foreign memory that something else guards: the kernel, or a network adapter with its keys.
///
/// # Safety
/// No block, whatever its address, reaches memory of this process that it has not exposed in a window.
pub unsafe trait Remote: Foreign {}

#[derive(Clone, Copy)]
pub(crate) enum Space<'a> {
    Local,
    /// Local too, but other CPUs change its aligned integers of 4 and 8 bytes without the accumulate lock.
    AtomicIntegers,
    Foreign(&'a dyn Foreign),
}

/// Visits the blocks of `runs` around `at` in packed order, and stops at the first error.
pub(crate) fn for_each_block<E>(
    at: u64,
    runs: &impl Runs,
    mut visit: impl FnMut(Block) -> Result<(), E>,
) -> Result<(), E> {
    let mut outcome = Ok(());
    runs.for_each(|run| {
        let mut address = at.wrapping_add_signed(run.offset);
        for _ in 0..run.count {
            if outcome.is_err() || run.len == 0 {
                return;
            }
            outcome = visit(Block { address, bytes: run.len });
            address = address.wrapping_add_signed(run.stride);
        }
    });
    outcome
}

/// Bytes that have passed their range check.
pub(crate) struct Checked<'a, R> {
    space: Space<'a>,
    at: u64,
    runs: R,
}

impl<'a> Checked<'a, Run> {
    pub fn of_slice(bytes: &'a mut [u8]) -> Self {
        Self { space: Space::Local, at: bytes.as_mut_ptr() as u64, runs: Run::block(0, bytes.len()) }
    }

    /// Does a put or a get of another process, whose buffer is the block `theirs` of `memory`. It gives None if that
    /// fails, or if this CPU cannot address the target.
    pub fn perform_for(&self, action: Action, memory: &dyn Remote, theirs: Block) -> Option<()> {
        let own = self.as_local_block().filter(|_| self.bytes() == theirs.bytes)?;
        // SAFETY: the target is one block of that size, and the kernel checks the other process's addresses.
        unsafe {
            match action {
                Action::Put => memory.read(&[theirs], own.cast_mut()).ok(),
                _ => memory.write(&[theirs], own).ok(),
            }
        }
    }

    pub(super) fn as_local_block(&self) -> Option<*const u8> {
        (self.is_local() && self.runs.count == 1).then(|| self.at.wrapping_add_signed(self.runs.offset) as *const u8)
    }
}

impl<'a> Checked<'a, Piece<'a>> {
    /// A copy of a target's packed bytes, which stands in for it.
    pub fn of_packed(bytes: &'a mut [u8]) -> Self {
        Self { space: Space::Local, at: bytes.as_mut_ptr() as u64, runs: Piece::block(bytes.len()) }
    }

    /// Some of its packed bytes.
    #[inline]
    pub fn part(&self, from: usize, bytes: usize) -> Self {
        Self { space: self.space, at: self.at, runs: self.runs.part(from, bytes) }
    }

    /// Reads the packed byte at `position`, if this CPU can address it, so that its page exists.
    pub fn touch(&self, position: usize) {
        if let Some(address) = self.part(position, 1).as_block().filter(|_| self.is_local()) {
            // SAFETY: the byte lies in the checked range.
            unsafe { (address as *const u8).read_volatile() };
        }
    }

    /// Writes the first byte back as it is, if this CPU can address it, so that its page exists and is its own.
    pub fn touch_for_writing(&self) {
        if let Some(byte) = self.part(0, 1).as_block().filter(|_| self.is_local()).map(|at| at as *mut MaybeUninit<u8>)
        {
            // SAFETY: the byte lies in the checked range, and the caller's operation is about to overwrite it.
            unsafe { byte.write_volatile(byte.read_volatile()) };
        }
    }

    /// Whether it is one local block that shares a byte with an equally long one at `address`.
    pub fn overlaps(&self, address: u64) -> bool {
        self.is_local() && self.as_block().is_some_and(|own| own.abs_diff(address) < self.bytes() as u64)
    }

    /// Its address, if its place is one block.
    #[inline]
    pub(super) fn as_block(&self) -> Option<u64> {
        self.runs.as_block().map(|offset| self.at.wrapping_add_signed(offset))
    }
}

impl<'a, R: Runs> Checked<'a, R> {
    /// # Safety
    /// Every byte of `runs` around `at` is valid in `space` for what is done to it, while the result lives.
    #[inline]
    pub(super) unsafe fn new(space: Space<'a>, at: u64, runs: R) -> Self {
        Self { space, at, runs }
    }

    /// A range that only the kernel or the adapter checks from here on.
    #[inline]
    pub fn remote(memory: &'a dyn Remote, at: u64, runs: R) -> Self {
        Self { space: Space::Foreign(memory), at, runs }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.runs.bytes()
    }

    pub(super) fn layout(&self) -> (u64, &R) {
        (self.at, &self.runs)
    }

    #[inline]
    pub fn is_local(&self) -> bool {
        matches!(self.space, Space::Local | Space::AtomicIntegers)
    }

    /// The size of a piece, where an operation on it passes through a buffer or holds the accumulate lock.
    #[inline]
    pub(super) fn step_bytes(&self) -> usize {
        if let Space::Foreign(memory) = self.space { memory.portion().bytes } else { Tuning::STEP_BYTES }
    }

    pub fn for_each_block<E>(&self, visit: impl FnMut(Block) -> Result<(), E>) -> Result<(), E> {
        for_each_block(self.at, &self.runs, visit)
    }

    /// Does `action` with a packed source and result. For an atomic action, the caller holds the accumulate lock.
    #[inline]
    pub fn perform(&self, action: Action, source: &[u8], result: &mut [u8]) -> Result<()> {
        let bytes = self.runs.bytes();
        assert!(source.len() == action.source_bytes(bytes) && result.len() == action.result_bytes(bytes));
        // SAFETY: the slices have the lengths that the action needs.
        unsafe { self.perform_raw(action, source.as_ptr(), result.as_mut_ptr()) }
    }

    /// As [`Self::perform`], for user buffers, which may overlap each other and the target.
    ///
    /// # Safety
    /// `source` and `result` are valid for the action's source and result bytes.
    #[inline]
    pub(super) unsafe fn perform_raw(&self, action: Action, source: *const u8, result: *mut u8) -> Result<()> {
        let base = self.at as *mut u8;
        // SAFETY: `new` vouches for the target, and the caller for the packed bytes.
        unsafe {
            match (action, self.space) {
                (Action::Put, _) => return self.write(source),
                (Action::Get, _) => return self.read(result),
                // No datatype of MPI splits an integer between two blocks.
                (_, Space::AtomicIntegers) if action.is_on_atomic_type() && self.runs.grain() >= action.granule() => {
                    return change_integers(action, self.at, &self.runs, source, result);
                }
                (Action::Accumulate(reduction), Space::Local | Space::AtomicIntegers) => {
                    osc_data::reduce(base, &self.runs, reduction, source, std::ptr::null_mut())
                }
                (Action::Fetch(reduction), Space::Local | Space::AtomicIntegers) => {
                    osc_data::reduce(base, &self.runs, reduction, source, result)
                }
                (Action::Accumulate(_) | Action::Fetch(_), Space::Foreign(_)) | (Action::CompareSwap(_), _) => {
                    return self.modify_a_copy(action, source, result);
                }
            }
        }
        Ok(())
    }

    /// Gives None, and has done nothing, unless this is device memory and its GPU can do the action.
    #[inline(always)]
    unsafe fn perform_on_gpu(&self, action: Action, source: *const u8, result: *mut u8) -> Option<Result<()>> {
        let Space::Foreign(memory) = self.space else { return None };
        // SAFETY: as in `perform_raw`.
        unsafe { perform_at_once(memory.as_device()?, self, action, source, result) }
    }

    /// Reads, changes and writes back. The result is filled even if the write fails.
    unsafe fn modify_a_copy(&self, action: Action, source: *const u8, result: *mut u8) -> Result<()> {
        let bytes = self.runs.bytes();
        assert!(bytes == action.granule() || bytes.is_multiple_of(action.granule()), "a copy holds whole elements");
        // SAFETY: as in `perform_raw`.
        if let Some(outcome) = unsafe { self.perform_on_gpu(action, source, result) } {
            return outcome;
        }
        let mut copy = SmallVec::<[u8; 64]>::with_capacity(bytes);
        let copy = copy.as_mut_ptr();
        // SAFETY: `copy` holds `bytes` and is filled before it is read; the rest is as in `perform_raw`.
        unsafe {
            match action {
                Action::Put => return self.write(source),
                Action::Get => return self.read(result),
                Action::Accumulate(reduction) if reduction.op() == Op::Replace => return self.write(source),
                Action::Fetch(reduction) if reduction.op() == Op::NoOp => return self.read(result),
                Action::Accumulate(reduction) => self.read(copy).map(|()| reduction.apply(copy, source, bytes))?,
                Action::Fetch(reduction) => {
                    self.read(copy).map(|()| reduction.fetch_apply(copy, source, result, bytes))?
                }
                Action::CompareSwap(_) => {
                    self.read(copy)?;
                    let value = |first: *const u8| std::slice::from_raw_parts(first, bytes);
                    let swapped = if value(copy) == value(source.add(bytes)) { self.write(source) } else { Ok(()) };
                    osc_data::copy(result, copy, bytes);
                    return swapped;
                }
            }
            self.write(copy).map_err(|error| error.with_reduced(std::slice::from_raw_parts(copy, bytes)))
        }
    }

    /// Ends a write of the `packed` bytes, of which so many are `written` already.
    #[cold]
    pub fn finish_write(&self, packed: &[u8], written: usize) -> Result<()> {
        let mut start = 0;
        self.for_each_block(|Block { address, bytes }| {
            let skipped = written.saturating_sub(start).min(bytes);
            let rest = &packed[start + skipped..start + bytes];
            start += bytes;
            let target = Checked { space: self.space, at: address + skipped as u64, runs: Run::block(0, rest.len()) };
            if rest.is_empty() { Ok(()) } else { target.perform(Action::Put, rest, &mut []) }
        })
    }

    #[inline]
    unsafe fn read(&self, packed: *mut u8) -> Result<()> {
        // SAFETY: as in `perform_raw`; `done` counts the packed bytes of earlier blocks.
        unsafe {
            match self.space {
                Space::Local | Space::AtomicIntegers => osc_data::gather(self.at as *const u8, &self.runs, packed),
                Space::Foreign(memory) => self.perform_on_gpu(Action::Get, packed, packed).unwrap_or_else(|| {
                    self.in_groups(memory, &mut |blocks, done| memory.read(blocks, packed.add(done)))
                })?,
            }
        }
        Ok(())
    }

    #[inline]
    unsafe fn write(&self, packed: *const u8) -> Result<()> {
        // SAFETY: as in `read`.
        unsafe {
            match self.space {
                Space::Local | Space::AtomicIntegers => osc_data::scatter(self.at as *mut u8, &self.runs, packed),
                Space::Foreign(memory) => {
                    self.perform_on_gpu(Action::Put, packed, std::ptr::null_mut()).unwrap_or_else(|| {
                        self.in_groups(memory, &mut |blocks, done| {
                            memory.write(blocks, packed.add(done)).map_err(|error| error.after_writing(done))
                        })
                    })?
                }
            }
        }
        Ok(())
    }

    /// Hands the blocks to `copy` in groups that suit `memory`, each with the packed bytes that come before it.
    #[inline(never)]
    fn in_groups(&self, memory: &dyn Foreign, copy: &mut dyn FnMut(&[Block], usize) -> Result<()>) -> Result<()> {
        let mut blocks = SmallVec::<[Block; 8]>::new();
        let (mut done, mut seen, most) = (0, 0, memory.portion().blocks);
        for_each_block(self.at, &self.runs, |block| {
            if blocks.len() == most {
                copy(&blocks, done)?;
                blocks.clear();
                done = seen;
            }
            blocks.push(block);
            seen += block.bytes;
            Ok(())
        })?;
        copy(&blocks, done)
    }
}
