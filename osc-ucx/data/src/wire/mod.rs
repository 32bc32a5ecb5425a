//! The wire form of a packed range of a layout: a sequence of [`token::Token`]s.

mod describe;
#[allow(unsafe_code)]
mod shape;
mod token;

pub use describe::MIN_DESCRIPTION;
pub use shape::{Shape, ShapeError};
