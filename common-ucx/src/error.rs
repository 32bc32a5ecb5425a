//! Errors, and the decoding of UCX's results.

use ffi_headers::ucx::*;
use std::{ffi::CStr, ffi::c_void};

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

fn describe(status: ucs_status_t) -> String {
    // SAFETY: UCX returns a static string for any value.
    unsafe { CStr::from_ptr(ucs_status_string(status)) }.to_string_lossy().into_owned()
}

pub(crate) fn check(call: &'static str, status: ucs_status_t) -> Result<()> {
    if status == UCS_OK { Ok(()) } else { Err(Error::Ucx { call, status }) }
}

/// The three results of a `*_nbx` call.
#[derive(Debug, PartialEq)]
pub(crate) enum Started {
    /// The callback will not run.
    Done,
    Request(*mut c_void),
    Failed(ucs_status_t),
}

impl From<ucs_status_ptr_t> for Started {
    fn from(pointer: ucs_status_ptr_t) -> Self {
        match pointer as isize {
            0 => Self::Done,
            status @ -100..0 => Self::Failed(status as ucs_status_t),
            _ => Self::Request(pointer),
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_status_pointer_is_done_an_error_or_a_request() {
        let decode = |value: isize| Started::from(value as *mut c_void);
        assert_eq!(decode(0), Started::Done);
        assert_eq!(decode(-1), Started::Failed(-1));
        assert_eq!(decode(-100), Started::Failed(-100));
        assert_eq!(decode(-101), Started::Request(-101isize as *mut c_void));
        assert_eq!(decode(4096), Started::Request(4096 as *mut c_void));
    }
}
