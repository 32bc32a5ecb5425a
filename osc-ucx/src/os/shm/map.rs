//! One mapping.

use osc_proto::{Error, Result, error};
use rustix::mm::{self, MapFlags, ProtFlags};
use std::fs::File;

const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

pub struct Map {
    start: *mut u8,
    bytes: usize,
}

// SAFETY: a mapping belongs to no thread, and this type only hands out its address.
unsafe impl Send for Map {}
// SAFETY: as above.
unsafe impl Sync for Map {}

pub fn no_memory(what: &str, bytes: usize, cause: impl std::fmt::Display) -> Error {
    error!(NoMemory, "cannot {what} {bytes} bytes of shared memory: {cause}")
}

impl Map {
    pub fn of_file(file: &File, offset: u64, bytes: usize) -> Result<Self> {
        // SAFETY: the kernel chooses a free address.
        let start = unsafe { mm::mmap(std::ptr::null_mut(), bytes, ACCESS, MapFlags::SHARED, file, offset) };
        Ok(Self { start: start.map_err(|cause| no_memory("map", bytes, cause))?.cast(), bytes })
    }

    /// Maps the range at a multiple of `alignment`, which is more than a page. Returns its offset in the mapping too.
    pub fn aligned(file: &File, offset: u64, bytes: usize, alignment: usize) -> Result<(Self, usize)> {
        let (room, refused) = (bytes + alignment, |cause| no_memory("map", bytes, cause));
        // SAFETY: the kernel chooses a free range, and the file replaces a part of just that range.
        unsafe {
            let start = mm::mmap_anonymous(std::ptr::null_mut(), room, ProtFlags::empty(), MapFlags::PRIVATE);
            let map = Self { start: start.map_err(refused)?.cast(), bytes: room };
            let skipped = map.start.align_offset(alignment);
            mm::mmap(map.start.add(skipped).cast(), bytes, ACCESS, MapFlags::SHARED | MapFlags::FIXED, file, offset)
                .map_err(refused)?;
            Ok((map, skipped))
        }
    }

    /// The address of `bytes` at `offset`, if they are inside.
    pub fn at(&self, offset: usize, bytes: usize) -> Option<*mut u8> {
        (offset.checked_add(bytes)? <= self.bytes).then(|| self.start.wrapping_add(offset))
    }
}

impl Drop for Map {
    fn drop(&mut self) {
        // Through libc, so that the memory hooks of Open MPI and UCX see it.
        // SAFETY: this is the range that was mapped, and its users hold the `Map`.
        unsafe { libc::munmap(self.start.cast(), self.bytes) };
    }
}
