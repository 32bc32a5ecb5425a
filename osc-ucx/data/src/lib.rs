//! Datatype layouts and reductions, with no knowledge of MPI's handles or of any transport.
//!
//! | term | meaning |
//! |---|---|
//! | element | one value of a predefined datatype |
//! | item | one value of any datatype: what MPI's `count` counts |
//! | block | bytes that are adjacent in memory |
//! | run | blocks of one length, evenly spaced |
//! | packed | with the gaps left out, in the order that `MPI_Pack` gives |
//!
//! A [`Layout`] says where the bytes of an item lie. A range of the packed bytes of some items is a [`Slice`] at the
//! origin. [`Layout::describe`] writes it into a message, from which [`Shape::parse`] makes a [`Shape`] at the target.
//! Both are [`Runs`], which [`gather`], [`scatter`] and [`reduce`] move to and from packed buffers.
//!
//! The crate is internal to osc-ucx, and its API may change in any release.
#![deny(missing_docs)]

#[allow(unsafe_code)]
mod copy;
mod element;
mod layout;
#[allow(unsafe_code)]
mod reduction;
#[allow(unsafe_code)]
mod run;
#[allow(unsafe_code)]
mod transfer;
mod wire;

pub use copy::{copy, copy_if_short, copy_past_cache};
pub use element::{Element, Op};
pub use layout::{Builder, Layout, LayoutError, MAX_BYTES, MAX_DEPTH, Slice};
pub use reduction::{CommonSum, Reduction};
pub use run::{OneBlock, Packed, Run, Runs};
pub use transfer::{gather, reduce, scatter};
pub use wire::{MIN_DESCRIPTION, Shape, ShapeError};
