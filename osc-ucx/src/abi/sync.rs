//! Entry points for synchronisation. Assertions that are not tested here are promises that save nothing.

use super::enter;
use crate::module::Module;
use ffi_headers::mpi::{self, MPI_Group, MPI_SUCCESS, MPI_Win};
use osc_proto::sync::LockKind;
use osc_proto::{Result, error};
use std::ffi::c_int;
use std::sync::Arc;

entry_point! {
    fence(assertions: c_int,) win, "MPI_Win_fence", None, module, false,
    module.window.fence(assertions & mpi::MPI_MODE_NOSUCCEED != 0)
}

entry_point! {
    start(group: MPI_Group, assertions: c_int,) win, "MPI_Win_start", None, module, false,
    module.window.start(&ranks(module, group)?, is_unchecked(assertions))
}

entry_point! {
    complete() win, "MPI_Win_complete", None, module, false,
    module.window.complete()
}

entry_point! {
    post(group: MPI_Group, assertions: c_int,) win, "MPI_Win_post", None, module, false,
    module.window.post(&ranks(module, group)?, is_unchecked(assertions))
}

entry_point! {
    wait() win, "MPI_Win_wait", None, module, false,
    module.window.wait_for_origins()
}

entry_point! {
    lock(kind: c_int, target: c_int, assertions: c_int,) win, "MPI_Win_lock", Some(target), module,
    assertions == 0 && lock_kind(kind).is_some_and(|kind| module.window.try_lock(target as u32, kind)),
    {
        let kind = lock_kind(kind).ok_or_else(|| error!(LockType, "{kind} is no lock type"))?;
        module.window.lock(target as u32, kind, is_unchecked(assertions))
    }
}

entry_point! {
    unlock(target: c_int,) win, "MPI_Win_unlock", Some(target), module,
    module.window.try_unlock(target as u32),
    module.window.unlock(target as u32)
}

entry_point! {
    lock_all(assertions: c_int,) win, "MPI_Win_lock_all", None, module, false,
    module.window.lock_all(is_unchecked(assertions))
}

entry_point! {
    unlock_all() win, "MPI_Win_unlock_all", None, module, false,
    module.window.unlock_all()
}

entry_point! {
    sync() win, "MPI_Win_sync", None, module, false,
    {
        module.window.sync();
        Ok(())
    }
}

entry_point! {
    flush(target: c_int,) win, "MPI_Win_flush", Some(target), module,
    module.window.try_flush(target as u32, true),
    module.window.flush(target as u32).or_else(|error| unless_null(target, error))
}

entry_point! {
    flush_all() win, "MPI_Win_flush_all", None, module,
    module.window.try_flush_all(true),
    module.window.flush_all()
}

entry_point! {
    flush_local(target: c_int,) win, "MPI_Win_flush_local", Some(target), module,
    module.window.try_flush(target as u32, false),
    module.window.flush_local(target as u32).or_else(|error| unless_null(target, error))
}

entry_point! {
    flush_local_all() win, "MPI_Win_flush_local_all", None, module,
    module.window.try_flush_all(false),
    module.window.flush_local_all()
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
fn lock_kind(kind: c_int) -> Option<LockKind> {
    match kind {
        mpi::MPI_LOCK_SHARED => Some(LockKind::Shared),
        mpi::MPI_LOCK_EXCLUSIVE => Some(LockKind::Exclusive),
        _ => None,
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
