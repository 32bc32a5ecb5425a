//! Raw memory behind safe types: user buffers, window memory and words that processes share.
//!
//! A promise about memory enters through [`Buffer::new`] or [`Area::new`]. A range check turns an area into a
//! [`Checked`] target, and only that can be read or written.

mod apply;
mod area;
mod buffer;
mod checked;
mod contiguous;
mod device;
mod integers;
mod native;
mod operation;
mod place;
mod regions;
mod scratch;
mod table;
mod trip;
mod words;

pub(crate) use area::is_within;
pub use area::{Area, Backing};
pub(crate) use buffer::append;
pub use buffer::{Buffer, Lent};
pub use checked::{Block, Foreign, Portion, Remote};
pub(crate) use checked::{Checked, Space, for_each_block};
pub(crate) use contiguous::Contiguous;
pub(crate) use device::{Batch, Job, is_same_gpu};
pub use device::{Device, Gpu, Pinned, Rectangle, Rows, Stream, WordStep};
pub(crate) use integers::{add_integer, change_integer};
pub use native::{Atomic, NativeFlush, NativeMemory, NativeWords, WriteOrder};
pub(crate) use native::{NativeRegions, NativeSpace};
pub use operation::Operation;
pub use place::{Piece, Place};
pub(crate) use regions::{KnownRegion, OwnRegions, Region, RegionMap};
pub use regions::{Location, Registration};
// `sync` takes its atomics from here, so that the model check can give it loom's.
pub(crate) use scratch::Scratch;
pub(crate) use std::sync::atomic::AtomicU64;
pub(crate) use table::LazyTable;
pub(crate) use trip::Trip;
pub use words::{ReadWords, SharedWords, WordsRead};
