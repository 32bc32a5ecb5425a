//! Turns the host's datatype and operation handles into [`osc_data`]'s layouts, elements and operations.
//!
//! A handle given to this module must be null, `MPI_DATATYPE_NULL`, or one that MPI would accept.

mod cache;
mod combiner;
mod decode;
mod discover;
mod error;
mod family;
mod named;
mod query;

pub use cache::layout;
pub use error::{DatatypeError, MAX_CONSTRUCTORS};
use ffi_headers::mpi::MPI_Datatype;
pub use named::{dense, op};
use osc_data::Element;

/// Must precede any look-up in each MPI session. Any thread may call it, any number of times.
pub fn init() {
    discover::init();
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
