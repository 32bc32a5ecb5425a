//! What a failed call returns.

use std::ffi::{CStr, c_int};
use std::fmt;

use mpi::ffi;

/// The outcome of a call.
pub type Result<T> = std::result::Result<T, Error>;

/// A failed call, which has printed its reason.
///
/// It first calls the window's error handler. That ends the job, unless it is set to `MPI_ERRORS_RETURN`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    class: c_int,
    text: String,
}

impl Error {
    /// The MPI error class, such as `mpi::ffi::MPI_ERR_ARG` for a counter that does not exist.
    pub fn class(&self) -> mpi::Error {
        self.class
    }

    /// The text is fetched at once, since the error may outlive MPI.
    #[cold]
    fn new(class: c_int) -> Self {
        let mut text = [0_u8; ffi::MPI_MAX_ERROR_STRING as usize + 1];
        // SAFETY: the buffer holds the longest text.
        unsafe { ffi::MPI_Error_string(class, text.as_mut_ptr().cast(), &mut 0) };
        Self { class, text: CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

impl std::error::Error for Error {}

pub(crate) fn check(code: c_int) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Error::new(code)) }
}

/// The result of a call that has one output argument.
pub(crate) fn output<T>(mut value: T, call: impl FnOnce(&mut T) -> c_int) -> Result<T> {
    check(call(&mut value)).map(|()| value)
}
