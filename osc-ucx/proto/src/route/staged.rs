//! Staging lets any route serve an operation whose own buffers are in device memory.
//!
//! The data passes through host memory in pieces, and one piece is copied while the one before it travels.

use super::interface::{Mark, Route};
use super::origin::Origin;
use crate::channel::Level;
use crate::memory::{Area, Buffer, Place, Scratch, Space};
use crate::protocol::{Epoch, Protocol};
use crate::step::Step;
use crate::{Action, Operation, Result, Tuning};
use osc_data::Runs;

/// Issues an operation without its notification, and completes it at the origin. It gives the protocol of the pieces.
#[cold]
pub(super) fn issue<'a>(
    route: &'a dyn Route,
    origin: &'a Origin,
    operation: &'a Operation,
    epoch: Epoch,
) -> Step<'a, Protocol> {
    Step::later(Staging { route, origin, epoch, operation }.run())
}

struct Staging<'a> {
    route: &'a dyn Route,
    origin: &'a Origin,
    epoch: Epoch,
    operation: &'a Operation,
}

/// Host memory for one side of a piece. A GPU copies to and from pinned memory faster.
enum Room {
    Pinned(Area),
    Pageable(Scratch),
}

impl Room {
    fn bytes(&mut self) -> &mut [u8] {
        match self {
            // SAFETY: the staging is host memory that only this value uses, and the driver has given it some contents.
            Self::Pinned(area) => unsafe { std::slice::from_raw_parts_mut(area.address() as _, area.bytes() as usize) },
            Self::Pageable(scratch) => scratch,
        }
    }
}

/// A piece that the route may still use. It must be landed.
struct Sent {
    from: usize,
    source: Room,
    result: Room,
    issued: Result<Protocol>,
    mark: Result<Option<Mark>>,
}

impl Staging<'_> {
    async fn run(self) -> Result<Protocol> {
        let Operation { action, range, counter, .. } = self.operation;
        // A refusal must come before any piece is written, any result is delivered, or the target is notified.
        let is_one_put = range.len() <= Tuning::STAGE_BYTES && action.result_bytes(1) == 0 && counter.is_none();
        if self.origin.plan.is_dynamic() && !is_one_put {
            self.route.check_attached(self.origin, self.operation).await?;
        }
        let piece_at = |from: usize| from..from + action.piece_bytes(range.end - from, Tuning::STAGE_BYTES);
        let mut piece = piece_at(range.start);
        let mut travelling = self.send(piece.start, piece.len()).await?;
        while piece.end < range.end && travelling.issued.is_ok() {
            piece = piece_at(piece.end);
            let next = self.send(piece.start, piece.len()).await;
            let landed = self.land(travelling).await;
            travelling = next?;
            if landed.is_err() {
                return landed.and(self.land(travelling).await);
            }
        }
        self.land(travelling).await
    }

    fn space_of(&self, buffer: &Buffer) -> Space<'_> {
        if buffer.is_on_device() { Space::Foreign(self.origin.device()) } else { Space::Local }
    }

    fn room(&self, buffer: &Buffer, bytes: usize) -> Room {
        let first = buffer.place().at.wrapping_add_signed(buffer.place().piece(0, buffer.bytes().min(1)).span().start);
        let gpu = (bytes != 0 && buffer.is_on_device()).then(|| self.origin.device().gpu_at(first..first + 1));
        match gpu.flatten().and_then(|gpu| gpu.staging().ok()) {
            Some(staging) => Room::Pinned(staging.part(0, bytes as u64)),
            None => Room::Pageable(Scratch::of_length(bytes)),
        }
    }

    async fn send(&self, from: usize, bytes: usize) -> Result<Sent> {
        let Operation { action, source: whole, .. } = self.operation;
        let mut source = self.room(whole, action.source_bytes(bytes));
        let mut result = self.room(&self.operation.result, action.result_bytes(bytes));
        if let staged @ [_, ..] = source.bytes() {
            whole.part(self.space_of(whole), from, staged.len()).perform(Action::Get, &[], staged)?;
        }
        let stand_in = |room: &mut Room| {
            let staged = room.bytes();
            let place = Place::block((staged.as_mut_ptr() as u64).wrapping_sub(from as u64));
            // SAFETY: the piece moves only the staged bytes, which `land` frees only when their use has ended.
            unsafe { Buffer::new(place, from + staged.len()) }
        };
        let piece = Operation {
            range: from..from + bytes,
            source: stand_in(&mut source),
            result: stand_in(&mut result),
            ..self.operation.without_notification()
        };
        let mut issued = self.route.issue(self.origin, &piece, self.epoch).await;
        if matches!(issued, Ok(Protocol::DeviceQueue)) {
            issued = self.origin.finish_jobs().await.and(issued);
        }
        // An offer has copied its source, so only a result is worth the wait for its answer.
        let is_copied = result.bytes().is_empty() && matches!(issued, Ok(Protocol::Offer));
        let mark = if is_copied { Ok(None) } else { self.route.mark(self.origin, Level::Request).await };
        Ok(Sent { from, source, result, issued, mark })
    }

    /// Completes the piece at the origin, and delivers its result.
    async fn land(&self, Sent { from, source, mut result, issued, mark }: Sent) -> Result<Protocol> {
        let completed = async { self.route.reach(self.origin, mark?).await }.await;
        if completed.is_err() && self.route.is_busy() {
            // The piece may still be under way, so its memory must stay.
            std::mem::forget((source, result));
            return completed.and(issued);
        }
        let (protocol, whole) = (issued?, &self.operation.result);
        completed?;
        if let staged @ [_, ..] = result.bytes() {
            whole.part(self.space_of(whole), from, staged.len()).perform(Action::Put, staged, &mut [])?;
        }
        Ok(protocol)
    }
}
