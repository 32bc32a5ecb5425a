//! Why a datatype cannot be used.

use osc_data::LayoutError;

/// The most derived types in one tree. The host hands out a fresh copy for each use of a child, so sharing cannot be
/// seen, and a type that doubles at every level would take exponential time.
pub const MAX_CONSTRUCTORS: usize = 1 << 18;

/// Why a datatype has no layout.
#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
pub enum DatatypeError {
    /// It is null, or `MPI_DATATYPE_NULL`.
    #[error("the datatype is MPI_DATATYPE_NULL")]
    Null,
    /// It is too large or too deep.
    #[error("the datatype is past a limit: {0}")]
    Layout(#[from] LayoutError),
    #[error(
        "the datatype is past a limit: it is built from more than {MAX_CONSTRUCTORS} derived types, counting each use"
    )]
    /// It is built from more than [`MAX_CONSTRUCTORS`] derived types.
    TooManyConstructors,
    /// It was made by a constructor that this crate does not know, with this `MPI_COMBINER_*` code.
    #[error("the datatype was made by an unknown constructor (combiner {0})")]
    Combiner(u32),
    /// It holds a predefined type that this crate does not know.
    #[error("the datatype holds an unknown predefined type of {size} bytes")]
    Predefined {
        /// The bytes of that type.
        size: usize,
    },
    /// The decoded layout and the host disagree on its size.
    #[error("the datatype's arguments describe {decoded} bytes, but Open MPI gives its size as {host}")]
    Size {
        /// The host's answer, in bytes.
        host: usize,
        /// The layout's.
        decoded: usize,
    },
    /// MPI returned an error.
    #[error("{call} failed on the datatype with error {code}")]
    Host {
        /// The MPI function.
        call: &'static str,
        /// Its error code.
        code: i32,
    },
}
