//! A forked child's copy of shared memory. The parent makes it just before the fork, and the child moves it into place.

use super::arena::Allocation;
use super::capacity;
use super::file::SharedFile;
use osc_proto::Tuning;
use rustix::mm::{self, MapFlags, ProtFlags};
use std::ffi::c_void;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::Once;

/// Whole pages of the file.
struct Piece {
    address: u64,
    range: Range<u64>,
    /// None if memory is too short. The child then shares each page until it writes to it.
    copy: Option<*mut c_void>,
}

impl Piece {
    fn bytes(&self) -> usize {
        (self.range.end - self.range.start) as usize
    }

    /// Pages that were never touched take no memory in the copy either.
    fn copy(&mut self, file: &SharedFile) -> Option<()> {
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel chooses a free range, which nothing else uses.
        let copy = unsafe {
            let start = mm::mmap_anonymous(std::ptr::null_mut(), self.bytes(), access, flags).ok()?;
            self.copy = Some(start);
            std::slice::from_raw_parts_mut(start.cast(), self.bytes())
        };
        let within = |offset: u64| (offset - self.range.start) as usize;
        let mut parts = file.written_parts(self.range.clone());
        parts.try_for_each(|part| file.read(part.start, &mut copy[within(part.start)..within(part.end)]).ok())
    }

    fn drop_copy(&mut self) {
        // SAFETY: the copy is a mapping of this size, which this process does not use.
        _ = self.copy.take().map(|copy| unsafe { mm::munmap(copy, self.bytes()) });
    }
}

pub(super) struct Bequest {
    file: &'static SharedFile,
    pieces: Vec<Piece>,
}

impl Bequest {
    /// All the host's `ranks` may be forking at once.
    pub fn of<'a>(file: &'static SharedFile, memory: impl Iterator<Item = &'a Allocation>, ranks: usize) -> Self {
        let piece = |Allocation { area, offset }: &Allocation| {
            let bytes = area.bytes().next_multiple_of(rustix::param::page_size() as u64);
            Piece { address: area.address(), range: *offset..offset + bytes, copy: None }
        };
        let mut pieces: Vec<_> = memory.map(piece).collect();
        let parts = pieces.iter().flat_map(|piece| file.written_parts(piece.range.clone()));
        let bytes: u64 = parts.map(|part| part.end - part.start).sum();
        let has_room = bytes <= Tuning::KEPT_BYTES || bytes * ranks as u64 <= capacity::free_bytes() / 2;
        for piece in &mut pieces {
            if !has_room || piece.copy(file).is_none() {
                piece.drop_copy();
                warn(bytes);
            }
        }
        Self { file, pieces }
    }

    /// The system calls are made directly: the memory hooks of Open MPI and UCX take locks that a lost thread may hold.
    ///
    /// # Safety
    /// The caller is the only thread of the child.
    pub unsafe fn inherit(self) {
        let (access, descriptor) = (libc::PROT_READ | libc::PROT_WRITE, self.file.descriptor().as_raw_fd());
        let (moving, private) =
            (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, libc::MAP_PRIVATE | libc::MAP_FIXED | libc::MAP_NORESERVE);
        for piece in &self.pieces {
            let (address, bytes, offset) = (piece.address, piece.bytes(), piece.range.start);
            // SAFETY: the contents of the piece are replaced by the same, and nobody is using it.
            unsafe {
                let move_here =
                    |copy: *mut c_void| libc::syscall(libc::SYS_mremap, copy, bytes, bytes, moving, address) != -1;
                let is_own = piece.copy.is_some_and(move_here)
                    || libc::syscall(libc::SYS_mmap, address, bytes, access, private, descriptor, offset) != -1;
                if !is_own {
                    libc::syscall(libc::SYS_munmap, address, bytes);
                }
            }
        }
        std::mem::forget(self);
    }
}

impl Drop for Bequest {
    fn drop(&mut self) {
        self.pieces.iter_mut().for_each(Piece::drop_copy);
    }
}

fn warn(bytes: u64) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        ompi_host::report(format_args!(
            "no room to copy {bytes} bytes from MPI_Alloc_mem for a forked child, which may therefore see later \
             changes to them: if it reads them, run with --mca osc_ucx_memory_pool false"
        ));
    });
}
