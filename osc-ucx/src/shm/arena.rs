//! This process's shared file, and the blocks that windows take from it.
//!
//! Small blocks come from chunks that stay mapped, here and in the neighbours, so that making a window needs no system
//! call. A large block has a range of the file to itself.

use super::home::{HEADER_WORDS, HOME_BYTES, Header, ring_offset};
use super::map::{Map, no_memory};
use super::{Calling, capacity};
use osc_proto::memory::SharedWords;
use osc_proto::message::Ring;
use osc_proto::{Result, error};
use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, MemfdFlags, Mode, OFlags};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub(super) const CHUNK_BYTES: usize = 16 << 20;
const LARGEST_CLASS: u32 = 22;
/// Freed blocks keep their pages up to this total.
const KEPT_BYTES: usize = 32 << 20;
/// Every block is aligned to this.
const ALIGNMENT: usize = 128;

/// Where a block lies in its owner's file. The lowest bit marks one that is in no chunk.
#[repr(transparent)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Location(u64);

impl Location {
    pub(super) fn offset(self) -> u64 {
        self.0 & !1
    }

    pub(super) fn is_alone(self) -> bool {
        self.0 & 1 != 0
    }
}

#[derive(Clone, Copy)]
struct Pooled {
    offset: u64,
    address: usize,
    /// How many of its first bytes may not be zero.
    dirty_bytes: usize,
}

#[derive(Default)]
struct Pool {
    file_bytes: u64,
    chunks: Vec<Map>,
    /// The unused end of the newest chunk.
    rest: std::ops::Range<u64>,
    free: [Vec<Pooled>; LARGEST_CLASS as usize + 1],
    kept_bytes: usize,
}

pub struct Arena {
    file: File,
    home: Map,
    header: Header,
    /// Pages must be reserved when they are promised.
    reserves: bool,
    pool: Mutex<Pool>,
}

static ARENA: OnceLock<Result<Arena, String>> = OnceLock::new();

impl Arena {
    /// The process's arena, which the first call makes and which is never dropped.
    pub fn open(directory: Option<&Path>) -> Result<&'static Self> {
        let arena = ARENA.get_or_init(|| Self::new(directory).map_err(|error| error.to_string()));
        arena.as_ref().map_err(|cause| error!(NoMemory, "{cause}"))
    }

    #[inline]
    pub fn get() -> Option<&'static Self> {
        ARENA.get()?.as_ref().ok()
    }

    fn new(directory: Option<&Path>) -> Result<Self> {
        let file = match directory {
            None => rustix::fs::memfd_create("osc-ucx", MemfdFlags::CLOEXEC),
            Some(path) => {
                rustix::fs::open(path, OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR)
            }
        };
        let file = File::from(file.map_err(|cause| match directory {
            None => error!(NoMemory, "cannot create shared memory: {cause}"),
            Some(path) => {
                error!(NoMemory, "cannot create a file in osc_ucx_backing_directory {}: {cause}", path.display())
            }
        })?);
        let (reserves, mut pool) = (directory.is_some() || capacity::is_commit_strict(), Pool::default());
        let (_, home) = pool.extend(&file, HOME_BYTES)?;
        reserve(&file, 0, 8 * HEADER_WORDS)?;
        // SAFETY: the header is used only through the arena, which owns the mapping.
        let header = unsafe { Header::of(&home) };
        header.identity().store(super::random_id(), Relaxed);
        Ok(Self { file, home, header, reserves, pool: Mutex::new(pool) })
    }

    /// What a neighbour needs to find this arena.
    pub fn calling(&self) -> Calling {
        let (device, inode) = self.file.metadata().map_or((0, 0), |file| (file.dev(), file.ino()));
        Calling {
            identity: self.header.identity().load(Relaxed),
            identity_address: self.header.identity().as_ptr() as u64,
            device,
            inode,
            pid: std::process::id(),
            descriptor: self.file.as_raw_fd() as u32,
            reserves: self.reserves.into(),
        }
    }

    #[inline]
    pub fn has_rings(&self) -> bool {
        self.header.has_rings()
    }

    /// Visits the rings on which neighbours send to this process.
    #[inline]
    pub fn for_each_ring(&self, mut visit: impl FnMut(Ring)) {
        // SAFETY: the arena is never dropped.
        self.header
            .for_each_ring(|index| visit(Ring::new(unsafe { self.home.words(ring_offset(index), Ring::BYTES) })));
    }

    /// Zeroed memory that neighbours can map.
    pub fn allocate(&'static self, bytes: usize) -> Result<Block> {
        let class = bytes.max(rustix::param::page_size()).checked_next_power_of_two().map_or(u32::MAX, usize::ilog2);
        let block = if class <= LARGEST_CLASS {
            let pooled = self.pool.lock().take(&self.file, class)?;
            // SAFETY: the block is mapped, and nobody else has it.
            unsafe { std::ptr::write_bytes(pooled.address as *mut u8, 0, pooled.dirty_bytes.min(bytes)) };
            let owner = Owner::Chunk(self, class, Pooled { dirty_bytes: pooled.dirty_bytes.max(bytes), ..pooled });
            Block { address: pooled.address, bytes, location: Location(pooled.offset), owner }
        } else {
            check_capacity(bytes)?;
            let (offset, map) = self.pool.lock().extend(&self.file, bytes)?;
            let address = map.at(0, bytes).expect("the mapping has this size") as usize;
            Block { address, bytes, location: Location(offset | 1), owner: Owner::Alone { _map: map } }
        };
        if self.reserves {
            reserve(&self.file, block.location.offset(), bytes)?;
        }
        Ok(block)
    }
}

