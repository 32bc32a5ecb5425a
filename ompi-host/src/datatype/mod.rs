//! Turns the host's datatype and operation handles into [`osc_data`]'s layouts, elements and operations.
//!
//! A handle given to this module must be null, `MPI_DATATYPE_NULL`, or one that MPI would accept.

mod cache;
mod combiner;
mod decode;
mod family;
mod named;
mod query;

pub use cache::layout;
pub use decode::MAX_CONSTRUCTORS;
use ffi_headers::mpi::MPI_Datatype;
pub use named::{dense, op};
use osc_data::{Element, LayoutError};

#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
pub enum DatatypeError {
    #[error("the datatype is MPI_DATATYPE_NULL")]
    Null,
    #[error("the datatype is past a limit: {0}")]
    Layout(#[from] LayoutError),
    #[error(
        "the datatype is past a limit: it is built from more than {MAX_CONSTRUCTORS} derived types, counting each use"
    )]
    TooManyConstructors,
    #[error("the datatype was made by an unknown constructor (combiner {0})")]
    Combiner(u32),
    #[error("the datatype holds an unknown predefined type of {size} bytes")]
    Predefined { size: usize },
    #[error("the datatype's arguments describe {decoded} bytes, but Open MPI gives its size as {host}")]
    Size { host: usize, decoded: usize },
    #[error("{call} failed on the datatype with error {code}")]
    Host { call: &'static str, code: i32 },
}

/// Must precede any look-up in each MPI session. Any thread may call it, any number of times.
pub fn init() {
    named::init();
    cache::init();
}

/// Forgets what dies with the last MPI session. Calls no PMPI.
pub fn reset() {
    cache::reset();
}

/// The element of any predefined type: [`dense`] ones, padded pairs, and those from `MPI_Type_create_f90_*`.
#[inline]
pub fn predefined(handle: MPI_Datatype) -> Option<Element> {
    named::element(handle).or_else(|| {
        let datatype = query::Type::new(handle)?;
        datatype.unlisted_element(&datatype.envelope().ok()?)
    })
}
