//! Turns the host's datatype and operation handles into [`osc_data`]'s layouts, elements and operations.
//!
//! [`dense`] and [`op`] only compare addresses, so they take any pointer. The rest take a [`Datatype`].

#[allow(unsafe_code)]
mod cache;
mod combiner;
mod decode;
#[allow(unsafe_code)]
mod discover;
mod error;
mod family;
mod named;
#[allow(unsafe_code)]
mod query;

pub use cache::layout;
pub use error::{DatatypeError, MAX_CONSTRUCTORS};
pub use named::{dense, op};
use osc_data::Element;
pub use query::Datatype;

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
pub fn predefined(datatype: Datatype) -> Option<Element> {
    named::element(datatype.raw()).or_else(|| {
        let datatype = query::Type::new(datatype)?;
        datatype.unlisted_element(&datatype.envelope().ok()?)
    })
}
