//! Accumulates without the accumulate lock, for windows with `acc_single_intrinsic` in the Nic domain.
//!
//! An adapter's atomics exclude only each other, and even its "add zero" writes the word back. So whether an element
//! goes by them depends on its type and address alone, never on the operation or the count.

use super::native::NativeTarget;
use super::origin::Origin;
use crate::counters::Counter;
use crate::memory::{Atomic, Backing, Block, Checked, NativeMemory, NativeRegions, for_each_block};
use crate::{Action, Operation, Result};
use osc_data::{Element, Reduction};
use zerocopy::FromBytes;

/// Whether the operation is on integers of a size that the adapter's atomics have, in host memory.
pub(super) fn applies(origin: &Origin, target: &NativeTarget, operation: &Operation) -> Result<bool> {
    let fits = |element: Element| element.is_integer() && matches!(element.size(), 4 | 8);
    let is_candidate = origin.plan.is_single_intrinsic() && operation.action.element().is_some_and(fits);
    Ok(is_candidate && target.check(origin, operation)? != Backing::Device)
}

/// Applies the operation element by element. `under_lock` gets those that are misaligned or span two regions.
pub(super) fn apply(
    target: &NativeTarget,
    operation: &Operation,
    under_lock: impl Fn(&Operation) -> Result<()>,
) -> Result<()> {
    let bytes = operation.action.granule();
    operation.range.clone().step_by(bytes).try_for_each(|from| {
        let element = Operation { range: from..from + bytes, ..operation.clone() };
        let first = for_each_block(target.address.wrapping_add(element.target.at), &element.piece(), Err).err();
        let aligned = first.filter(|block| block.address.is_multiple_of(bytes as u64));
        match aligned.map(|block| NativeRegions::open(target, block).map(|opened| (block, opened))).transpose()? {
            Some((block, (in_region, memory))) if in_region == bytes => apply_one(&element, &*memory, block),
            _ => under_lock(&element),
        }
    })
}

fn apply_one(element: &Operation, memory: &dyn NativeMemory, Block { address, bytes }: Block) -> Result<()> {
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
        Action::CompareSwap(_) => atomic(Atomic::SwapIfEqual(operand(1)), operand(0))?,
        Action::Put => atomic(Atomic::Swap, operand(0))?,
        Action::Get => atomic(Atomic::Add, 0)?,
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
        Checked::of_slice(&mut value[..bytes]).perform(Action::Accumulate(reduction), source, &mut [])?;
        let new = integer(&value[..bytes]);
        match if new == seen { seen } else { atomic(Atomic::SwapIfEqual(seen), new)? } {
            found if found == seen => return Ok(seen),
            found => seen = found,
        }
    }
}

/// The integer that 4 or 8 bytes hold.
fn integer(bytes: &[u8]) -> u64 {
    u32::read_from_bytes(bytes).map(u64::from).or(u64::read_from_bytes(bytes)).unwrap_or_default()
}

/// The value as an integer of `bytes` lies in memory, at the start of the result.
fn stored(value: u64, bytes: usize) -> [u8; 8] {
    let mut stored = value.to_ne_bytes();
    if bytes == 4 {
        stored[..4].copy_from_slice(&(value as u32).to_ne_bytes());
    }
    stored
}
