//! Operations on contiguous buffers, which have shorter paths.

use crate::coverage::Seen;
use osc_proto::window::{Plain, Window};
use osc_proto::{Action, Operation, Result};

/// Tries the shorter paths first, as the component's entry points do.
pub fn issue_contiguous(window: &Window, target: u32, displacement: i64, operation: &mut Operation) -> Result<()> {
    let (action, bytes) = (operation.action, operation.range.len());
    let (source, result) = (operation.source.place().at as *const u8, operation.result.place().at as *mut u8);
    let counter = operation.counter;
    let is_one_element = counter.is_none() && (!action.is_atomic() || bytes == action.granule());
    let word = window.fast().word(target, displacement, bytes).filter(|_| is_one_element);
    // SAFETY: the buffers are contiguous, were checked for the operation's size, and outlive the run.
    unsafe {
        let is_done = word.is_some_and(|word| match action {
            Action::Put => word.put(source),
            Action::Get => word.get(result),
            Action::Accumulate(reduction) => reduction.as_common_sum().is_some_and(|sum| word.add(sum, source, None)),
            Action::Fetch(reduction) => {
                reduction.as_common_sum().is_some_and(|sum| word.add(sum, source, Some(result)))
            }
            Action::CompareSwap(_) => word.compare_swap(source, source.add(bytes), result),
        });
        match action {
            _ if is_done => Seen::ShortAccess.note(),

            _ => window.issue_plain(target, displacement, Plain { action, bytes, source, result, counter })?,
        }
    }
    Ok(())
}
