//! What can go wrong.

use ffi_headers::ucx::*;
use std::ffi::CStr;

/// The result of a call of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call, or work that it started, failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// UCX returned an error.
    #[error("UCX {call} failed: {}", describe(*status))]
    Ucx {
        /// What UCX was asked to do.
        call: &'static str,
        /// UCX's `ucs_status_t`.
        status: i8,
    },
    /// UCX does not accept this setting of the [`Config`](crate::Config).
    #[error("UCX rejects the setting {0}")]
    Setting(String),
    /// A peer's address was not given, could not be looked up, or is damaged.
    #[error("no address for peer {peer}: {reason}")]
    NoAddress {
        /// The peer's identity.
        peer: u64,
        /// Which of those it was.
        reason: String,
    },
    /// An access does not lie wholly within the registered memory.
    #[error("{len} bytes at {address:#x} are outside the memory")]
    OutOfRange {
        /// Where the access starts.
        address: u64,
        /// How many bytes it has.
        len: usize,
    },
    /// The call breaks a rule of this crate, which the text gives.
    #[error("{0}")]
    Invalid(&'static str),
    /// A system call failed. The caller's own callbacks may return this too.
    #[error("{0}")]
    Other(String),
    /// A call that waits was made from a message handler or a completion callback.
    #[error("a handler or completion callback cannot wait")]
    WaitInCallback,
    /// The pool has been shut down.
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
