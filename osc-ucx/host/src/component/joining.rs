//! Makes the component one of those that are built into Open MPI, in a process that has loaded both but not started MPI.
//!
//! This needs no file on a search path, no variable and no dlopen in the host, so it serves every Open MPI alike, and the
//! process's children inherit nothing. The Python package loads the component this way. It joins as `ucxrs`, so that the
//! stock component stays for the windows that it shares with other programs.

use std::ffi::{CStr, CString, c_int, c_void};
use std::os::unix::ffi::OsStringExt;
use std::ptr;
use std::sync::OnceLock;

use ffi_headers::mca::{self, OMPI_SUCCESS};
use parking_lot::Mutex;

use super::{Osc, selection};
use crate::library::{file_of, own_file, pmpi};
use crate::{Version, guard, version};

type Register = extern "C" fn(flags: c_int) -> c_int;

struct Joined {
    component: &'static Osc,
    /// What the framework had before: its own step of registration, and its list of components.
    register: Option<Register>,
    built_in: usize,
}

static JOINED: OnceLock<Joined> = OnceLock::new();
/// What the `osc` parameter was before `ucxrs` was added to it.
static ORIGINAL_SELECTION: Mutex<Option<CString>> = Mutex::new(None);

/// Has `MPI_Init` find the component, or says why it cannot.
///
/// # Safety
/// No other thread is starting MPI.
pub unsafe fn join(component: &'static Osc) -> Result<(), &'static str> {
    version()?;
    let framework = &raw mut mca::ompi_osc_base_framework;
    let mut has_started = 0;
    // SAFETY: the query is allowed at any time. Until the framework is registered, nothing else uses it.
    unsafe {
        pmpi!(PMPI_Initialized(&mut has_started));
        if has_joined() {
            return Ok(());
        } else if has_started != 0 || (*framework).framework_refcnt != 0 {
            return Err("MPI was started before mpi4py was imported");
        }
        let register = (*framework).framework_register.replace(enlist);
        JOINED.get_or_init(|| Joined {
            component,
            register,
            built_in: (*framework).framework_static_components.expose_provenance(),
        });
    }
    Ok(())
}

pub(super) fn has_joined() -> bool {
    JOINED.get().is_some()
}

/// Whether a copy that has joined must leave the job to an install of osc-ucx, which serves its other programs too.
/// Only for the component's register, by when the host has loaded all files.
pub(super) fn gives_way() -> bool {
    let gives_way = has_joined() && is_installed_too();
    if let Some(original) = ORIGINAL_SELECTION.lock().take().filter(|_| gives_way) {
        // SAFETY: the host has parsed the selection for now. It would miss `ucxrs` when it does so again.
        unsafe { replace_selection(&original) };
    }
    if has_joined() && !gives_way {
        publish_symbols();
    }
    gives_way
}

/// Runs when the host knows the `osc` parameter, just before it lists the components. Each session lists them again.
extern "C" fn enlist(flags: c_int) -> c_int {
    guard(|| {
        let joined = JOINED.get().expect("this was set with the function");
        // An install under a prefix has the same name, and its hook is loaded by now.
        if !is_installed_too() {
            let extended = selection::extended().and_then(|text| CString::new(text).ok());
            // SAFETY: the host reads neither the list nor the selection yet.
            unsafe {
                mca::ompi_osc_base_framework.framework_static_components = joined.list().leak().as_mut_ptr();
                *ORIGINAL_SELECTION.lock() = extended.and_then(|text| replace_selection(&text));
            }
        }
        joined.register.map_or(OMPI_SUCCESS, |register| register(flags))
    })
}

/// Sets the `osc` parameter, and returns what it was.
///
/// # Safety
/// The host is not reading it.
unsafe fn replace_selection(text: &CStr) -> Option<CString> {
    // SAFETY: the field is null or a C string from `malloc`.
    unsafe {
        let old = ptr::replace(&raw mut mca::ompi_osc_base_framework.framework_selection, libc::strdup(text.as_ptr()));
        let copy = (!old.is_null()).then(|| CStr::from_ptr(old).to_owned());
        libc::free(old.cast());
        copy
    }
}

impl Joined {
    /// The built-in components, this one, and a null.
    fn list(&self) -> Vec<*mut c_void> {
        let own = self.component.0.get().cast::<c_void>();
        // Version 6 lists the addresses of pointers to the components.
        let own = if version() == Ok(Version::V6) { Box::into_raw(Box::new(own)).cast() } else { own };
        let built_in = ptr::with_exposed_provenance::<*mut c_void>(self.built_in);
        // SAFETY: the host's list ends in a null.
        let entries = (0..).map(|index| unsafe { *built_in.add(index) }).take_while(|entry| !entry.is_null());
        entries.chain([own, ptr::null_mut()]).collect()
    }
}

fn is_installed_too() -> bool {
    // SAFETY: the program's own handle searches what is global, which this library is not until it serves.
    let found = unsafe { libc::dlsym(libc::dlopen(ptr::null(), libc::RTLD_LAZY), c"mca_osc_ucxrs_component".as_ptr()) };
    !found.is_null() && file_of(found) != own_file()
}

/// Programs find the tables of the `MPIX_` calls among the global symbols, as the host leaves those of a file.
fn publish_symbols() {
    if let Some(file) = own_file().and_then(|file| CString::new(file.into_os_string().into_vec()).ok()) {
        // SAFETY: the library is loaded already, so no code runs.
        unsafe { libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_GLOBAL) };
    }
}