/// Gives whole pages of the file back to the kernel.
///
/// A registration cache knows pages by their address, and would go on using the old ones. It hears of `madvise` through
/// the memory hooks of Open MPI and UCX, but not of `fallocate`.
///
/// # Safety
/// The range is a block that nobody uses any more.
unsafe fn discard(address: usize, bytes: usize) -> bool {
    // SAFETY: as the caller promises.
    unsafe { libc::madvise(address as *mut libc::c_void, bytes, libc::MADV_REMOVE) == 0 }
}

fn check_capacity(bytes: usize) -> Result<()> {
    match capacity::memory_limit() {
        limit if bytes as u64 > limit => {
            Err(error!(NoMemory, "{bytes} bytes are more than the {limit} that this process may use"))
        }
        _ => Ok(()),
    }
}

pub(super) fn reserve(file: &File, offset: u64, bytes: usize) -> Result<()> {
    rustix::io::retry_on_intr(|| rustix::fs::fallocate(file, FallocateFlags::empty(), offset, bytes as u64))
        .map_err(|cause| no_memory("reserve", bytes, cause))
}

impl Pool {
    /// Maps a new range of the file. Ranges start at multiples of the chunk size, and are never used again.
    fn extend(&mut self, file: &File, bytes: usize) -> Result<(u64, Map)> {
        let (offset, end) = (self.file_bytes, self.file_bytes + bytes.next_multiple_of(CHUNK_BYTES) as u64);
        if end > capacity::file_size_limit() {
            return Err(no_memory("create", bytes, "the file size limit (ulimit -f) is too low"));
        }
        let map = Map::of_file(file, offset, bytes)?;
        file.set_len(end).map_err(|cause| no_memory("create", bytes, cause))?;
        self.file_bytes = end;
        Ok((offset, map))
    }

    fn take(&mut self, file: &File, class: u32) -> Result<Pooled> {
        if let Some(pooled) = self.free[class as usize].pop() {
            self.kept_bytes -= pooled.dirty_bytes;
            return Ok(pooled);
        }
        let bytes = 1u64 << class;
        if self.rest.start.next_multiple_of(bytes) + bytes > self.rest.end {
            let (offset, chunk) = self.extend(file, CHUNK_BYTES)?;
            self.chunks.push(chunk);
            self.rest = offset..offset + CHUNK_BYTES as u64;
        }
        let offset = self.rest.start.next_multiple_of(bytes);
        self.rest.start = offset + bytes;
        let address = self.chunks.last().and_then(|chunk| chunk.at(offset as usize % CHUNK_BYTES, bytes as usize));
        Ok(Pooled { offset, address: address.expect("the block lies in the newest chunk") as usize, dirty_bytes: 0 })
    }
}

enum Owner {
    Chunk(&'static Arena, u32, Pooled),
    Alone { _map: Map },
    Heap(std::alloc::Layout, usize),
}

/// Zeroed memory for a state region, a window or a region log.
pub struct Block {
    address: usize,
    bytes: usize,
    location: Location,
    owner: Owner,
}

impl Block {
    /// A block that no neighbour can map.
    pub fn private(bytes: usize) -> Result<Self> {
        check_capacity(bytes)?;
        // With a small alignment the allocator uses calloc, which leaves fresh pages untouched.
        let layout = std::alloc::Layout::from_size_align(bytes + ALIGNMENT, 8).expect("the capacity bounds the size");
        // SAFETY: the size is not zero.
        match unsafe { std::alloc::alloc_zeroed(layout) } as usize {
            0 => Err(error!(NoMemory, "cannot allocate {bytes} bytes")),
            start => {
                let (address, owner) = (start.next_multiple_of(ALIGNMENT), Owner::Heap(layout, start));
                Ok(Self { address, bytes, location: Location::default(), owner })
            }
        }
    }

    pub fn start(&self) -> *mut u8 {
        self.address as *mut u8
    }

    pub fn location(&self) -> Location {
        self.location
    }

    /// # Safety
    /// The block outlives every use of the result.
    pub unsafe fn words(&self, count: usize) -> SharedWords {
        assert!(8 * count <= self.bytes);
        // SAFETY: the range is inside the block, and aligned.
        unsafe { SharedWords::new(self.start(), count) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        match self.owner {
            Owner::Chunk(arena, class, mut pooled) => {
                let mut pool = arena.pool.lock();
                // Where pages are reserved, they are scarce, and the next user could not clear a hole safely.
                let is_surplus = arena.reserves || pool.kept_bytes + pooled.dirty_bytes > KEPT_BYTES;
                // SAFETY: this is the block's last use.
                if is_surplus && unsafe { discard(pooled.address, 1 << class) } {
                    pooled.dirty_bytes = 0;
                }
                pool.kept_bytes += pooled.dirty_bytes;
                pool.free[class as usize].push(pooled);
            }
            // SAFETY: as above.
            Owner::Alone { .. } => drop(unsafe { discard(self.address, self.bytes) }),
            // SAFETY: this is the allocation that `private` made.
            Owner::Heap(layout, start) => unsafe { std::alloc::dealloc(start as *mut u8, layout) },
        }
    }
}
