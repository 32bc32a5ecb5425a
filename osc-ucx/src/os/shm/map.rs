//! One mapping of a shared file, and the list of all of them.

use super::capacity;
use osc_proto::memory::{Area, Backing, Location};
use osc_proto::{Error, Result, error};
use parking_lot::Mutex;
use rustix::mm::{self, MapFlags, ProtFlags};
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::fs::File;
use std::sync::Arc;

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

/// By its first address, the end of each mapping and where it starts in its file.
static MAPPED: Mutex<BTreeMap<u64, (u64, Location)>> = Mutex::new(BTreeMap::new());

/// Where the program's memory lies in a shared file, if it has got it from MPI.
pub fn locate(area: &Area) -> Option<Location> {
    let (&start, &(end, first)) = MAPPED.lock().range(..=area.address()).next_back()?;
    let is_inside = area.bytes() != 0 && area.address().checked_add(area.bytes())? <= end;
    is_inside.then(|| Location { offset: first.offset + (area.address() - start), ..first })
}

impl Map {
    /// Maps a range of the file, from `first`, at a multiple of `alignment`.
    pub fn new(file: &File, first: Location, bytes: usize, alignment: usize) -> Result<Self> {
        let (offset, huge_page) = (first.offset, capacity::huge_page_bytes().filter(|&page| bytes >= page));
        // SAFETY: the kernel chooses a free address.
        let anywhere = || unsafe { mm::mmap(std::ptr::null_mut(), bytes, ACCESS, MapFlags::SHARED, file, offset) };
        let start = match huge_page {
            _ if alignment > rustix::param::page_size() => map_congruent(file, offset, bytes, alignment, 0),
            // A huge page can be mapped only where its address is aligned as its place in the file is.
            Some(page) => map_congruent(file, offset, bytes, page, offset as usize % page).or_else(|_| anywhere()),
            None => anywhere(),
        };
        let start: *mut u8 = start.map_err(|cause| no_memory("map", bytes, cause))?.cast();
        MAPPED.lock().insert(start as u64, (start as u64 + bytes as u64, first));
        Ok(Self { start, bytes })
    }

    /// The whole mapping, which the area keeps.
    pub fn area(self: Arc<Self>) -> Area {
        // SAFETY: the area keeps the mapping. A file shrinks only below ranges that no window uses any more.
        unsafe { Area::new(self.start, self.bytes, Backing::Shared, Some(self)) }
    }
}

/// Maps the range at an address that leaves this `remainder` of `modulus`. Both are whole pages.
fn map_congruent(
    file: &File,
    offset: u64,
    bytes: usize,
    modulus: usize,
    remainder: usize,
) -> rustix::io::Result<*mut c_void> {
    let bytes = bytes.next_multiple_of(rustix::param::page_size());
    // SAFETY: the kernel chooses a free range, the file replaces a part of just that range, and the rest is given back.
    unsafe {
        let room = mm::mmap_anonymous(std::ptr::null_mut(), bytes + modulus, ProtFlags::empty(), MapFlags::PRIVATE)?;
        let skipped = (modulus + remainder - room as usize % modulus) % modulus;
        let start = mm::mmap(room.add(skipped), bytes, ACCESS, MapFlags::SHARED | MapFlags::FIXED, file, offset);
        let used = if start.is_ok() { skipped + bytes } else { skipped };
        for spare in [0..skipped, used..bytes + modulus].into_iter().filter(|spare| !spare.is_empty()) {
            _ = mm::munmap(room.add(spare.start), spare.len());
        }
        start
    }
}

impl Drop for Map {
    fn drop(&mut self) {
        MAPPED.lock().remove(&(self.start as u64));
        // Through libc, so that the memory hooks of Open MPI and UCX see it.
        // SAFETY: this is the range that was mapped, and its users hold the `Map`.
        unsafe { libc::munmap(self.start.cast(), self.bytes) };
    }
}
