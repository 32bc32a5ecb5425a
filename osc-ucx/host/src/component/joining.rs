//! Makes the component one of those that are built into Open MPI, in a process that has loaded both but not started MPI.
//!
//! This needs no file on a search path, no variable and no dlopen in the host, so it serves every Open MPI alike, and the
//! process's children inherit nothing. The Python package loads the component this way.

use std::ffi::{CString, c_int, c_void};
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;

use ffi_headers::mca::{self, OMPI_SUCCESS, mca_base_component_t};

use super::selection::{self, Name};
use super::{OWN_NAME, Osc};
use crate::library::{own_file, pmpi};
use crate::{Version, guard, version};

type Register = extern "C" fn(flags: c_int) -> c_int;

struct Joined {
    /// The component as `ucx`, and as `ucxrs`.
    components: &'static [Osc; 2],
    /// What the framework had before: its own step of registration, and its list of components.
    register: Option<Register>,
    built_in: usize,
}

static JOINED: OnceLock<Joined> = OnceLock::new();

/// Has `MPI_Init` find the component, or says why it cannot.
///
/// # Safety
/// No other thread is starting MPI.
pub unsafe fn join(components: &'static [Osc; 2]) -> Result<(), &'static str> {
    version()?;
    let framework = &raw mut mca::ompi_osc_base_framework;
    let mut has_started = 0;
    // SAFETY: the query is allowed at any time. Until the framework is registered, nothing else uses it.
    unsafe {
        pmpi!(PMPI_Initialized(&mut has_started));
        if JOINED.get().is_some() {
            return Ok(());
        } else if has_started != 0 || (*framework).framework_refcnt != 0 {
            return Err("MPI was started before mpi4py was imported");
        }
        let register = (*framework).framework_register.replace(enlist);
        JOINED.get_or_init(|| Joined {
            components,
            register,
            built_in: (*framework).framework_static_components.expose_provenance(),
        });
    }
    Ok(())
}

/// Runs when the host knows the `osc` parameter, just before it lists the components. Each session lists them again.
extern "C" fn enlist(flags: c_int) -> c_int {
    guard(|| {
        let joined = JOINED.get().expect("this was set with the function");
        if let Some(name) = selection::name_to_join_by().filter(|_| !is_installed_too()) {
            // SAFETY: the list is the host's own, and the host is not reading it yet.
            unsafe { mca::ompi_osc_base_framework.framework_static_components = joined.list(name).leak().as_mut_ptr() };
            publish_symbols();
        }
        joined.register.map_or(OMPI_SUCCESS, |register| register(flags))
    })
}

impl Joined {
    /// The built-in components, with this one in place of any of its name, and a null at the end.
    unsafe fn list(&self, name: Name) -> Vec<*mut c_void> {
        // Version 6 lists the addresses of pointers to the components.
        let is_indirect = version() == Ok(Version::V6);
        let (own, name) =
            if name == Name::Stock { (&self.components[0], c"ucx") } else { (&self.components[1], OWN_NAME) };
        let own = own.0.get().cast::<c_void>();
        let built_in = std::ptr::with_exposed_provenance::<*mut c_void>(self.built_in);
        // SAFETY: the host's list ends in a null, and each entry leads to a component.
        let mut list: Vec<_> = unsafe {
            let entries = (0..).map(|index| *built_in.add(index)).take_while(|entry| !entry.is_null());
            let component = |entry: *mut c_void| {
                if is_indirect { *entry.cast::<*mut mca_base_component_t>() } else { entry.cast() }
            };
            entries
                .filter(|&entry| !(*component(entry)).mca_component_name.starts_with(name.to_bytes_with_nul()))
                .collect()
        };
        list.extend([if is_indirect { Box::into_raw(Box::new(own)).cast() } else { own }, std::ptr::null_mut()]);
        list
    }
}

/// Whether an install of osc-ucx has been loaded too. That one then serves, as it does the job's other programs.
fn is_installed_too() -> bool {
    // SAFETY: the program's own handle searches what is global, which this library is not until it has joined.
    let found =
        unsafe { libc::dlsym(libc::dlopen(std::ptr::null(), libc::RTLD_LAZY), c"mca_osc_ucxrs_component".as_ptr()) };
    !found.is_null() && crate::library::file_of(found) != own_file()
}

/// Programs find the tables of the `MPIX_` calls among the global symbols, as the host leaves those of a file.
fn publish_symbols() {
    if let Some(file) = own_file().and_then(|file| CString::new(file.into_os_string().into_vec()).ok()) {
        // SAFETY: the library is loaded already, so no code runs.
        unsafe { libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_GLOBAL) };
    }
}
