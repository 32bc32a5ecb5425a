//! Raw memory behind safe types: user buffers, window memory and words that processes share.

mod buffer;
mod cells;
mod table;
mod words;

pub use buffer::{Buffer, Mapping, Piece, Place};
pub use cells::{Block, Cells, Foreign, Space, for_each_block};
pub(crate) use table::LazyTable;
pub use words::SharedWords;
