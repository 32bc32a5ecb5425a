//! MPI one-sided communication for Open MPI over UCX.
//!
//! This crate joins the protocols of `osc-proto` to Open MPI (`ompi-host`), to UCX (`common-ucx`) and to shared memory.
#![allow(unsafe_code)]

mod abi;
mod fabric;
mod habits;
mod hints;
mod module;
mod platform;
mod progress;
mod registry;
mod session;
mod setup;
mod shm;
mod summary;

use ompi_host::component::{Component, Creation};
use std::ffi::{c_int, c_void};

struct OscUcx;

// SAFETY: `setup::create` installs the module, and each `Win` that it keeps goes with that module.
unsafe impl Component for OscUcx {
    fn register() {
        summary::register_variables();
    }

    fn init() {
        progress::register();
    }

    fn select(creation: &Creation) -> Result<*mut c_void, c_int> {
        setup::create(creation).map_err(|error| {
            let call = setup::call_name(creation.flavor);
            ompi_host::report(format_args!("{call} of {} bytes: {error}", creation.size as isize));
            abi::error_class(&error)
        })
    }

    fn finalize() {
        progress::unregister();
        session::Session::end();
    }
}

ompi_host::export_component!(OscUcx);
