//! Origin buffers in device memory, which pass through host memory piece by piece.

use crate::memory::{Buffer, Foreign, Place, Space};
use crate::message::Level;
use crate::platform::Path;
use crate::window::{Link, Window};
use crate::{Action, Operation, Result};

const STAGE_BYTES: usize = 1 << 20;

impl Window {
    /// As [`Window::issue`], where the source or the result is on `device`. Complete at the origin when it returns,
    /// unless the NIC moves the data itself.
    pub fn issue_staged(
        &self,
        rank: u32,
        displacement: i64,
        mut operation: Operation,
        device: &dyn Foreign,
        on_device: [bool; 2],
    ) -> Result<()> {
        self.admit(rank, displacement, &mut operation, |link, operation| self.stage(link, operation, device, on_device))
    }

    fn stage(
        &self,
        link: &Link,
        operation: &Operation,
        device: &dyn Foreign,
        [source_on_device, result_on_device]: [bool; 2],
    ) -> Result<()> {
        let Operation { action, range, source, result, .. } = operation;
        let is_contiguous =
            [&operation.target, source.place(), result.place()].iter().all(|place| place.typed.is_none());
        if matches!(link.path, Path::Rdma) && is_contiguous && !action.is_atomic() {
            return self.route(link, operation);
        }
        if self.shape.is_dynamic && range.len() > STAGE_BYTES {
            self.check_attached(link, operation)?;
        }
        let space = |on_device| if on_device { Space::Foreign(device) } else { Space::Local };
        let mut from = range.start;
        while from < range.end {
            let bytes = action.piece_bytes(range.end - from, STAGE_BYTES);
            let (mut staged_source, mut staged_result) =
                (vec![0; action.source_bytes(bytes)], vec![0; action.result_bytes(bytes)]);
            if !staged_source.is_empty() {
                source.cells(space(source_on_device), from, staged_source.len()).perform(
                    Action::Get,
                    &[],
                    &mut staged_source,
                )?;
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
            self.route(link, &piece).and(self.flush_link(link, Level::Local))?;
            if !staged_result.is_empty() {
                result.cells(space(result_on_device), from, bytes).perform(Action::Put, &staged_result, &mut [])?;
            }
            from += bytes;
        }
        Ok(())
    }

    /// Checks the whole range, so that no piece is written if a later one would be refused.
    fn check_attached(&self, link: &Link, operation: &Operation) -> Result<()> {
        match (&link.path, &link.outbox) {
            (Path::Own, _) => self.check_own(operation).map(drop),
            (Path::Message, Some(outbox)) => {
                outbox.probe(link.destination(false), operation, self.agenda());
                self.flush_link(link, Level::Remote)
            }
            _ => self.is_on_device(link, operation).map(drop),
        }
    }
}
