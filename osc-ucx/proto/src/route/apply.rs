//! An operation done by the origin's CPU, on mapped memory or by copies.

use crate::memory::{Buffer, Cells, Space};
use crate::{Action, Operation, Result};

/// Scattered origin data passes through a buffer of this size, which stays in the first-level cache.
const PACKED_BYTES: usize = 16 << 10;
/// The accumulate lock is released this often, and foreign memory is copied in pieces of this size.
pub(crate) const STEP_BYTES: usize = 256 << 10;

pub(super) type Step<'a> = &'a mut dyn FnMut() -> Result<()>;

/// `exclusively` runs a step under the target's accumulate lock.
///
/// # Safety
/// The operation's target range around `base` is valid in `space`.
pub(super) unsafe fn apply(
    operation: &Operation,
    space: Space<'_>,
    base: u64,
    exclusively: &dyn Fn(Step<'_>) -> Result<()>,
) -> Result<()> {
    let Operation { action, target, range, source, result } = operation;
    let at = base.wrapping_add(target.at);
    let is_local = matches!(space, Space::Local);
    if is_local && target.typed.is_none() && !action.is_atomic() {
        let block = at.wrapping_add(range.start as u64) as *mut u8;
        // SAFETY: the block is the operation's target range.
        unsafe {
            match action {
                Action::Put => source.pack(range.start, range.len(), block),
                _ => result.unpack_raw(range.start, range.len(), block),
            }
        }
        return Ok(());
    }
    let is_scattered = source.place().typed.is_some() || result.place().typed.is_some();
    let limit = match (is_scattered, action.is_atomic()) {
        (true, _) if is_local => PACKED_BYTES,
        (false, false) => usize::MAX,
        _ => STEP_BYTES,
    };
    let (mut packed_source, mut packed_result) = (Vec::new(), Vec::new());
    let mut from = range.start;
    while from < range.end {
        let bytes = action.piece_bytes(range.end - from, limit);
        let (source_bytes, result_bytes) = (action.source_bytes(bytes), action.result_bytes(bytes));
        let (source_at, result_at) = (
            packed(source, from, source_bytes, &mut packed_source),
            packed(result, from, result_bytes, &mut packed_result),
        );
        // SAFETY: the piece is part of the target range, and `packed` gives room for the source and result bytes.
        unsafe {
            if source.place().typed.is_some() && source_bytes != 0 {
                source.pack(from, source_bytes, source_at);
            }
            let cells = Cells::new(space, at, target.piece(from, bytes));
            let mut step = || cells.perform_raw(*action, source_at, result_at);
            if action.is_atomic() { exclusively(&mut step) } else { step() }?;
            if result.place().typed.is_some() && result_bytes != 0 {
                result.unpack_raw(from, result_bytes, result_at);
            }
        }
        from += bytes;
    }
    Ok(())
}

/// Where a part of a buffer lies in packed form: in place if it is contiguous, else in `spare`.
fn packed(buffer: &Buffer, from: usize, bytes: usize, spare: &mut Vec<u8>) -> *mut u8 {
    if bytes == 0 {
        return std::ptr::null_mut();
    }
    buffer.block(from, bytes).unwrap_or_else(|| {
        spare.reserve(bytes);
        spare.as_mut_ptr()
    })
}
