//! Entry points for synchronisation. Assertions that are not tested here are promises that save nothing.

use super::enter;
use crate::module::Module;
use ffi_headers::mpi::{self, MPI_Group, MPI_Win};
use osc_proto::sync::LockKind;
use osc_proto::{Result, error};
use std::ffi::c_int;
use std::sync::Arc;

/// `name(arguments) = "MPI call", target, |module| body;`
macro_rules! entry_points {
    ($($name:ident($($argument:ident: $kind:ty),*) = $call:literal, $target:expr, $body:expr;)+) => {$(
        pub unsafe extern "C" fn $name($($argument: $kind,)* win: MPI_Win) -> c_int {
            let body = $body;
            // SAFETY: see the module's condition.
            unsafe { enter(win, $call, $target, body) }
        }
    )+};
}

entry_points! {
    fence(assertions: c_int) = "MPI_Win_fence", None,
        |module: &Module| module.window.fence(assertions & mpi::MPI_MODE_NOSUCCEED != 0);
    start(group: MPI_Group, assertions: c_int) = "MPI_Win_start", None,
        |module: &Module| module.window.start(&ranks(module, group)?, is_unchecked(assertions));
    complete() = "MPI_Win_complete", None, |module: &Module| module.window.complete();
    post(group: MPI_Group, assertions: c_int) = "MPI_Win_post", None,
        |module: &Module| module.window.post(&ranks(module, group)?, is_unchecked(assertions));
    wait() = "MPI_Win_wait", None, |module: &Module| module.window.wait_for_origins();
    lock(kind: c_int, target: c_int, assertions: c_int) = "MPI_Win_lock", Some(target),
        |module: &Module| module.window.lock(target as u32, lock_kind(kind)?, is_unchecked(assertions));
    unlock(target: c_int) = "MPI_Win_unlock", Some(target), |module: &Module| module.window.unlock(target as u32);
    lock_all(assertions: c_int) = "MPI_Win_lock_all", None, |module: &Module| module.window.lock_all(is_unchecked(assertions));
    unlock_all() = "MPI_Win_unlock_all", None, |module: &Module| module.window.unlock_all();
    sync() = "MPI_Win_sync", None, |module: &Module| {
        module.window.sync();
        Ok(())
    };
    flush(target: c_int) = "MPI_Win_flush", Some(target),
        |module: &Module| module.window.flush(target as u32).or_else(|error| unless_null(target, error));
    flush_local(target: c_int) = "MPI_Win_flush_local", Some(target),
        |module: &Module| module.window.flush_local(target as u32).or_else(|error| unless_null(target, error));
    flush_all() = "MPI_Win_flush_all", None, |module: &Module| module.window.flush_all();
    flush_local_all() = "MPI_Win_flush_local_all", None, |module: &Module| module.window.flush_local_all();
}

pub unsafe extern "C" fn test(win: MPI_Win, flag: *mut c_int) -> c_int {
    // SAFETY: see the module's condition; `flag` is the call's output.
    unsafe {
        enter(win, "MPI_Win_test", None, |module| {
            *flag.as_mut().ok_or_else(|| error!(Argument, "the flag is null"))? = module.window.test_origins()?.into();
            Ok(())
        })
    }
}

#[inline(always)]
fn is_unchecked(assertions: c_int) -> bool {
    assertions & mpi::MPI_MODE_NOCHECK != 0
}

#[inline(always)]
fn lock_kind(kind: c_int) -> Result<LockKind> {
    match kind {
        mpi::MPI_LOCK_SHARED => Ok(LockKind::Shared),
        mpi::MPI_LOCK_EXCLUSIVE => Ok(LockKind::Exclusive),
        _ => Err(error!(LockType, "{kind} is no lock type")),
    }
}

/// Operations on `MPI_PROC_NULL` do nothing, so flushing them cannot fail.
#[cold]
fn unless_null(target: c_int, error: osc_proto::Error) -> Result<()> {
    if target == mpi::MPI_PROC_NULL { Ok(()) } else { Err(error) }
}

fn ranks(module: &Module, group: MPI_Group) -> Result<Arc<[u32]>> {
    // SAFETY: the group is the call's argument.
    unsafe { module.groups.translate(group) }.map_err(|cause| error!(Group, "{cause}"))
}
