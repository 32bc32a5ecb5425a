//! Failures, each with the MPI error class that it maps to.

use std::fmt;

/// The result of everything in the component that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Which MPI error class a failure gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// `MPI_ERR_ARG`.
    Argument,
    /// `MPI_ERR_RMA_ATTACH`.
    Attach,
    /// `MPI_ERR_BUFFER`.
    Buffer,
    /// `MPI_ERR_COUNT`.
    Count,
    /// `MPI_ERR_DISP`.
    Displacement,
    /// Other ranks would wait for ever, so the job must end.
    Fatal,
    /// `MPI_ERR_RMA_FLAVOR`.
    Flavor,
    /// `MPI_ERR_GROUP`.
    Group,
    /// `MPI_ERR_LOCKTYPE`.
    LockType,
    /// `MPI_ERR_NO_MEM`.
    NoMemory,
    /// `MPI_ERR_OP`.
    Op,
    /// `MPI_ERR_OTHER`.
    Other,
    /// `MPI_ERR_RMA_RANGE`.
    Range,
    /// `MPI_ERR_RANK`.
    Rank,
    /// A copy that bypasses the target was not allowed, so the target must make it, or the rest of it.
    Refused,
    /// `MPI_ERR_RMA_SHARED`.
    Shared,
    /// `MPI_ERR_SIZE`.
    Size,
    /// `MPI_ERR_RMA_SYNC`.
    Sync,
    /// `MPI_ERR_TYPE`.
    Type,
    /// `MPI_ERR_UNSUPPORTED_OPERATION`.
    Unsupported,
}

/// A class and a message. Boxed, so that a `Result<()>` fits a register.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    class: ErrorClass,
    message: String,
    written: Written,
}

/// What an operation had done to its target when a copy failed.
#[derive(Debug, Default)]
pub(crate) struct Written {
    /// So many of its packed bytes are in place, and the rest are untouched. They may end within an element.
    pub bytes: usize,
    /// All the bytes that it set out to write, if a reduction has computed them. Otherwise they are its source.
    pub reduced: Vec<u8>,
}

impl Error {
    /// The function behind [`error!`](crate::error!).
    #[cold]
    pub fn new(class: ErrorClass, message: fmt::Arguments<'_>) -> Self {
        Self(Box::new(Details { class, message: message.to_string(), written: Written::default() }))
    }

    pub(crate) fn fatal(mut self) -> Self {
        self.0.class = ErrorClass::Fatal;
        self
    }

    /// Notes that `bytes` more were written before the failure.
    #[cold]
    pub fn after_writing(mut self, bytes: usize) -> Self {
        self.0.written.bytes += bytes;
        self
    }

    /// Notes that the write that has failed was of these values, which a reduction has computed.
    #[cold]
    pub(crate) fn with_reduced(mut self, values: &[u8]) -> Self {
        self.0.written.reduced = values.to_vec();
        self
    }

    pub(crate) fn into_written(self) -> Written {
        self.0.written
    }

    /// What kind of failure it is.
    pub fn class(&self) -> ErrorClass {
        self.0.class
    }
}

/// `error!(Range, "offset {offset} ...")` makes an [`Error`] of that class.
#[macro_export]
macro_rules! error {
    ($class:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorClass::$class, format_args!($($message)+))
    };
}
