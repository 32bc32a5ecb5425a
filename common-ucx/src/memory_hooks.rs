//! For programs that watch `munmap` themselves, and so must tell UCX's registration caches.

use ffi_headers::ucx::*;

/// Tells UCX, for the whole process, to rely on us for unmap events. Call it before the first [`Pool`](crate::Pool).
///
/// From then on every unmap must be reported to [`unmapped`], or RDMA may move the wrong pages.
pub fn take_over_unmap_events() {
    // SAFETY: it only sets a flag.
    unsafe { ucm_set_external_event(UCM_EVENT_VM_UNMAPPED as _) }
}

/// Reports a range that is being unmapped. It may be called from inside `munmap` or `free`, on any thread.
pub fn unmapped(start: *mut u8, len: usize) {
    let address = start as usize;
    // SAFETY: UCX uses the address only to find cache entries.
    unsafe { ucm_vm_munmap(address as _, len) }
}
