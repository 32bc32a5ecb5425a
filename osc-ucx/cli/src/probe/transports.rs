//! Asks the UCX that a rank has loaded for its version and transports.

use std::ffi::{CStr, c_char, c_uint, c_void};
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use anyhow::{Result, ensure};
use libloading::Library;

use super::report::{LoadedUcx, mapped_file};

type Handle = *mut c_void;

/// None if this process has loaded no UCX.
pub fn loaded_ucx() -> Result<Option<LoadedUcx>> {
    mapped_file(&["libucp.so"]).map(describe).transpose()
}

fn describe(library: PathBuf) -> Result<LoadedUcx> {
    // SAFETY: the library is loaded already, and the function returns a static string.
    let (ucp, version) = unsafe {
        let ucp = Library::new(&library)?;
        let version = CStr::from_ptr(ucp.get::<unsafe extern "C" fn() -> *const c_char>(b"ucp_get_version_string")?());
        (ucp, version.to_string_lossy().into())
    };
    let resources = context_info(&ucp).unwrap_or_default();
    let transports =
        resources.lines().filter(|line| line.contains(" resource ")).filter_map(|line| line.split_whitespace().last());
    Ok(LoadedUcx { version, library, transports: transports.map(String::from).collect() })
}

/// What `ucp_context_print_info` says of a context configured as the component's is.
fn context_info(ucp: &Library) -> Result<String> {
    type Read = unsafe extern "C" fn(*const c_char, *const c_char, *mut Handle) -> i8;
    type Init = unsafe extern "C" fn(c_uint, c_uint, *const u64, Handle, *mut Handle) -> i8;
    const FIELD_FEATURES: u64 = 1;
    const FEATURE_RMA: u64 = 2;
    // A `ucp_params_t` starts with its field mask and the features.
    let mut params = [0u64; 32];
    params[..2].copy_from_slice(&[FIELD_FEATURES, FEATURE_RMA]);
    let (mut config, mut context, mut text, mut length) = (null_mut(), null_mut(), null_mut(), 0);
    // SAFETY: the signatures are those of ucp.h, and each handle is used only between its creation and its release.
    unsafe {
        ensure!(ucp.get::<Read>(b"ucp_config_read")?(c"MPI".as_ptr(), null(), &mut config) == 0);
        let status = ucp.get::<Init>(b"ucp_init_version")?(1, 12, params.as_ptr(), config, &mut context);
        ucp.get::<unsafe extern "C" fn(Handle)>(b"ucp_config_release")?(config);
        ensure!(status == 0);
        let stream = libc::open_memstream(&mut text, &mut length);
        ensure!(!stream.is_null());
        ucp.get::<unsafe extern "C" fn(Handle, *mut libc::FILE)>(b"ucp_context_print_info")?(context, stream);
        ucp.get::<unsafe extern "C" fn(Handle)>(b"ucp_cleanup")?(context);
        libc::fclose(stream);
        let info = CStr::from_ptr(text).to_string_lossy().into_owned();
        libc::free(text.cast());
        Ok(info)
    }
}
