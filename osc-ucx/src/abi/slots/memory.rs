//! Entry points for a window's memory: query, attach, detach and free.

use crate::abi::module::{Module, program_memory};
use crate::os::valgrind;
use crate::runtime::release_window;
use ffi_headers::mpi::{MPI_SUCCESS, MPI_Win};
use ompi_host::Win;
use osc_proto::error;
use std::ffi::{c_int, c_void};

pub unsafe extern "C" fn shared_query<Unit: TryFrom<u64>>(
    win: MPI_Win,
    rank: c_int,
    size: *mut usize,
    unit: *mut Unit,
    base: *mut c_void,
) -> c_int {
    // SAFETY: the arguments are the call's.
    unsafe {
        Module::of(win).enter("MPI_Win_shared_query", Some(rank), |module| {
            let part = module.parts.query(rank)?;
            if size.is_null() || unit.is_null() || base.is_null() {
                return Err(error!(Argument, "an output argument is null"));
            }
            if part.is_another_ranks {
                module.window.active().prepare_direct_access();
            }
            let fitted = Unit::try_from(part.unit);
            unit.write(fitted.map_err(|_| error!(Displacement, "the unit {} is too large for the call", part.unit))?);
            size.write(part.size as usize);
            base.cast::<usize>().write(part.address as usize);
            Ok(())
        })
    }
}

pub unsafe extern "C" fn attach(win: MPI_Win, base: *mut c_void, size: usize) -> c_int {
    // SAFETY: the arguments are the call's.
    unsafe {
        let attach = |module: &Module| {
            module.window.attach(program_memory(&module.session, base, size)?)?;
            valgrind::expect_foreign_writes(base as u64, size);
            Ok(())
        };
        Module::of(win).enter("MPI_Win_attach", None, attach)
    }
}

pub unsafe extern "C" fn detach(win: MPI_Win, base: *const c_void) -> c_int {
    // SAFETY: the arguments are the call's.
    unsafe { Module::of(win) }.enter("MPI_Win_detach", None, |module| module.window.detach(base as u64))
}

pub unsafe extern "C" fn free(win: MPI_Win) -> c_int {
    ompi_host::guard(|| {
        // Each rank frees its leaked windows in its own order, so none may wait. They go with the session.
        if ompi_host::is_finalized() {
            return MPI_SUCCESS;
        }
        // SAFETY: the argument is the call's. Nothing refers to the module when it is released. The imports are closed
        // once every operation is complete, and MPI allows no other call on a window during or after its free.
        unsafe {
            Win::from_raw(win).free_with(|| {
                let class =
                    Module::of(win).enter("MPI_Win_free", None, |module| module.close(|| module.imports.close()));
                if class == MPI_SUCCESS {
                    Module::of(win).retire_info();
                    release_window(Module::of(win).id);
                }
                class
            })
        }
    })
}
