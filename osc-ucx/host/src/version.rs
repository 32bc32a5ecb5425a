//! Which Open MPI this is, and what differs between its versions.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering};
use std::{mem, ptr};

use ffi_headers::mca::{self, opal_info_t};
use ffi_headers::mpi;

use crate::library::{pmpi, symbol};
use crate::object;

/// The release lines of Open MPI that are supported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// Open MPI 4.0 and 4.1, which are the same to a component.
    V4,
    /// Open MPI 5.0.
    V5,
    /// Open MPI 6, with version 4 of the osc API.
    V6,
}

/// The host's version, or why it is not supported. Works before `MPI_Init`.
pub fn version() -> Result<Version, &'static str> {
    static VERSION: OnceLock<Result<Version, String>> = OnceLock::new();
    VERSION.get_or_init(|| parse(&library_version())).as_ref().copied().map_err(String::as_str)
}

fn library_version() -> String {
    // Another host may have a larger MPI_MAX_LIBRARY_VERSION_STRING than the one compiled in.
    let mut text = [0u8; 8192];
    let mut length = 0;
    // This call is the same in every ABI, and linking it directly keeps libmpi among this library's dependencies.
    // SAFETY: the buffer is as large as any implementation's limit.
    unsafe { mpi::PMPI_Get_library_version(text.as_mut_ptr().cast(), &mut length) };
    CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned()
}

fn parse(library: &str) -> Result<Version, String> {
    let name = library.split(',').next().unwrap_or_default();
    let mut numbers = name.strip_prefix("Open MPI v").unwrap_or_default().split('.');
    match (numbers.next(), numbers.next()) {
        (Some("4"), Some("0" | "1")) => Ok(Version::V4),
        (Some("5"), Some("0")) => Ok(Version::V5),
        (Some("6"), Some(_)) => Ok(Version::V6),
        _ => Err(format!("'{name}' is not supported: this component needs Open MPI 4.0, 4.1, 5.0 or 6")),
    }
}

fn is_4() -> bool {
    version() == Ok(Version::V4)
}

/// Whether the host passes counts as `size_t`, and displacement units as `ptrdiff_t`. Otherwise both are `int`.
pub fn has_large_counts() -> bool {
    version() == Ok(Version::V6)
}

/// Whether the host is tearing itself down, as when it frees a leaked window or finalizes the component.
///
/// Then call no MPI function, which aborts the job from 5.0 on, and wait for no peer: each frees its leaked windows in
/// its own order.
pub fn is_finalized() -> bool {
    static INSTANCES: OnceLock<Option<&AtomicI32>> = OnceLock::new();
    // SAFETY: where the symbol exists it is an atomic `int32_t`, which lives as long as libmpi.
    let find = || unsafe { symbol(c"ompi_instance_count").cast::<AtomicI32>().as_ref() };
    if let Some(instances) = INSTANCES.get_or_init(find) {
        return instances.load(Ordering::Relaxed) == 0;
    }
    let mut finalized = 0;
    // SAFETY: MPI_Finalized may be called at any time.
    unsafe { pmpi!(PMPI_Finalized(&mut finalized)) };
    finalized != 0
}

/// Makes the name `ucx` select the osc component `name` too. Version 4 has no aliases.
pub(crate) fn alias_as_ucx(name: &CStr) {
    type Register = unsafe extern "C" fn(*const c_char, *const c_char, *const c_char, *const c_char, u32) -> c_int;
    // SAFETY: this is the function's signature, and a missing symbol becomes `None`.
    let register = unsafe { mem::transmute::<*mut c_void, Option<Register>>(symbol(c"mca_base_alias_register")) };
    if let Some(register) = register {
        // SAFETY: all are C strings, which the host copies.
        unsafe { register(c"ompi".as_ptr(), c"osc".as_ptr(), name.as_ptr(), c"ucx".as_ptr(), 0) };
    }
}

/// The value of `key`.
///
/// # Safety
/// `info` is a live info object.
pub(crate) unsafe fn info_value(info: *mut opal_info_t, key: &CStr) -> Option<String> {
    type IntoBuffer = unsafe extern "C" fn(*mut opal_info_t, *const c_char, c_int, *mut u8, *mut c_int) -> c_int;
    type AsObject = unsafe extern "C" fn(*mut opal_info_t, *const c_char, *mut *mut u8, *mut c_int) -> c_int;
    let get = mca::opal_info_get as *const ();
    let mut found = 0;
    if is_4() {
        const LIMIT: c_int = 1024;
        let mut text = [0u8; LIMIT as usize + 1];
        // SAFETY: this is version 4's signature; it writes at most LIMIT bytes and a zero.
        unsafe {
            mem::transmute::<*const (), IntoBuffer>(get)(info, key.as_ptr(), LIMIT, text.as_mut_ptr(), &mut found)
        };
        return (found != 0).then(|| CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into());
    }
    let mut string = ptr::null_mut();
    // SAFETY: this is the later signature, which returns a new reference to the info's string.
    unsafe {
        mem::transmute::<*const (), AsObject>(get)(info, key.as_ptr(), &mut string, &mut found);
        (found != 0).then(|| take_string(string))
    }
}

