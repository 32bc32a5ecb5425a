//! A nameless file of shared memory, this process's or a neighbour's, and views of it: ranges that are mapped here.
//!
//! The kernel allows a process about 65,000 mappings, so views share them. The file is cut into tiles that grow with
//! their offset, four to each doubling. All views within a tile use one mapping of it, and only a view that crosses from
//! one tile into the next has its own. So mappings grow with the logarithm of the file's size, not with its windows.

use super::capacity;
use super::map::{Map, no_memory};
use osc_proto::memory::{Area, Location};
use osc_proto::{Result, Tuning, error};
use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, FlockOperation, MemfdFlags, Mode, OFlags};
use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::{Arc, Weak};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const SMALLEST_TILE_BYTES: u64 = 1 << 20;
const TILES_PER_DOUBLING: u64 = 4;

/// Tells one file from all others on the host: its device and its inode.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct FileId(pub(super) [u64; 2]);

impl FileId {
    pub fn of(metadata: &std::fs::Metadata) -> Self {
        Self([metadata.dev(), metadata.ino()])
    }
}

#[derive(Default)]
struct Mappings {
    /// By their start and end in the file.
    all: BTreeMap<(u64, u64), Weak<Map>>,
    /// The newest outlive their views, so that a window that is freed and made again costs no system call.
    recent: VecDeque<Arc<Map>>,
}

pub struct SharedFile {
    file: File,
    pub id: FileId,
    mappings: Mutex<Mappings>,
}

impl SharedFile {
    /// An empty file: in anonymous memory, or in `directory`.
    pub fn create(directory: Option<&Path>) -> Result<Self> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let file = match directory {
            None => rustix::fs::memfd_create("osc-ucx", MemfdFlags::CLOEXEC)
                .map_err(|cause| error!(NoMemory, "cannot create shared memory: {cause}")),
            Some(path) => rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR).map_err(|cause| {
                error!(NoMemory, "cannot create a file in osc_ucx_backing_directory {}: {cause}", path.display())
            }),
        }?;
        // The lock ends with this process, which is how neighbours know. Where locking fails, so does their test.
        _ = rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockShared);
        Self::new(file.into())
    }

    pub fn new(file: File) -> Result<Self> {
        let metadata = file.metadata().map_err(|cause| error!(Shared, "cannot examine shared memory: {cause}"))?;
        Ok(Self { file, id: FileId::of(&metadata), mappings: Mutex::default() })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// For a neighbour's file: whether the process that created it has ended.
    pub fn is_orphaned(&self) -> bool {
        // SAFETY: zeros are a valid `flock`, for the whole file, and the call only fills it in.
        unsafe {
            let mut lock = libc::flock { l_type: libc::F_WRLCK as _, ..std::mem::zeroed() };
            libc::fcntl(self.file.as_raw_fd(), libc::F_GETLK, &mut lock) == 0 && i32::from(lock.l_type) == libc::F_UNLCK
        }
    }

    pub fn grow(&self, bytes: u64) -> Result<()> {
        if bytes > capacity::file_size_limit() {
            return Err(no_memory("create", bytes as usize, "the file size limit (ulimit -f) is too low"));
        }
        self.file.set_len(bytes).map_err(|cause| no_memory("create", bytes as usize, cause))
    }

    pub fn shrink(&self, bytes: u64) -> bool {
        self.file.set_len(bytes).is_ok()
    }

    /// Takes the pages of a range now, where a failure on first touch would be a SIGBUS.
    pub fn reserve(&self, offset: u64, bytes: usize) -> Result<()> {
        rustix::io::retry_on_intr(|| rustix::fs::fallocate(&self.file, FallocateFlags::empty(), offset, bytes as u64))
            .map_err(|cause| no_memory("reserve", bytes, cause))
    }

    /// Gives the pages of a range back to the kernel, and leaves zeros.
    ///
    /// A registration cache knows pages by their address, and would go on using the old ones. It hears of `madvise`
    /// through the memory hooks of Open MPI and UCX, even of one that fails on locked pages, but never of `fallocate`.
    ///
    /// # Safety
    /// The view is of whole pages of this file, from `offset`, and nobody uses them any more.
    pub unsafe fn discard(&self, offset: u64, view: &Area) {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let start = view.address() as *mut u8;
        // SAFETY: as the caller promises.
        unsafe {
            let was_advised = libc::madvise(start.cast(), view.bytes() as usize, libc::MADV_REMOVE) == 0;
            // An emulator such as qemu accepts the advice and keeps the pages, so the hole is punched either way.
            if rustix::fs::fallocate(&self.file, punch, offset, view.bytes()).is_err() && !was_advised {
                start.write_bytes(0, view.bytes() as usize);
            }
        }
    }

    /// `offset` is a multiple of the page size.
    pub fn view(&self, offset: u64, bytes: usize) -> Result<Area> {
        let tile_bytes = ((1 << offset.max(1).ilog2()) / TILES_PER_DOUBLING).max(SMALLEST_TILE_BYTES);
        let (tile_start, end) = (offset - offset % tile_bytes, offset + bytes as u64);
        let within = |start: u64, end: u64| Ok(self.mapping(start, end)?.area().part(offset - start, bytes as u64));
        if end > tile_start + tile_bytes {
            return within(offset, end);
        }
        // Under a limit on the address space, the range may fit where its tile does not.
        within(tile_start, tile_start + tile_bytes).or_else(|_| within(offset, end))
    }

    /// A view with a mapping of its own, which starts at a multiple of `alignment` and ends with the view.
    pub fn view_alone(&self, offset: u64, bytes: usize, alignment: usize) -> Result<Area> {
        Ok(Arc::new(Map::new(&self.file, self.at(offset), bytes, alignment)?).area())
    }

    pub fn holds(&self, location: Location) -> bool {
        location.file == self.id.0
    }

    /// Reads a word without a mapping, which would fault if the file has shrunk meanwhile.
    pub fn word_at(&self, offset: u64) -> Option<u64> {
        let mut word = 0u64;
        self.file.read_exact_at(word.as_mut_bytes(), offset).ok().map(|()| word)
    }

    fn at(&self, offset: u64) -> Location {
        Location { file: self.id.0, offset }
    }

    fn mapping(&self, start: u64, end: u64) -> Result<Arc<Map>> {
        let mut mappings = self.mappings.lock();
        if let Some(map) = mappings.all.get(&(start, end)).and_then(Weak::upgrade) {
            return Ok(map);
        }
        let map = Arc::new(Map::new(&self.file, self.at(start), (end - start) as usize, 1)?);
        if end - start <= Tuning::LARGEST_KEPT_MAPPING_BYTES as u64 {
            mappings.recent.truncate(Tuning::KEPT_MAPPINGS - 1);
            mappings.recent.push_front(map.clone());
        }
        mappings.all.retain(|_, map| map.strong_count() != 0);
        mappings.all.insert((start, end), Arc::downgrade(&map));
        Ok(map)
    }
}
