//! Entry points for synchronisation. Assertions that are not tested here are promises that save nothing.

use crate::abi::module::Module;
use ffi_headers::mpi::{self, MPI_Group, MPI_SUCCESS, MPI_Win};
use ompi_host::Ranks;
use osc_proto::sync::LockKind;
use osc_proto::{Result, error};
use std::ffi::c_int;

pub unsafe extern "C" fn fence(assertions: c_int, win: MPI_Win) -> c_int {
    // SAFETY: the arguments are the call's.
    let module = unsafe { Module::of(win) };
    module.enter("MPI_Win_fence", None, move |module| {
        module.window.barrier().fence(assertions & mpi::MPI_MODE_NOSUCCEED != 0)
    })
}

pub unsafe extern "C" fn start(group: MPI_Group, assertions: c_int, win: MPI_Win) -> c_int {
    // SAFETY: the arguments are the call's.
    let module = unsafe { Module::of(win) };
    module.enter("MPI_Win_start", None, move |module| {
        // SAFETY: so is the group.
        module.window.active().start(&unsafe { ranks(module, group) }?, is_unchecked(assertions))
    })
}

pub unsafe extern "C" fn complete(win: MPI_Win) -> c_int {
    // SAFETY: the arguments are the call's.
    let module = unsafe { Module::of(win) };
    module.enter("MPI_Win_complete", None, |module| module.window.active().complete())
}

pub unsafe extern "C" fn post(group: MPI_Group, assertions: c_int, win: MPI_Win) -> c_int {
    // SAFETY: the arguments are the call's.
    let module = unsafe { Module::of(win) };
    module.enter("MPI_Win_post", None, move |module| {
        // SAFETY: so is the group.
        module.window.active().post(&unsafe { ranks(module, group) }?, is_unchecked(assertions))
    })
}

pub unsafe extern "C" fn wait(win: MPI_Win) -> c_int {
    // SAFETY: the arguments are the call's.
    let module = unsafe { Module::of(win) };
    module.enter("MPI_Win_wait", None, |module| module.window.active().wait())
}

pub unsafe extern "C" fn test(win: MPI_Win, flag: *mut c_int) -> c_int {
    // SAFETY: the arguments are the call's.
    let (module, flag) = unsafe { (Module::of(win), flag.as_mut()) };
    module.enter("MPI_Win_test", None, |module| {
        let flag = flag.ok_or_else(|| error!(Argument, "the flag is null"))?;
        module.window.active().test().map(|is_over| *flag = is_over.into())
    })
}

pub unsafe extern "C" fn lock(kind: c_int, target: c_int, assertions: c_int, win: MPI_Win) -> c_int {
    // SAFETY: the arguments are the call's.
    let module = unsafe { Module::of(win) };
    if assertions == 0 && lock_kind(kind).is_some_and(|kind| module.window.fast().lock(target as u32, kind)) {
        return MPI_SUCCESS;
    }
    module.enter("MPI_Win_lock", Some(target), move |module| {
        let kind = lock_kind(kind).ok_or_else(|| error!(LockType, "{kind} is no lock type"))?;
        module.window.passive().lock(target as u32, kind, is_unchecked(assertions))
    })
}

pub unsafe extern "C" fn unlock(target: c_int, win: MPI_Win) -> c_int {
    // SAFETY: the arguments are the call's.
    let module = unsafe { Module::of(win) };
    if module.window.fast().unlock(target as u32) {
        return MPI_SUCCESS;
    }
    module.enter("MPI_Win_unlock", Some(target), move |module| module.window.passive().unlock(target as u32))
}

pub unsafe extern "C" fn lock_all(assertions: c_int, win: MPI_Win) -> c_int {
    // SAFETY: the arguments are the call's.
    let module = unsafe { Module::of(win) };
    if assertions == 0 && module.window.fast().lock_all() {
        return MPI_SUCCESS;
    }
    module.enter("MPI_Win_lock_all", None, move |module| module.window.passive().lock_all(is_unchecked(assertions)))
}

pub unsafe extern "C" fn unlock_all(win: MPI_Win) -> c_int {
    // SAFETY: the arguments are the call's.
    let module = unsafe { Module::of(win) };
    if module.window.fast().unlock_all() {
        return MPI_SUCCESS;
    }
    module.enter("MPI_Win_unlock_all", None, |module| module.window.passive().unlock_all())
}

pub unsafe extern "C" fn sync(win: MPI_Win) -> c_int {
    // SAFETY: the arguments are the call's.
    let module = unsafe { Module::of(win) };
    module.enter("MPI_Win_sync", None, |module| {
        module.window.flushes().sync();
        Ok(())
    })
}

pub unsafe extern "C" fn flush(target: c_int, win: MPI_Win) -> c_int {
    // SAFETY: the arguments are the call's.
    let module = unsafe { Module::of(win) };
    if module.window.fast().flush(target as u32, true) {
        return MPI_SUCCESS;
    }
    module.enter("MPI_Win_flush", Some(target), move |module| {
        module.window.flushes().one(target as u32, true).or_else(|error| unless_null(target, error))
    })
}

pub unsafe extern "C" fn flush_all(win: MPI_Win) -> c_int {
    // SAFETY: the arguments are the call's.
    let module = unsafe { Module::of(win) };
    if module.window.fast().flush_all(true) {
        return MPI_SUCCESS;
    }
    module.enter("MPI_Win_flush_all", None, |module| module.window.flushes().all(true))
}

pub unsafe extern "C" fn flush_local(target: c_int, win: MPI_Win) -> c_int {
    // SAFETY: the arguments are the call's.
    let module = unsafe { Module::of(win) };
    if module.window.fast().flush(target as u32, false) {
        return MPI_SUCCESS;
    }
    module.enter("MPI_Win_flush_local", Some(target), move |module| {
        module.window.flushes().one(target as u32, false).or_else(|error| unless_null(target, error))
    })
}

pub unsafe extern "C" fn flush_local_all(win: MPI_Win) -> c_int {
    // SAFETY: the arguments are the call's.
    let module = unsafe { Module::of(win) };
    if module.window.fast().flush_all(false) {
        return MPI_SUCCESS;
    }
    module.enter("MPI_Win_flush_local_all", None, |module| module.window.flushes().all(false))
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

pub unsafe fn ranks(module: &Module, group: MPI_Group) -> Result<Ranks> {
    // SAFETY: the group is the call's argument.
    unsafe { module.groups.translate(group) }.map_err(|cause| error!(Group, "{cause}"))
}
