//! Failures, each with the MPI error class that it maps to.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    Argument,
    Attach,
    Buffer,
    Count,
    Displacement,
    /// Other ranks would wait for ever, so the job must end.
    Fatal,
    Flavor,
    Group,
    LockType,
    NoMemory,
    Op,
    Other,
    Range,
    Rank,
    /// A copy that bypasses the target was not allowed, so the target must make it.
    Refused,
    Shared,
    Size,
    Sync,
    Type,
}

/// Boxed, so that a `Result<()>` fits a register.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.1)]
pub struct Error(Box<(ErrorClass, String)>);

impl Error {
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
