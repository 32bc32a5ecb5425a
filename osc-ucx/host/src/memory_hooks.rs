//! Open MPI's notice of unmapped memory, which UCX's registration cache needs where the host owns the hooks.

use std::ffi::c_void;
use std::mem;

use ffi_headers::mca;
use parking_lot::Mutex;

/// Runs inside any thread's `munmap` or `free`: it must only forward the range.
pub type Callback = fn(address: *mut c_void, length: usize);

static INSTALLED: Mutex<bool> = Mutex::new(false);

/// Has `callback` told of every range that is released. Returns false if the host cannot see them all.
///
/// Call it before `ucp_init`; on success, tell UCX that unmap events come from outside.
pub fn install(callback: Callback) -> bool {
    const NEEDED: i32 = mca::OPAL_MEMORY_FREE_SUPPORT | mca::OPAL_MEMORY_MUNMAP_SUPPORT;
    let mut installed = INSTALLED.lock();
    // SAFETY: the framework counts its opens, and `forward` takes its data for a `Callback`.
    unsafe {
        if !*installed && mca::mca_base_framework_open(&raw mut mca::opal_memory_base_framework, 0) == 0 {
            *installed = mca::opal_mem_hooks_support_level() & NEEDED == NEEDED
                && mca::opal_mem_hooks_register_release(forward, callback as *mut c_void) == 0;
            if !*installed {
                mca::mca_base_framework_close(&raw mut mca::opal_memory_base_framework);
            }
        }
    }
    *installed
}

/// Undoes [`install`], if that succeeded. Call it after `ucp_cleanup`.
pub fn remove() {
    if mem::take(&mut *INSTALLED.lock()) {
        // SAFETY: `install` registered the callback and opened the framework.
        unsafe {
            mca::opal_mem_hooks_unregister_release(forward);
            mca::mca_base_framework_close(&raw mut mca::opal_memory_base_framework);
        }
    }
}

extern "C" fn forward(address: *mut c_void, length: usize, callback: *mut c_void, _from_alloc: bool) {
    // SAFETY: `install` passed a `Callback` as the data.
    let callback = unsafe { mem::transmute::<*mut c_void, Callback>(callback) };
    crate::guard(|| callback(address, length));
}
