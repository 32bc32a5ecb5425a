//! Finds the functions of Open MPI's own C interface, and the symbols that only some hosts have.
//!
//! From version 6 on, a program may link `libmpi_abi`, which has the MPI standard's handles and constants under the
//! same function names. A component always gets Open MPI's own, so it must call `libmpi`'s functions even then.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::LazyLock;

/// Calls a `PMPI_*` function of `libmpi`, with the signature that `mpi.h` gives it.
///
/// It links nothing, so the race checker can use it, and the datatype code, before a program has loaded its MPI.
#[macro_export]
macro_rules! pmpi {
    (@inferred $argument:expr) => { _ };
    ($name:ident($($argument:expr),* $(,)?)) => {{
        const NAME: &str = concat!(stringify!($name), "\0");
        static ADDRESS: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| $crate::library::required(NAME));
        let declared = || {
            let function: unsafe extern "C" fn($(pmpi!(@inferred $argument)),*) -> std::ffi::c_int =
                ffi_headers::mpi::$name;
            function
        };
        $crate::library::retarget(declared, *ADDRESS)($($argument),*)
    }};
}
pub(crate) use pmpi;

/// The function at `address`, with the type of the one that `_declared` names.
///
/// # Safety
/// `F` is a function pointer, and the type of the function at `address`.
#[inline(always)]
pub unsafe fn retarget<F>(_declared: impl FnOnce() -> F, address: usize) -> F {
    // SAFETY: as the caller promises.
    unsafe { mem::transmute_copy(&address) }
}

/// The address of a function that every host has. `name` ends in a zero byte.
pub fn required(name: &str) -> usize {
    let address = function(CStr::from_bytes_with_nul(name.as_bytes()).expect("the name has one zero byte"));
    assert!(!address.is_null(), "Open MPI lacks {name}");
    address as usize
}

/// A function of `libmpi`, or null.
pub(crate) fn function(name: &CStr) -> *mut c_void {
    static SCOPE: LazyLock<usize> =
        LazyLock::new(|| if has_standard_abi() { own_dependencies() } else { libc::RTLD_DEFAULT } as usize);
    // SAFETY: the scope is a handle that is never closed, and `name` is a C string.
    unsafe { libc::dlsym(*SCOPE as *mut c_void, name.as_ptr()) }
}

/// A symbol of the host, or null. The search covers this library's dependencies, so it finds a private libmpi.
pub fn symbol(name: &CStr) -> *mut c_void {
    // SAFETY: `name` is a C string.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }
}

/// Whether the `PMPI_*` names are bound to the standard ABI. Any other has no ABI version, or a negative one.
pub fn has_standard_abi() -> bool {
    type GetVersion = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
    let (mut major, mut minor) = (-1, -1);
    // SAFETY: this is the function's signature, a missing symbol becomes `None`, and it may be called at any time.
    unsafe {
        let get = mem::transmute::<*mut c_void, Option<GetVersion>>(symbol(c"PMPI_Abi_get_version"));
        get.is_some_and(|get| get(&mut major, &mut minor) == 0) && major > 0
    }
}

/// The file of this library, under the name by which it was first loaded.
pub(crate) fn own_file() -> Option<PathBuf> {
    file_of(own_file as *const c_void)
}

/// The loaded file that holds `address`.
pub(crate) fn file_of(address: *const c_void) -> Option<PathBuf> {
    let mut found = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: any address may be asked about. The name stays null, or becomes a C string.
    unsafe {
        libc::dladdr(address, found.as_mut_ptr());
        let name = found.assume_init().dli_fname;
        (!name.is_null()).then(|| OsStr::from_bytes(CStr::from_ptr(name).to_bytes()).into())
    }
}

/// A handle that searches only this library and those that it was linked with.
fn own_dependencies() -> *mut c_void {
    let mut own = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: the address is in this library, so the name is that of a loaded file.
    unsafe {
        libc::dladdr(own_dependencies as *const c_void, own.as_mut_ptr());
        libc::dlopen(own.assume_init().dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD)
    }
}
