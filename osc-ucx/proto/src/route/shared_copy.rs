//! The origin's side of a [shared copy](crate::channel::Desk).

use super::origin::Origin;
use crate::channel::{CopyOrder, PAGE_BYTES};
use crate::memory::{Checked, Piece, Space};
use crate::step::{Cause, to_its_end, until};
use crate::{Action, Operation, Result};
use std::ops::Range;

/// Does a contiguous put or get on host memory, of which the target copies a part if it is waiting.
pub(super) async fn copy_together<'a>(
    origin: &Origin,
    rank: u32,
    target: &Checked<'a, Piece<'a>>,
    operation: &Operation,
) -> Result<()> {
    let first = operation.range.start;
    let copy = |bytes: Range<usize>| {
        let part = Operation { range: first + bytes.start..first + bytes.end, ..operation.clone() };
        let copied = target.part(bytes.start, bytes.len()).apply(&part, part.range.start, 0, &mut || Some(()));
        copied.map(drop).map_err(|error| error.after_writing(bytes.start))
    };
    let is_put = matches!(operation.action, Action::Put);
    let buffer = if is_put { &operation.source } else { &operation.result };
    let order = CopyOrder {
        is_put,
        is_mapped: target.is_local(),
        window: origin.platform.part(rank).window,
        offset: operation.target.at.wrapping_add(first as u64),
        buffer: buffer.place().at.wrapping_add(first as u64),
        bytes: operation.range.len(),
    };
    // A new page lies near the CPU that touches it first. That must be the origin's, as it is without the target's help.
    let place_pages = |shared: Range<usize>| {
        for position in shared.clone().step_by(PAGE_BYTES).chain([shared.end - 1]) {
            target.touch(position);
            if !is_put {
                buffer.part(Space::Local, first + position, 1).touch_for_writing();
            }
        }
    };
    let helper = origin.platform.copy_helper(rank).filter(|_| !target.overlaps(order.buffer));
    let Some(mut shown) = helper.and_then(|helper| helper.show(order, place_pages)) else {
        return copy(0..order.bytes);
    };
    let mut outcome = copy(shown.first_half());
    while let Some(bytes) = shown.claim() {
        outcome = outcome.and_then(|()| copy(bytes));
    }
    let left = to_its_end(until(Cause::Completion, rank, || shown.finish())).await;
    if left.is_empty() { outcome } else { outcome.and_then(|()| copy(left)) }
}
