//! The component: what Open MPI loads, and asks for each new window.

use super::module::{Module, program_memory};
use super::{memory_pool, slots};
use crate::runtime::errors::error_class;
use crate::runtime::{self, progress, summary};
use crate::window::{Created, call_name, create};
use ompi_host::component::{Component, Creation};
use std::ffi::{c_int, c_void};

struct OscUcx;

// SAFETY: `select` installs the module, and each `Win` that is kept goes with that module.
unsafe impl Component for OscUcx {
    fn register() {
        summary::register_variables();
    }

    fn init() {
        progress::register();
        memory_pool::install();
    }

    fn select(creation: &Creation) -> Result<*mut c_void, c_int> {
        let call = call_name(creation.flavor);
        // SAFETY: these are the arguments of `MPI_Win_create`.
        let created = create(creation, |session| unsafe { program_memory(session, creation.base, creation.size) });
        let Created { window, reservation, base } = created.map_err(|error| {
            ompi_host::report(format_args!("{call} of {} bytes: {error}", creation.size as isize));
            error_class(&error)
        })?;
        // SAFETY: the module goes to the registry below.
        let module = unsafe { Module::install(slots::table(), window) };
        module.announce::<Module>(call);
        reservation.complete(module);
        Ok(base as *mut c_void)
    }

    fn finalize() {
        progress::unregister();
        ompi_host::memory_pool::remove();
        runtime::end_session();
    }
}

ompi_host::export_component!(OscUcx);
