//! Integers that are changed by CPU atomics, so that a single one needs no lock: see `Exclusion::ATOMIC_INTEGERS`.

use super::{Block, Checked, Space, for_each_block};
use crate::{Action, Result};
use osc_data::{Op, Run, Runs};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

/// Applies `action` to one element by an atomic. Returns false, with nothing done, unless that is an aligned integer of 4
/// or 8 bytes. `expected` is what a compare-and-swap compares with.
///
/// # Safety
/// `target` is valid for an element, and so are the other pointers that the action uses.
#[inline(always)]
pub(crate) unsafe fn change_integer(
    action: Action,
    target: *mut u8,
    source: *const u8,
    expected: *const u8,
    result: *mut u8,
) -> bool {
    macro_rules! change {
        ($atomic:ty, $integer:ty) => {
            // SAFETY: the target is aligned, and the caller vouches for the pointers.
            unsafe {
                let cell = <$atomic>::from_ptr(target.cast());
                let read = |operand: *const u8| operand.cast::<$integer>().read_unaligned();
                let (Ok(old) | Err(old)) = match action {
                    Action::Accumulate(reduction) | Action::Fetch(reduction) => match reduction.op() {
                        Op::Sum => Ok(cell.fetch_add(read(source), SeqCst)),
                        Op::Replace => Ok(cell.swap(read(source), SeqCst)),
                        Op::NoOp => Ok(cell.load(SeqCst)),
                        _ => cell.fetch_update(SeqCst, SeqCst, |mut value| {
                            reduction.apply((&raw mut value).cast(), source, size_of::<$integer>());
                            Some(value)
                        }),
                    },
                    Action::CompareSwap(_) => cell.compare_exchange(read(expected), read(source), SeqCst, SeqCst),
                    Action::Put | Action::Get => return false,
                };
                if action.result_bytes(1) != 0 {
                    result.cast::<$integer>().write_unaligned(old);
                }
            }
        };
    }
    match action.is_on_atomic_type().then(|| action.granule()) {
        Some(8) if target.addr().is_multiple_of(8) => change!(AtomicU64, u64),
        Some(4) if target.addr().is_multiple_of(4) => change!(AtomicU32, u32),
        _ => return false,
    }
    true
}

/// The same for a sum of integers of 4 or 8 `bytes`, in so few instructions that it suits the fast path.
///
/// # Safety
/// The pointers are valid for the integer.
#[inline(always)]
pub(crate) unsafe fn add_integer(bytes: usize, target: *mut u8, source: *const u8, result: Option<*mut u8>) -> bool {
    macro_rules! add {
        ($atomic:ty, $integer:ty) => {
            // SAFETY: the target is aligned, and the caller vouches for the pointers.
            unsafe {
                let old =
                    <$atomic>::from_ptr(target.cast()).fetch_add(source.cast::<$integer>().read_unaligned(), SeqCst);
                result.inspect(|result| result.cast::<$integer>().write_unaligned(old));
            }
        };
    }
    match bytes {
        8 if target.addr().is_multiple_of(8) => add!(AtomicU64, u64),
        4 if target.addr().is_multiple_of(4) => add!(AtomicU32, u32),
        _ => return false,
    }
    true
}

/// Applies `action` to `runs` around `at`, element by element. Misaligned elements rely on the caller's lock alone.
///
/// # Safety
/// The runs are valid, and their blocks hold whole elements. `source` and `result` hold the action's packed bytes.
#[inline(never)]
pub(super) unsafe fn change_integers(
    action: Action,
    at: u64,
    runs: &impl Runs,
    mut source: *const u8,
    mut result: *mut u8,
) -> Result<()> {
    let size = action.granule();
    for_each_block(at, runs, |Block { address, bytes }| {
        for address in (address..address + bytes as u64).step_by(size) {
            // SAFETY: the element lies in a run, and both pointers are at its place in packed order.
            unsafe {
                if !change_integer(action, address as *mut u8, source, source.wrapping_add(size), result) {
                    Checked::new(Space::Local, address, Run::block(0, size)).perform_raw(action, source, result)?;
                }
            }
            source = source.wrapping_add(action.source_bytes(size));
            result = result.wrapping_add(action.result_bytes(size));
        }
        Ok(())
    })
}
