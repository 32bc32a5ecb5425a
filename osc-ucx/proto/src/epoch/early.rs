//! Operations that come before their target's post. They may not wait for it, so they are kept until it has come.

use crate::memory::{Buffer, Place};
use crate::{Error, Operation, Tuning};

#[derive(Default)]
pub(super) struct Early {
    pub operations: Vec<Operation>,
    /// Copies of their small sources, which are free when their calls return, and may lie on the stack of one.
    sources: Vec<Vec<u8>>,
    /// The first refusal of one, for the call that ends the epoch.
    pub error: Option<Error>,
}

impl Early {
    /// The source is host memory.
    pub fn keep(&mut self, operation: &Operation) {
        let (mut kept, from) = (operation.clone(), operation.range.start);
        let bytes = operation.action.source_bytes(operation.range.len());
        if (1..=Tuning::STREAM_INLINE_BYTES).contains(&bytes) {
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
