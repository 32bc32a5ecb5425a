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
    /// A copy that bypasses the target was not allowed, so the target must make it.
    Refused,
    /// `MPI_ERR_RMA_SHARED`.
    Shared,
    /// `MPI_ERR_SIZE`.
    Size,
    /// `MPI_ERR_RMA_SYNC`.
    Sync,
    /// `MPI_ERR_TYPE`.
    Type,
}

/// A class and a message. Boxed, so that a `Result<()>` fits a register.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.1)]
pub struct Error(Box<(ErrorClass, String)>);

impl Error {
    /// The function behind [`error!`](crate::error!).
    #[cold]
    pub fn new(class: ErrorClass, message: fmt::Arguments<'_>) -> Self {
        Self(Box::new((class, message.to_string())))
    }

    pub(crate) fn fatal(self) -> Self {
        self.with_class(ErrorClass::Fatal)
    }

    pub(crate) fn with_class(mut self, class: ErrorClass) -> Self {
        self.0.0 = class;
        self
    }

    /// What kind of failure it is.
    pub fn class(&self) -> ErrorClass {
        self.0.0
    }
}

/// `error!(Range, "offset {offset} ...")` makes an [`Error`] of that class.
#[macro_export]
macro_rules! error {
    ($class:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorClass::$class, format_args!($($message)+))
    };
}
