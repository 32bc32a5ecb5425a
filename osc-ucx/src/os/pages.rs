//! The pages of this process: memory of its own, and questions about a range that touch none of it.

use osc_proto::Tuning;
use osc_proto::memory::{Area, Backing};
use rustix::io::Errno;
use rustix::mm::{self, MapFlags, ProtFlags};
use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

/// Zeroed memory that only this process has, aligned as `malloc`'s. None if the system refuses it.
pub fn allocate_private(bytes: usize) -> Option<Area> {
    let owner = Private::new(bytes)?;
    // SAFETY: the owner keeps the bytes, and nothing else has them.
    Some(unsafe { Area::new(owner.start.as_ptr().cast(), bytes, Backing::Private, Some(Arc::new(owner))) })
}

/// Whether the kernel would grant so much to `malloc` now. It makes no such test for a file of shared memory.
pub fn would_grant(bytes: usize) -> bool {
    bytes <= Tuning::LARGEST_KEPT_MAPPING_BYTES || Private::new(bytes).is_some()
}

/// Whether some address of the area is in no mapping.
pub fn has_holes(area: &Area) -> bool {
    const STEP_BYTES: usize = 16 << 20;
    let (first, page) = (area.address() as usize, rustix::param::page_size());
    let end = first.saturating_add(area.bytes() as usize);
    let mut steps = (first / page * page..end).step_by(STEP_BYTES);
    steps.any(|start| residency(start, STEP_BYTES.min(end - start)) == Err(Some(Errno::NOMEM)))
}

/// Whether every page of the range is in memory. `start` is the start of a page.
pub fn are_resident(start: usize, bytes: usize) -> bool {
    residency(start, bytes).is_ok_and(|pages| pages.iter().all(|page| page & 1 != 0))
}

/// What `mincore` says of each page of the range.
fn residency(start: usize, bytes: usize) -> Result<Vec<u8>, Option<Errno>> {
    let mut pages = vec![0u8; bytes.div_ceil(rustix::param::page_size())];
    // SAFETY: the kernel writes one byte for each page of the range.
    match unsafe { libc::mincore(start as *mut c_void, bytes, pages.as_mut_ptr()) } {
        0 => Ok(pages),
        _ => Err(Errno::from_io_error(&std::io::Error::last_os_error())),
    }
}

/// All but small memory is a mapping of its own, because `calloc` would touch every page that it takes from the heap.
struct Private {
    start: NonNull<c_void>,
    bytes: usize,
}

// SAFETY: the memory belongs to no thread, and this type only frees it.
unsafe impl Send for Private {}
// SAFETY: as above.
unsafe impl Sync for Private {}

impl Private {
    fn new(bytes: usize) -> Option<Self> {
        // SAFETY: both calls choose memory that nothing else uses.
        let start = unsafe {
            if bytes <= Tuning::SMALL_WINDOW_BYTES {
                libc::calloc(bytes.max(1), 1)
            } else {
                mm::mmap_anonymous(null_mut(), bytes, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE).ok()?
            }
        };
        Some(Self { start: NonNull::new(start)?, bytes })
    }
}

impl Drop for Private {
    fn drop(&mut self) {
        // SAFETY: this is the memory that `new` took, and its users hold this value. Both calls go through libc, so
        // the memory hooks of Open MPI and UCX see them.
        unsafe {
            if self.bytes <= Tuning::SMALL_WINDOW_BYTES {
                libc::free(self.start.as_ptr());
            } else {
                libc::munmap(self.start.as_ptr(), self.bytes);
            }
        }
    }
}
