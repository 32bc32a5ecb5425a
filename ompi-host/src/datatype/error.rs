//! Why a datatype cannot be used.

use osc_data::LayoutError;

/// The most derived types in one tree. The host hands out a fresh copy for each use of a child, so sharing cannot be
/// seen, and a type that doubles at every level would take exponential time.
pub const MAX_CONSTRUCTORS: usize = 1 << 18;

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
