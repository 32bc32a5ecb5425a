//! Datatype layouts and reductions, with no knowledge of MPI's handles or of any transport.
//!
//! A [`Layout`] says where the bytes of a datatype lie. A range of it, in packed order, is a [`Slice`] at the origin
//! and, after [`Layout::describe`] and [`Shape::parse`], a [`Shape`] at the target. Both are [`Runs`], which
//! [`gather`], [`scatter`] and [`reduce`] move to and from packed buffers.

mod copy;
mod element;
mod layout;
mod reduction;
mod run;
mod transfer;
mod wire;

pub use copy::{copy, copy_past_cache};
pub use element::{Element, Op};
pub use layout::{Builder, Layout, LayoutError, MAX_BYTES, MAX_DEPTH, Slice};
pub use reduction::Reduction;
pub use run::{Packed, Run, Runs};
pub use transfer::{gather, reduce, scatter};
pub use wire::{MIN_DESCRIPTION, Shape, ShapeError};