/// The key of this number, as the user gave it.
///
/// # Safety
/// `info` is a live info object with more keys than `number`.
pub(crate) unsafe fn info_key(info: *mut opal_info_t, number: c_int) -> Option<String> {
    type Get = unsafe extern "C" fn(*mut opal_info_t, c_int, *mut c_void) -> c_int;
    // SAFETY: version 4 fills a buffer with a key of at most 36 bytes, and later ones return a reference to its string.
    unsafe {
        let get = mem::transmute::<*const (), Get>(mca::opal_info_get_nthkey as *const ());
        if !is_4() {
            let mut string = ptr::null_mut::<u8>();
            return (get(info, number, (&raw mut string).cast()) == 0).then(|| take_string(string));
        }
        // A build can choose a longer limit, up to the one that MPI sets.
        let mut key = [0u8; 257];
        let key = (get(info, number, key.as_mut_ptr().cast()) == 0).then_some(&key)?;
        let key = CStr::from_bytes_until_nul(key).ok()?.to_bytes();
        Some(String::from_utf8_lossy(key.strip_prefix(REQUESTED_PREFIX).unwrap_or(key)).into())
    }
}

/// Copies an `opal_cstring_t`, and drops one reference to it.
///
/// # Safety
/// The caller owns that reference, and it is not the last.
unsafe fn take_string(string: *mut u8) -> String {
    // SAFETY: the text follows the object header, a length and one spare byte.
    unsafe {
        let text = CStr::from_ptr(string.add(object::header_size() + size_of::<usize>() + 1).cast());
        let text = text.to_string_lossy().into_owned();
        object::references(string.cast()).fetch_sub(1, Ordering::Relaxed);
        text
    }
}

/// The hidden key under which version 4 keeps what the user asked for. `MPI_Win_get_info` shows that value while it exists.
pub(crate) fn requested_value_key(key: &CStr) -> Option<[u8; LONGEST_KEY + 1]> {
    let mut hidden = [0; LONGEST_KEY + 1];
    let (prefix, rest) = hidden[..LONGEST_KEY].split_at_mut(REQUESTED_PREFIX.len());
    prefix.copy_from_slice(REQUESTED_PREFIX);
    rest.get_mut(..key.count_bytes())?.copy_from_slice(key.to_bytes());
    is_4().then_some(hidden)
}

const LONGEST_KEY: usize = 36;
const REQUESTED_PREFIX: &[u8] = b"_OMPI_IN_";

/// Version 4 refuses a subscription if its hidden key would be too long.
pub(crate) fn can_subscribe(key: &CStr) -> bool {
    !is_4() || REQUESTED_PREFIX.len() + key.count_bytes() <= LONGEST_KEY
}

/// Whether `MPI_Win_get_info` shows the value last given to `MPI_Win_set_info`, whatever its subscriber answered.
pub(crate) fn echoes_set_info() -> bool {
    is_4()
}

/// Whether the host can itself show and check the info keys about kinds of memory.
pub(crate) fn knows_memory_kinds() -> bool {
    version() == Ok(Version::V6)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_release_lines_are_accepted() {
        assert_eq!(parse("Open MPI v4.1.4, package: Debian OpenMPI, ident: 4.1.4"), Ok(Version::V4));
        assert_eq!(parse("Open MPI v5.0.11rc1, package: Open MPI"), Ok(Version::V5));
        assert_eq!(parse("Open MPI v4.0.5, package: Open MPI"), Ok(Version::V4));
        assert_eq!(["Open MPI v6.0.0rc2", "Open MPI v6.1.0a1"].map(parse), [Ok(Version::V6), Ok(Version::V6)]);
        for other in ["Open MPI v3.1.6", "Open MPI v4.10.0", "Open MPI v7.0.0", "MPICH Version: 4.1.2", ""] {
            assert!(parse(other).unwrap_err().starts_with(&format!("'{other}' is not supported")));
        }
    }
}
