//! Entry points for a window's memory: query, attach, detach and free.

use super::enter;
use crate::module::Module;
use ffi_headers::mpi::{MPI_PROC_NULL, MPI_SUCCESS, MPI_Win};
use ompi_host::Win;
use osc_proto::error;
use std::ffi::{c_int, c_void};

pub unsafe extern "C" fn shared_query(
    win: MPI_Win,
    rank: c_int,
    size: *mut usize,
    unit: *mut c_int,
    base: *mut c_void,
) -> c_int {
    let query = |module: &Module| {
        let parts =
            module.shared_parts.as_ref().ok_or_else(|| error!(Flavor, "it is not from MPI_Win_allocate_shared"))?;
        let part = match rank {
            MPI_PROC_NULL => parts.iter().find(|part| part.size != 0).or(parts.first()),
            _ => parts.get(rank as usize),
        };
        let part = part.ok_or_else(|| error!(Rank, "the window has ranks 0 to {}", parts.len() - 1))?;
        if size.is_null() || unit.is_null() || base.is_null() {
            return Err(error!(Argument, "an output argument is null"));
        }
        // SAFETY: these are the call's outputs.
        unsafe {
            size.write(part.size as usize);
            unit.write(part.unit as c_int);
            base.cast::<usize>().write(part.address as usize);
        }
        Ok(())
    };
    // SAFETY: see the module's condition.
    unsafe { enter(win, "MPI_Win_shared_query", Some(rank), query) }
}

pub unsafe extern "C" fn attach(win: MPI_Win, base: *mut c_void, size: usize) -> c_int {
    // SAFETY: see the module's condition.
    unsafe { enter(win, "MPI_Win_attach", None, |module| module.window.attach(base as u64, size as u64)) }
}

pub unsafe extern "C" fn detach(win: MPI_Win, base: *const c_void) -> c_int {
    // SAFETY: see the module's condition.
    unsafe { enter(win, "MPI_Win_detach", None, |module| module.window.detach(base as u64)) }
}

pub unsafe extern "C" fn free(win: MPI_Win) -> c_int {
    ompi_host::guard(|| {
        // Each rank frees its leaked windows in its own order, so none may wait. They go with the session.
        if ompi_host::is_finalized() {
            return MPI_SUCCESS;
        }
        // SAFETY: see the module's condition. Nothing refers to the module when it is released.
        unsafe {
            Win::from_raw(win).free_with(|| {
                let class = enter(win, "MPI_Win_free", None, Module::close);
                if class == MPI_SUCCESS {
                    Module::release(Module::of(win).id);
                }
                class
            })
        }
    })
}
