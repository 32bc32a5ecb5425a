//! Turns what UCX's C functions return into Rust values, and the other way round.

use crate::{Error, Result};
use ffi_headers::ucx::*;
use std::ffi::c_void;

/// The version of the loaded library, which may be newer than the headers: major, minor, release.
pub fn version() -> (u32, u32, u32) {
    let (mut major, mut minor, mut release) = (0, 0, 0);
    // SAFETY: three valid outputs.
    unsafe { ucp_get_version(&mut major, &mut minor, &mut release) };
    (major, minor, release)
}

/// # Safety
/// `start` is valid for `len` bytes during `'a`; it may be null if `len` is 0.
pub(crate) unsafe fn bytes<'a>(start: *const c_void, len: usize) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start.cast(), len) } }
}

/// Returns what `print` writes to a C stream.
pub(crate) fn printed(print: impl FnOnce(*mut FILE)) -> Result<String> {
    let (mut buffer, mut len) = (std::ptr::null_mut(), 0);
    // SAFETY: both outputs outlive the stream; once it is closed they describe a buffer that we own.
    unsafe {
        let stream = libc::open_memstream(&raw mut buffer, &raw mut len);
        if stream.is_null() {
            return Err(Error::of_system("open_memstream", std::io::Error::last_os_error()));
        }
        print(stream.cast());
        libc::fclose(stream);
        let text = String::from_utf8_lossy(bytes(buffer.cast(), len)).into_owned();
        libc::free(buffer.cast());
        Ok(text)
    }
}

/// Request parameters that make UCX call `callback` with `data`.
pub(crate) fn notifying<T>(callback: ucp_send_nbx_callback_t, data: *mut T) -> ucp_request_param_t {
    let mut params = ucp_request_param_t {
        op_attr_mask: UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        user_data: data.cast(),
        ..Default::default()
    };
    params.cb.send = callback;
    params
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
