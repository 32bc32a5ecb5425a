//! Origin buffers in device memory, which pass through host memory piece by piece.

use super::interface::{Epoch, Route};
use super::origin::Origin;
use crate::channel::Level;
use crate::memory::{Buffer, Foreign, Place, Space};
use crate::{Action, Operation, Result, Tuning};

/// Issues an operation whose source, result or both are on `device`. It is complete at the origin on return, unless the
/// route takes device buffers.
pub(crate) fn issue_staged(
    route: &dyn Route,
    origin: &Origin,
    (rank, epoch): (u32, Epoch),
    operation: &Operation,
    device: &dyn Foreign,
    [source_on_device, result_on_device]: [bool; 2],
) -> Result<()> {
    let Operation { action, range, source, result, .. } = operation;
    if route.takes_device_buffers(origin, operation) {
        return route.issue(origin, operation, epoch);
    }
    // No piece may be written if a later one would be refused.
    if origin.plan.is_dynamic() && range.len() > Tuning::STAGE_BYTES {
        route.check_attached(origin, operation)?;
    }
    let space = |on_device| if on_device { Space::Foreign(device) } else { Space::Local };
    let mut from = range.start;
    while from < range.end {
        let bytes = action.piece_bytes(range.end - from, Tuning::STAGE_BYTES);
        let (mut staged_source, mut staged_result) =
            (vec![0; action.source_bytes(bytes)], vec![0; action.result_bytes(bytes)]);
        if !staged_source.is_empty() {
            let source = source.part(space(source_on_device), from, staged_source.len());
            source.perform(Action::Get, &[], &mut staged_source)?;
        }
        let stand_in = |staged: &mut Vec<u8>| {
            let place = Place::block((staged.as_mut_ptr() as u64).wrapping_sub(from as u64));
            // SAFETY: the piece moves only the staged bytes, and the flush below ends their use.
            unsafe { Buffer::new(place, from + staged.len()) }
        };
        let piece = Operation {
            range: from..from + bytes,
            source: stand_in(&mut staged_source),
            result: stand_in(&mut staged_result),
            ..operation.clone()
        };
        let (issued, flushed) = (route.issue(origin, &piece, epoch), route.flush(origin, rank, Level::Local));
        if flushed.is_err() && route.is_busy() {
            // The piece may still be under way.
            std::mem::forget((staged_source, staged_result));
            return issued.and(flushed);
        }
        issued.and(flushed)?;
        if !staged_result.is_empty() {
            result.part(space(result_on_device), from, bytes).perform(Action::Put, &staged_result, &mut [])?;
        }
        from += bytes;
    }
    Ok(())
}
