//! Operations whose own buffers are in device memory.
//!
//! The device copies straight to or from a mapped target, and an adapter takes a contiguous buffer as it is. All else is
//! *staged*: it passes through host memory in pieces, and one piece is copied while the one before it travels.

use super::interface::{Epoch, Flush, Route};
use super::origin::Origin;
use crate::channel::Level;
use crate::memory::{Buffer, Device, Place, Space};
use crate::{Action, Operation, Result, Tuning};

/// Issues an operation whose source, result or both are on `device`. It is complete at the origin on return, unless the
/// route takes device buffers.
pub(crate) fn issue_staged(
    route: &dyn Route,
    origin: &Origin,
    (rank, epoch): (u32, Epoch),
    operation: &Operation,
    device: &dyn Device,
    on_device: [bool; 2],
) -> Result<()> {
    let Operation { action, range, .. } = operation;
    if !action.is_atomic()
        && let Some(copied) = route.copy_with_device(origin, operation, device)
    {
        return copied;
    }
    let buffer = if on_device[0] { &operation.source } else { &operation.result };
    if operation.is_contiguous()
        && device.is_native_at(buffer.place().at)
        && route.takes_device_buffers(origin, operation)
    {
        return route.issue(origin, operation, epoch);
    }
    // No piece may be written if a later one would be refused, and no result if its piece is.
    if origin.plan.is_dynamic() && (range.len() > Tuning::STAGE_BYTES || action.result_bytes(1) != 0) {
        route.check_attached(origin, operation)?;
    }
    let [source, result] = on_device.map(|is| if is { Space::Foreign(device) } else { Space::Local });
    let staging = Staging { route, origin, rank, epoch, operation, source, result };
    let (mut from, mut travelling, mut outcome) = (range.start, None::<Sent>, Ok(()));
    while from < range.end && outcome.is_ok() && travelling.as_ref().is_none_or(|sent| sent.issued.is_ok()) {
        let bytes = action.piece_bytes(range.end - from, Tuning::STAGE_BYTES);
        let earlier = staging.send(from, bytes).map(|sent| travelling.replace(sent));
        outcome = earlier.and_then(|earlier| earlier.map_or(Ok(()), |earlier| staging.land(earlier)));
        from += bytes;
    }
    outcome.and(travelling.map_or(Ok(()), |last| staging.land(last)))
}

struct Staging<'a> {
    route: &'a dyn Route,
    origin: &'a Origin,
    rank: u32,
    epoch: Epoch,
    operation: &'a Operation,
    /// Where the operation's two buffers lie.
    source: Space<'a>,
    result: Space<'a>,
}

/// A piece that the route may still use. It must be landed.
struct Sent {
    from: usize,
    source: Vec<u8>,
    result: Vec<u8>,
    issued: Result<()>,
    flush: Result<Option<Flush>>,
}

impl Staging<'_> {
    fn send(&self, from: usize, bytes: usize) -> Result<Sent> {
        let action = self.operation.action;
        let (mut source, mut result) = (vec![0; action.source_bytes(bytes)], vec![0; action.result_bytes(bytes)]);
        if !source.is_empty() {
            self.operation.source.part(self.source, from, source.len()).perform(Action::Get, &[], &mut source)?;
        }
        let stand_in = |staged: &mut Vec<u8>| {
            let place = Place::block((staged.as_mut_ptr() as u64).wrapping_sub(from as u64));
            // SAFETY: the piece moves only the staged bytes, which `land` frees only when their use has ended.
            unsafe { Buffer::new(place, from + staged.len()) }
        };
        let piece = Operation {
            range: from..from + bytes,
            source: stand_in(&mut source),
            result: stand_in(&mut result),
            ..self.operation.clone()
        };
        let issued = self.route.issue(self.origin, &piece, self.epoch);
        Ok(Sent { from, source, result, issued, flush: self.route.begin_flush(self.origin, Level::Local) })
    }

    /// Waits until the piece is complete at the origin, and delivers its result.
    fn land(&self, Sent { from, source, result, issued, flush }: Sent) -> Result<()> {
        let wait = |mut flush| self.route.await_flush(self.origin, self.rank, &mut flush);
        let flushed = flush.and_then(|flush| flush.map_or(Ok(()), wait));
        if flushed.is_err() && self.route.is_busy() {
            // The piece may still be under way.
            std::mem::forget((source, result));
            return issued.and(flushed);
        }
        issued.and(flushed)?;
        if result.is_empty() {
            return Ok(());
        }
        self.operation.result.part(self.result, from, result.len()).perform(Action::Put, &result, &mut [])
    }
}
