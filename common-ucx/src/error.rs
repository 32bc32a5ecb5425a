//! What can go wrong.

use ffi_headers::ucx::*;
use std::ffi::CStr;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("UCX {call} failed: {}", describe(*status))]
    Ucx { call: &'static str, status: i8 },
    #[error("UCX rejects the setting {0}")]
    Setting(String),
    #[error("no address for peer {peer}: {reason}")]
    NoAddress { peer: u64, reason: String },
    #[error("{len} bytes at {address:#x} are outside the memory")]
    OutOfRange { address: u64, len: usize },
    #[error("{0}")]
    Invalid(&'static str),
    /// For the caller's own callbacks to return.
    #[error("{0}")]
    Other(String),
    #[error("a handler or completion callback cannot wait")]
    WaitInCallback,
    #[error("the pool is shut down")]
    Closed,
}

impl Error {
    pub(crate) fn of_system(call: &str, error: impl Into<std::io::Error>) -> Self {
        Self::Other(format!("{call}: {}", error.into()))
    }
}

fn describe(status: ucs_status_t) -> String {
    // SAFETY: UCX returns a static string for any value.
    unsafe { CStr::from_ptr(ucs_status_string(status)) }.to_string_lossy().into_owned()
}

pub(crate) fn check(call: &'static str, status: ucs_status_t) -> Result<()> {
    if status == UCS_OK { Ok(()) } else { Err(Error::Ucx { call, status }) }
}
