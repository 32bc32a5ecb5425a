//! Accumulates without the accumulate lock, for windows with `acc_single_intrinsic` in the Nic domain.
//!
//! An adapter's atomics exclude only each other, and even its "add zero" writes the word back. So whether an element
//! goes by them depends on its type and address alone, never on the operation or the count.

use super::native::Target;
use crate::counters::Counter;
use crate::memory::{Block, for_each_block};
use crate::platform::{Atomic, NativeMemory};
use crate::window::{Domain, Link, Window};
use crate::{Action, Operation, Result};
use osc_data::Reduction;

impl Window {
    /// Whether the operation is on integers of a size that the adapter's atomics have, in host memory.
    pub(super) fn is_intrinsic(&self, link: &Link, operation: &Operation) -> Result<bool> {
        let element = match operation.action {
            _ if !self.shape.single_intrinsic || self.shape.domain != Domain::Nic => return Ok(false),
            Action::Accumulate(reduction) | Action::Fetch(reduction) => reduction.element(),
            Action::CompareSwap(element) => element,
            Action::Put | Action::Get => return Ok(false),
        };
        Ok(element.is_integer() && matches!(element.size(), 4 | 8) && !self.is_on_device(link, operation)?)
    }

    /// Applies the operation element by element. `under_lock` gets those that are misaligned or span two regions.
    pub(super) fn apply_intrinsic(
        &self,
        link: &Link,
        operation: &Operation,
        under_lock: impl Fn(&Operation) -> Result<()>,
    ) -> Result<()> {
        let (bytes, target) = (operation.action.granule(), Target { link, is_dynamic: self.shape.is_dynamic });
        operation.range.clone().step_by(bytes).try_for_each(|from| {
            let element = Operation { range: from..from + bytes, ..operation.clone() };
            let first = for_each_block(link.address.wrapping_add(element.target.at), &element.piece(), Err).err();
            let aligned = first.filter(|block| block.address.is_multiple_of(bytes as u64));
            match aligned.map(|block| target.open(block).map(|opened| (block, opened))).transpose()? {
                Some((block, (in_region, memory))) if in_region == bytes => apply(&element, &*memory, block),
                _ => under_lock(&element),
            }
        })
    }
}

fn apply(element: &Operation, memory: &dyn NativeMemory, Block { address, bytes }: Block) -> Result<()> {
    let atomic = |atomic, operand| {
        Counter::NicAtomics.add(1);
        memory.atomic(address, bytes, atomic, operand)
    };
    let mut source = Vec::new();
    if element.action.source_bytes(bytes) != 0 {
        element.source.append_to(element.range.start, element.action.source_bytes(bytes), &mut source);
    }
    let operand = |index| source.chunks(bytes).nth(index).map_or(0, integer);
    let old = match element.action {
        Action::Accumulate(reduction) | Action::Fetch(reduction) => match Atomic::of(reduction.op()) {
            Some(native) => atomic(native, operand(0))?,
            None => reduce_by_swapping(reduction, &source, atomic)?,
        },
        _ => atomic(Atomic::SwapIfEqual(operand(1)), operand(0))?,
    };
    if element.action.result_bytes(bytes) != 0 {
        element.result.unpack(element.range.start, &stored(old, bytes)[..bytes]);
    }
    Ok(())
}

/// A reduction that the adapter lacks, as a loop of compare-and-swap. Returns the old value.
fn reduce_by_swapping(reduction: Reduction, source: &[u8], atomic: impl Fn(Atomic, u64) -> Result<u64>) -> Result<u64> {
    let (bytes, mut seen) = (source.len(), atomic(Atomic::Add, 0)?);
    loop {
        let mut value = stored(seen, bytes);
        // SAFETY: both hold one element, of 4 or 8 bytes.
        unsafe { reduction.apply(value.as_mut_ptr(), source.as_ptr(), bytes) };
        let new = integer(&value[..bytes]);
        match if new == seen { seen } else { atomic(Atomic::SwapIfEqual(seen), new)? } {
            found if found == seen => return Ok(seen),
            found => seen = found,
        }
    }
}

fn integer(bytes: &[u8]) -> u64 {
    match <[u8; 4]>::try_from(bytes) {
        Ok(four) => u32::from_ne_bytes(four).into(),
        Err(_) => u64::from_ne_bytes(bytes.try_into().expect("an operand has 4 or 8 bytes")),
    }
}

/// The value as an integer of `bytes` lies in memory, at the start of the result.
fn stored(value: u64, bytes: usize) -> [u8; 8] {
    let mut stored = value.to_ne_bytes();
    if bytes == 4 {
        stored[..4].copy_from_slice(&(value as u32).to_ne_bytes());
    }
    stored
}
