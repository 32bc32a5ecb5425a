//! Raw memory behind safe types: user buffers, window memory and words that processes share.

mod buffer;
mod cells;
mod table;
mod words;

pub use buffer::{Buffer, Mapping, Piece, Place};
pub use cells::{Block, Cells, Foreign, Space, for_each_block};
// `sync` takes its atomics from here, so that the model check can give it loom's.
pub(crate) use std::sync::atomic::AtomicU64;
pub(crate) use table::LazyTable;
pub use words::SharedWords;
