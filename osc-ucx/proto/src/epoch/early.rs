//! Operations that come before their target's post. They may not wait for it, so they are kept until it has come.

use crate::memory::{Buffer, Place};
use crate::{Error, Operation, Tuning};

#[derive(Default)]
pub(super) struct Early {
    pub operations: Vec<Operation>,
    /// Copies of their small sources, which are free when their calls return, and may lie on the stack of one.
    sources: Vec<Vec<u8>>,
    copied_bytes: usize,
    /// The first refusal of one, for the call that ends the epoch.
    pub error: Option<Error>,
}

impl Early {
    /// Whether the caller should wait for the post after all, so that memory stays bounded.
    pub fn is_full(&self) -> bool {
        self.copied_bytes + self.operations.len() * size_of::<Operation>() >= Tuning::EARLY_BYTES
    }

    /// The source is host memory. A route that `is_immediate` is otherwise done with any source at once, which programs
    /// come to rely on, so larger ones are copied for it.
    pub fn keep(&mut self, operation: &Operation, is_immediate: bool) {
        let (mut kept, from) = (operation.clone(), operation.range.start);
        let bytes = operation.action.source_bytes(operation.range.len());
        let room = if is_immediate { (Tuning::EARLY_BYTES / 2).saturating_sub(self.copied_bytes) } else { 0 };
        if (1..=room.max(Tuning::STREAM_INLINE_BYTES)).contains(&bytes) {
            self.copied_bytes += bytes;
            let mut copy = Vec::new();
            operation.source.append_to(from, bytes, &mut copy);
            // SAFETY: the operation moves only the copied bytes, which stay until its epoch or its window has ended.
            kept.source =
                unsafe { Buffer::new(Place::block((copy.as_ptr() as u64).wrapping_sub(from as u64)), from + bytes) };
            self.sources.push(copy);
        }
        self.operations.push(kept);
    }
}
