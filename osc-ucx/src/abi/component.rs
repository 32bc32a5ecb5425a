//! The component: what Open MPI loads, and asks for each new window.

use super::module::{Module, program_memory};
use super::{memory_pool, slots};
use crate::os::valgrind;
use crate::runtime::errors::error_class;
use crate::runtime::events::{Call, Listener, observe};
use crate::runtime::{self, polling, progress, report, summary};
use crate::window::{Created, call_name, create, forget_spare_info, steps_aside};
use ompi_host::component::{Component, Creation, Flavor};
use std::ffi::{c_int, c_void};
use std::sync::Arc;

struct OscUcx;

// SAFETY: `select` installs the module, and each `Win` that is kept goes with that module.
unsafe impl Component for OscUcx {
    fn register() {
        summary::register_variables();
    }

    fn init() {
        // The report's progress callback times the component's, so it must come first.
        report::start();
        progress::register();
        memory_pool::install();
    }

    fn steps_aside(creation: &Creation, next_bidder: impl FnOnce() -> Option<String>) -> bool {
        steps_aside(creation, next_bidder)
    }

    fn select(creation: &Creation) -> Result<*mut c_void, c_int> {
        let Some(listener) = report::listener(creation.win) else { return make_window(creation, None) };
        let make = || make_window(creation, Some(listener.clone()));
        let has_program_memory = matches!(creation.flavor, Flavor::Create | Flavor::Dynamic);
        let created = Call::Create { ranks: creation.comm.size() as u32, has_program_memory };
        let base = observe(&*listener, call_name(creation.flavor), make, |base| base.map_or(Call::Failed, |_| created));
        base.inspect(|_| report::keep_snapshots())
    }

    fn finalize() {
        progress::unregister();
        ompi_host::memory_pool::remove();
        runtime::end_session();
        forget_spare_info();
        report::finish();
    }
}

/// Returns the first byte of this rank's memory, or an error class.
fn make_window(creation: &Creation, listener: Option<Arc<dyn Listener>>) -> Result<*mut c_void, c_int> {
    let call = call_name(creation.flavor);
    // SAFETY: these are the arguments of `MPI_Win_create`.
    let created = create(creation, |session| unsafe { program_memory(session, creation.base, creation.size) });
    let Created { window, reservation, base } = created.map_err(|error| {
        ompi_host::report(format_args!("{call} of {} bytes: {error}", creation.size as isize));
        error_class(&error)
    })?;
    if creation.flavor != Flavor::Dynamic {
        valgrind::expect_foreign_writes(base, creation.size);
    }
    // SAFETY: the module goes to the registry below.
    let module = unsafe { Module::install(slots::table, window, listener) };
    // SAFETY: the window is being made.
    unsafe { module.announce::<Module>(call) };
    reservation.complete(module);
    // A look that has begun would miss the calls on this window.
    polling::end_look();
    Ok(base as *mut c_void)
}

ompi_host::export_component!(OscUcx);
