//! Copies by the driver, which takes memory of any kind.

use super::api::{self, Status, Stream};
use super::driver::Cuda;
use osc_proto::Result;
use osc_proto::memory::{Rectangle, Rows};

/// So many copies are started one by one. More go as a batch, where the driver has that call.
const FEW_COPIES: usize = 8;
/// The driver takes no longer step from row to row.
const LARGEST_PITCH: i64 = i32::MAX as i64;

fn rows(copy: &Rectangle) -> impl Iterator<Item = (u64, u64)> {
    (0..copy.rows).map(|index| (copy.to.row(index), copy.from.row(index)))
}

/// The thread has a context. Every row is valid on both sides, and may be overwritten where it goes, until the stream
/// is awaited. That is the safety condition of each function.
impl Cuda {
    pub(super) unsafe fn start_copies(&self, copies: &[Rectangle], stream: Stream) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            if copies.len() > FEW_COPIES && self.start_batch(copies, stream) {
                return Ok(());
            }
            copies.iter().try_for_each(|copy| self.start_copy(&copy.joined(), stream))
        }
    }

    unsafe fn start_copy(&self, copy: &Rectangle, stream: Stream) -> Result<()> {
        let side = |Rows { start, pitch }| api::Side {
            memory_type: api::MEMORY_TYPE_UNIFIED,
            address: start,
            pitch: pitch as u64,
            ..Default::default()
        };
        let whole = api::Copy2d { from: side(copy.from), to: side(copy.to), width: copy.width, height: copy.rows };
        let is_regular =
            [copy.to, copy.from].iter().all(|side| (copy.width as i64..=LARGEST_PITCH).contains(&side.pitch));
        // SAFETY: as the caller promises.
        unsafe {
            // The driver refuses rows that lie in several allocations.
            if copy.rows > 1 && is_regular && (self.api.copy_2d)(&whole, stream) == Status::SUCCESS
                || copy.rows > FEW_COPIES && self.start_batch(&[*copy], stream)
            {
                return Ok(());
            }
            rows(copy).try_for_each(|(to, from)| (self.api.copy)(to, from, copy.width, stream).check("cuMemcpyAsync"))
        }
    }

    /// Returns false if the driver lacks the call, as before CUDA 12.8, or refuses it.
    unsafe fn start_batch(&self, copies: &[Rectangle], stream: Stream) -> bool {
        let rows = copies.iter().flat_map(|copy| rows(copy).map(|row| (row, copy.width)));
        let ((to, from), widths): ((Vec<_>, Vec<_>), Vec<_>) = rows.unzip();
        let for_all = api::CopyAttributes { source_order: api::ACCESS_IN_STREAM_ORDER, hints_and_flags: [0; 5] };
        // SAFETY: the three lists have one entry for each row; the rest is as the caller promises.
        unsafe {
            (self.api.copy_batch)(
                to.as_ptr(),
                from.as_ptr(),
                widths.as_ptr(),
                to.len(),
                &for_all,
                &0,
                1,
                &mut 0,
                stream,
            ) == Status::SUCCESS
        }
    }
}
