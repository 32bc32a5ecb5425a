//! Describes device memory to the other processes of this host. Each of CUDA's three allocators has its own way.

use super::api::{self, Handle, Status, attribute};
use super::driver::Cuda;
use osc_proto::{Result, error};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Resource, getrlimit};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

/// The memory is from `cuMemAlloc`, and has a handle.
pub const BY_HANDLE: u64 = 1;
/// It is from a pool. The pool is the one file, and the handle names the memory in it.
pub const BY_POOL: u64 = 2;
/// It is a row of *chunks* from `cuMemCreate`, each of which is a file.
pub const BY_CHUNKS: u64 = 3;
const MOST_FILES: usize = 240;
/// Exports leave all but one part in this many of the limit on open files to the program.
const PART_OF_FILE_LIMIT: u64 = 4;

static OPEN_FILES: AtomicU64 = AtomicU64::new(0);

/// A descriptor of the exporting process, and the size of what it stands for.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct File {
    pub descriptor: u64,
    pub bytes: u64,
}

/// Where some device memory lies: in which allocation, and how far into it.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Export {
    pub(super) way: u64,
    /// The exporter's numbers for the allocation, and for its pool.
    pub(super) buffer: u64,
    pub(super) pool: u64,
    pub(super) offset: u64,
    pub(super) allocated_bytes: u64,
    pub(super) handle: Handle,
    file_count: u64,
    files: [File; MOST_FILES],
}

impl Export {
    pub(super) fn files(&self) -> &[File] {
        &self.files[..MOST_FILES.min(self.file_count as usize)]
    }
}

/// An export, and the files that it names.
pub struct Exported {
    pub export: Box<Export>,
    files: Vec<OwnedFd>,
}

impl Exported {
    /// `open` is the driver's call that makes the descriptor.
    fn add_file(&mut self, bytes: u64, open: impl FnOnce(&mut i32) -> Status) -> Result<()> {
        let limit = getrlimit(Resource::Nofile).current.map_or(u64::MAX, |limit| limit / PART_OF_FILE_LIMIT);
        if self.files.len() == MOST_FILES || OPEN_FILES.load(Relaxed) >= limit {
            return Err(error!(Size, "it needs too many open files"));
        }
        let mut descriptor = -1;
        open(&mut descriptor).check("its export")?;
        // SAFETY: the driver has opened it for the caller.
        let file = unsafe { OwnedFd::from_raw_fd(descriptor) };
        _ = fcntl_setfd(&file, FdFlags::CLOEXEC);
        self.export.files[self.files.len()] = File { descriptor: file.as_raw_fd() as u64, bytes };
        self.export.file_count += 1;
        self.files.push(file);
        OPEN_FILES.fetch_add(1, Relaxed);
        Ok(())
    }
}

impl Drop for Exported {
    fn drop(&mut self) {
        OPEN_FILES.fetch_sub(self.files.len() as u64, Relaxed);
    }
}

impl Cuda {
    pub fn export(&'static self, address: u64, bytes: u64) -> Result<Exported> {
        let context = self.describe(address)?.1.ok_or_else(|| error!(Buffer, "the memory is on no device"))?;
        let (_current, (base, size)) = (self.enter(context)?, self.range_at(address)?);
        let mut exported = Exported { export: Box::new(Export::new_zeroed()), files: Vec::new() };
        let export = &mut *exported.export;
        (export.offset, export.allocated_bytes) = (address - base, size);
        export.buffer = self.attribute::<u64>(attribute::BUFFER_ID, address).unwrap_or(0);
        export.pool = self.attribute::<u64>(attribute::POOL, address).unwrap_or(0);
        let pool = export.pool as usize;
        // SAFETY: the address is the program's device memory, the pool is its own, and the rest are outputs.
        unsafe {
            if pool != 0 {
                export.way = BY_POOL;
                exported.add_file(size, |file| (self.api.export_pool)(file, pool, api::HANDLE_TYPE_DESCRIPTOR, 0))?;
                (self.api.export_pointer)(&mut exported.export.handle, base).check("cuMemPoolExportPointer")?;
            } else if (self.api.get_handle)(&mut export.handle, base) == Status::SUCCESS {
                export.way = BY_HANDLE;
            } else {
                (export.way, export.allocated_bytes) = (BY_CHUNKS, 0);
                while base + exported.export.allocated_bytes < address + bytes {
                    self.add_chunk(&mut exported, base)?;
                }
            }
        }
        let is_inside = address + bytes <= base + exported.export.allocated_bytes;
        is_inside.then_some(exported).ok_or_else(|| error!(Size, "it spans allocations"))
    }

    /// Adds the chunk that is mapped behind those from `base` on. Its context is current.
    fn add_chunk(&self, exported: &mut Exported, base: u64) -> Result<()> {
        let (start, mut chunk) = (base + exported.export.allocated_bytes, 0);
        let range = Some(self.range_at(start)?).filter(|&(first, size)| first == start && size != 0);
        let (_, size) = range.ok_or_else(|| error!(Size, "its mappings do not follow each other"))?;
        exported.export.allocated_bytes += size;
        // SAFETY: the address is only a key, and the chunk is released once.
        unsafe {
            (self.api.retain_chunk)(&mut chunk, start).check("cuMemRetainAllocationHandle")?;
            let added =
                exported.add_file(size, |file| (self.api.export_chunk)(file, chunk, api::HANDLE_TYPE_DESCRIPTOR, 0));
            added.and((self.api.release_chunk)(chunk).check("cuMemRelease"))
        }
    }

    /// The start and the size of the allocation, or the mapping, at `address`. Its context is current.
    fn range_at(&self, address: u64) -> Result<(u64, u64)> {
        let (mut base, mut size) = (0, 0);
        // SAFETY: the address is only a key, and the rest are outputs.
        unsafe { (self.api.get_range)(&mut base, &mut size, address) }.check("cuMemGetAddressRange")?;
        Ok((base, size as u64))
    }

    /// The program may have replaced any of several chunks, so those never count as current.
    pub fn is_current(&self, export: &Export, address: u64) -> bool {
        export.way != BY_CHUNKS && self.attribute::<u64>(attribute::BUFFER_ID, address) == Some(export.buffer)
    }
}
