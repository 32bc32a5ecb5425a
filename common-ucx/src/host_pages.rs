//! Remembers which pages are ordinary host memory, so that nobody need ask a GPU's driver about them again.
//!
//! An address can be freed and come back as device memory, but only after its page was unmapped. So a page is
//! forgotten at UCX's unmap event, which its registration caches rely on too.

use ffi_headers::ucx::*;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// No system has smaller pages.
const PAGE_BYTES: u64 = 4096;
const SLOTS: usize = 1 << 16;

/// Each slot holds the last address of a page, or 0. A page has one slot, and displaces what was there.
static PAGES: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];
static HEARS_OF_UNMAPS: OnceLock<bool> = OnceLock::new();

#[inline(always)]
fn slot(address: u64) -> &'static AtomicU64 {
    &PAGES[(address / PAGE_BYTES) as usize % SLOTS]
}

/// Whether [`remember`] was told of this address's page, which has been mapped ever since.
#[inline(always)]
pub fn holds(address: u64) -> bool {
    slot(address).load(Relaxed) == address | (PAGE_BYTES - 1)
}

/// Notes that `address`, which the caller keeps mapped during the call, is memory that no GPU's driver has allocated.
///
/// It does nothing where UCX cannot watch unmaps.
pub fn remember(address: u64) {
    // SAFETY: the callback is that of this event, and stays valid: a library that uses it must never be unloaded.
    let watch =
        || unsafe { ucm_set_event_handler(UCM_EVENT_VM_UNMAPPED as _, 0, Some(unmapped), std::ptr::null_mut()) };
    if address >= PAGE_BYTES && *HEARS_OF_UNMAPS.get_or_init(|| watch() == UCS_OK) {
        slot(address).store(address | (PAGE_BYTES - 1), Relaxed);
    }
}

/// Asks the kernel whether the CPU can read at `address`.
pub fn is_readable(address: u64) -> bool {
    const NO_SUCH_ACTION: i32 = -1;
    // SAFETY: the kernel reads the 8 bytes of a signal set, if it can, before it refuses the action.
    let status = unsafe { libc::syscall(libc::SYS_rt_sigprocmask, NO_SUCH_ACTION, address & !7, 0usize, 8usize) };
    status != 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL)
}

/// Forgets every page, after a time in which unmaps were not reported.
pub fn forget_all() {
    if HEARS_OF_UNMAPS.get().is_some() {
        forget(0, u64::MAX);
    }
}

/// It runs inside `munmap` and `free`, so it neither locks nor allocates.
fn forget(start: u64, bytes: u64) {
    let last = start.saturating_add(bytes.saturating_sub(1)) | (PAGE_BYTES - 1);
    for slot in (start & !(PAGE_BYTES - 1)..=last).step_by(PAGE_BYTES as usize).take(SLOTS).map(slot) {
        let page = slot.load(Relaxed);
        if page != 0 && (start..=last).contains(&page) {
            slot.store(0, Relaxed);
        }
    }
}

unsafe extern "C" fn unmapped(_: ucm_event_type_t, event: *mut ucm_event_t, _: *mut c_void) {
    // SAFETY: the handler was set only for this kind of event.
    let range = unsafe { (*event).vm_unmapped };
    forget(range.address as u64, range.size as u64);
}
