//! The functions that Open MPI calls for a window.
//!
//! The host passes each a window of this component, and arguments as the MPI call of the same name received them.
//! That is the safety condition of every function here.

/// Defines an entry point from its arguments, its MPI name, its target, and two bodies that see the module.
///
/// The first is a shortcut that cannot panic, and says whether it did the work. The second is a function of its own,
/// so that the shortcut does not pay for its stack frame.
macro_rules! entry_point {
    ($name:ident($($argument:ident: $kind:ty,)*) $win:ident $(($last:ident: $last_kind:ty))?,
        $call:literal, $target:expr, $module:ident, $shortcut:expr, $body:expr) => {
        pub unsafe extern "C" fn $name($($argument: $kind,)* $win: MPI_Win $(, $last: $last_kind)?) -> c_int {
            #[inline(never)]
            unsafe extern "C" fn in_full($($argument: $kind,)* $win: MPI_Win $(, $last: $last_kind)?) -> c_int {
                // SAFETY: see the module's condition.
                unsafe { enter($win, $call, $target, |$module| $body) }
            }
            // SAFETY: see the module's condition.
            unsafe {
                #[allow(unused_variables, reason = "some calls have no shortcut")]
                let $module = Module::of($win);
                if $shortcut { MPI_SUCCESS } else { in_full($($argument,)* $win $(, $last)?) }
            }
        }
    };
}

mod data;
mod decode;
mod memory;
mod plain;
mod sync;

use crate::module::Module;
use ffi_headers::mca::ompi_osc_base_module_t;
use ffi_headers::mpi::{self, MPI_Win};
use osc_proto::{Error, ErrorClass, Result};
use std::ffi::c_int;

pub const TABLE: ompi_osc_base_module_t = ompi_osc_base_module_t {
    osc_win_shared_query: memory::shared_query,
    osc_win_attach: memory::attach,
    osc_win_detach: memory::detach,
    osc_free: memory::free,
    osc_put: data::put,
    osc_get: data::get,
    osc_accumulate: data::accumulate,
    osc_compare_and_swap: data::compare_and_swap,
    osc_fetch_and_op: data::fetch_and_op,
    osc_get_accumulate: data::get_accumulate,
    osc_rput: data::rput,
    osc_rget: data::rget,
    osc_raccumulate: data::raccumulate,
    osc_rget_accumulate: data::rget_accumulate,
    osc_fence: sync::fence,
    osc_start: sync::start,
    osc_complete: sync::complete,
    osc_post: sync::post,
    osc_wait: sync::wait,
    osc_test: sync::test,
    osc_lock: sync::lock,
    osc_unlock: sync::unlock,
    osc_lock_all: sync::lock_all,
    osc_unlock_all: sync::unlock_all,
    osc_sync: sync::sync,
    osc_flush: sync::flush,
    osc_flush_all: sync::flush_all,
    osc_flush_local: sync::flush_local,
    osc_flush_local_all: sync::flush_local_all,
};

/// The body of every entry point: no panic leaves it, and an error becomes its line and its class.
#[inline(always)]
unsafe fn enter(
    win: MPI_Win,
    call: &'static str,
    target: Option<c_int>,
    body: impl FnOnce(&Module) -> Result<()>,
) -> c_int {
    // SAFETY: the host passes a live window of this component.
    let module = unsafe { Module::of(win) };
    ompi_host::guard(|| body(module).map_or_else(|error| module.fail(call, target, error), |()| mpi::MPI_SUCCESS))
}

pub fn error_class(error: &Error) -> c_int {
    match error.class() {
        ErrorClass::Argument => mpi::MPI_ERR_ARG,
        ErrorClass::Attach => mpi::MPI_ERR_RMA_ATTACH,
        ErrorClass::Buffer => mpi::MPI_ERR_BUFFER,
        ErrorClass::Count => mpi::MPI_ERR_COUNT,
        ErrorClass::Displacement => mpi::MPI_ERR_DISP,
        ErrorClass::Flavor => mpi::MPI_ERR_RMA_FLAVOR,
        ErrorClass::Group => mpi::MPI_ERR_GROUP,
        ErrorClass::LockType => mpi::MPI_ERR_LOCKTYPE,
        ErrorClass::NoMemory => mpi::MPI_ERR_NO_MEM,
        ErrorClass::Op => mpi::MPI_ERR_OP,
        ErrorClass::Other | ErrorClass::Fatal | ErrorClass::Refused => mpi::MPI_ERR_OTHER,
        ErrorClass::Range => mpi::MPI_ERR_RMA_RANGE,
        ErrorClass::Rank => mpi::MPI_ERR_RANK,
        ErrorClass::Shared => mpi::MPI_ERR_RMA_SHARED,
        ErrorClass::Size => mpi::MPI_ERR_SIZE,
        ErrorClass::Sync => mpi::MPI_ERR_RMA_SYNC,
        ErrorClass::Type => mpi::MPI_ERR_TYPE,
    }
}
