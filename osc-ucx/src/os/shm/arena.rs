//! This process's shared file: its header, the rings on which neighbours send, and the memory that windows take.

use super::attention::{Attention, set_bits};
use super::file::{FileId, SharedFile};
use super::home::{HEADER_BYTES, Header, MAX_RINGS};
use super::map::no_memory;
use super::ranges::{Lease, Ranges};
use crate::os::pages;
use osc_proto::channel::{Desk, Ring};
use osc_proto::memory::{Area, Backing};
use osc_proto::{Result, error};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Every allocation is aligned to this.
const ALIGNMENT: usize = 128;
/// Under a file size limit, window memory may fill seven eighths of the file. The rest is for state regions, which
/// cannot live elsewhere.
const EIGHTHS_FOR_DATA: u64 = 7;
const EIGHTHS_FOR_STATE: u64 = 8;
/// `MPI_Alloc_mem` does well enough with other memory, so it leaves half to windows.
const EIGHTHS_FOR_POOL: u64 = 4;

/// How to find a process's arena. All zeros for a process that has none.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct ArenaAddress {
    pub identity: u64,
    pub identity_address: u64,
    pub file: FileId,
    pub pid: u32,
    pub descriptor: u32,
    pub reserves: u64,
}

pub struct Arena {
    pub file: SharedFile,
    directory: Option<PathBuf>,
    pub header: Header,
    pub desk: Desk,
    attention: Attention,
    /// This process's identity, then a word that neighbours may overwrite, to test cross-memory attach. Both are in
    /// private memory: a neighbour that has the same process number and has mapped the file could find them in itself.
    identity: [AtomicU64; 2],
    /// Pages are reserved when they are promised, since the user's directory may fill up.
    reserves: bool,
    /// The process that made the file. A forked child has this arena too, but must free nothing in it.
    owner: u32,
    ranges: Mutex<Ranges>,
    senders: Mutex<Senders>,
    rings: Box<[OnceLock<(Ring, Lease)>]>,
}

/// Which processes have which of the arena's rings.
#[derive(Default)]
struct Senders {
    /// The index of each one's ring, by its identity.
    living: BTreeMap<u64, usize>,
    /// The indices of the rings whose senders have ended.
    spare: Vec<usize>,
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
        let (file, mut ranges) = (SharedFile::create(directory)?, Ranges::default());
        let home = ranges.lease(&file, HEADER_BYTES, EIGHTHS_FOR_STATE)?.ok_or_else(|| past_the_limit(HEADER_BYTES))?;
        file.reserve(home.offset, HEADER_BYTES)?;
        let header = Header::new(home.view.words());
        Ok(Self {
            identity: [crate::os::random_id().into(), 0.into()],
            file,
            directory: directory.map(Path::to_owned),
            desk: header.desk(),
            attention: Attention::default(),
            header,
            reserves: directory.is_some(),
            owner: std::process::id(),
            ranges: Mutex::new(ranges),
            senders: Mutex::default(),
            rings: (0..MAX_RINGS).map(|_| OnceLock::new()).collect(),
        })
    }

    /// What a neighbour needs to find this arena.
    pub fn address(&'static self) -> ArenaAddress {
        ArenaAddress {
            identity: self.identity[0].load(Relaxed),
            identity_address: self.identity.as_ptr() as u64,
            file: self.file.id,
            pid: std::process::id(),
            descriptor: self.file.descriptor().as_raw_fd() as u32,
            reserves: self.reserves.into(),
        }
    }

    /// Makes sure that there is a ring for the process with the identity `sender`. It takes no page until it is used.
    /// False if there is no room.
    pub fn provide_ring(&self, sender: u64) -> bool {
        let mut senders = self.senders.lock();
        if senders.living.contains_key(&sender) {
            return true;
        }
        let index = senders.spare.pop().unwrap_or(senders.living.len());
        let Some((_, lease)) = self.ring_at(index) else { return false };
        self.header.provide_ring(index, lease.offset, sender);
        senders.living.insert(sender, index);
        true
    }

    /// The ring of this index, which the first call makes. The caller has locked the senders.
    fn ring_at(&self, index: usize) -> Option<&(Ring, Lease)> {
        let slot = self.rings.get(index)?;
        slot.get().or_else(|| {
            let lease = self.lease(Ring::BYTES, EIGHTHS_FOR_DATA).ok()??;
            // SAFETY: the lease is zeroed and never ends, and only the neighbour that it is provided for sends on it.
            Some(slot.get_or_init(|| (unsafe { Ring::new(lease.view.words()) }, lease)))
        })
    }

    /// Frees the pages of the ring of a `sender` that has ended, and keeps the ring for the next process.
    /// Returns false if the ring still holds a batch, so that the caller must try again later.
    pub(super) fn take_ring_back(&self, sender: u64) -> bool {
        let mut senders = self.senders.lock();
        let Some(&index) = senders.living.get(&sender) else { return true };
        // A thread may be applying a batch that the sender has left. No thread writes to a ring that has none.
        let Some((_, lease)) = self.rings[index].get().filter(|(ring, _)| !self.is_busy(index, ring)) else {
            return false;
        };
        self.header.withdraw_ring(index);
        // SAFETY: a lease is of whole pages. A thread that still looks at the ring finds no work in its zeros.
        unsafe { self.file.discard(lease.offset, &lease.view) };
        senders.living.remove(&sender);
        senders.spare.push(index);
        true
    }

    /// A ring that was never announced is not read, since it may have no pages.
    fn is_busy(&self, index: usize, ring: &Ring) -> bool {
        self.header.is_announced(index) && ring.has_work()
    }

    /// Visits all rings that have a batch for this process.
    pub fn for_each_busy_ring(&self, mut visit: impl FnMut(&Ring)) {
        for (group, (in_use, _)) in self.header.groups().enumerate() {
            set_bits(in_use).filter_map(|bit| self.busy_ring(64 * group + bit)).for_each(&mut visit);
        }
    }

    /// The same for a rank that is inside MPI, and will soon look again. It may miss a ring that has long been idle.
    #[inline]
    pub fn look_at_rings(&self, mut visit: impl FnMut(&Ring)) {
        self.attention.look(&self.header, |index| self.busy_ring(index).map(&mut visit).is_some());
    }

    #[inline]
    fn busy_ring(&self, index: usize) -> Option<&Ring> {
        self.rings[index].get().map(|(ring, _)| ring).filter(|ring| ring.has_work())
    }

    /// Zeroed memory that neighbours can map, for a state region or a region log.
    pub fn allocate(&'static self, bytes: usize) -> Result<Allocation> {
        self.allocate_within(bytes, EIGHTHS_FOR_STATE)?.ok_or_else(|| past_the_limit(bytes))
    }

    /// The same for window memory. None if the file size limit leaves no room for it.
    pub fn allocate_data(&'static self, bytes: usize) -> Result<Option<Allocation>> {
        self.allocate_within(bytes, EIGHTHS_FOR_DATA)
    }

    /// The same for `MPI_Alloc_mem`. None also where pages are reserved, and so are scarce.
    pub(super) fn allocate_slab(&'static self, bytes: usize) -> Option<Allocation> {
        if self.reserves { None } else { self.allocate_within(bytes, EIGHTHS_FOR_POOL).ok()? }
    }

    /// A file beside this one, for memory that must be shared and that [`Self::allocate_data`] has no room for.
    pub fn separate_file(&self, bytes: usize) -> Result<SharedFile> {
        let file = SharedFile::create(self.directory.as_deref())?;
        file.grow(bytes as u64)?;
        if self.reserves {
            file.reserve(0, bytes)?;
        }
        Ok(file)
    }

    fn allocate_within(&'static self, bytes: usize, eighths: u64) -> Result<Option<Allocation>> {
        if !pages::would_grant(bytes) {
            return Err(refused(bytes));
        }
        let Some(lease) = self.lease(bytes, eighths)? else { return Ok(None) };
        let (start, offset) = (lease.view.address() as *mut u8, lease.offset);
        // SAFETY: the lease keeps the range mapped, and nobody else in this process has it.
        let area = unsafe { Area::new(start, bytes, Backing::Shared, Some(Arc::new(Leased(self, Some(lease))))) };
        if self.reserves {
            self.file.reserve(offset, bytes)?;
        }
        Ok(Some(Allocation { area, offset }))
    }

    /// Its first `bytes` are zero.
    fn lease(&self, bytes: usize, eighths: u64) -> Result<Option<Lease>> {
        let Some(lease) = self.ranges.lock().lease(&self.file, bytes, eighths)? else { return Ok(None) };
        // SAFETY: the range is mapped, and nobody else has it.
        unsafe { (lease.view.address() as *mut u8).write_bytes(0, lease.dirty_bytes.min(bytes)) };
        Ok(Some(Lease { dirty_bytes: lease.dirty_bytes.max(bytes), ..lease }))
    }
}

fn past_the_limit(bytes: usize) -> osc_proto::Error {
    no_memory("create", bytes, "the file size limit (ulimit -f) is too low")
}

fn refused(bytes: usize) -> osc_proto::Error {
    error!(NoMemory, "the system refuses this process {bytes} bytes of memory")
}

/// Zeroed memory for a state region, a window or a region log. It lasts while any part of its area is in use.
pub struct Allocation {
    pub area: Area,
    /// Where shared memory lies in this process's file.
    pub offset: u64,
}

impl Allocation {
    /// Memory that no neighbour can map.
    pub fn private(bytes: usize) -> Result<Self> {
        let room = pages::allocate_private(bytes.saturating_add(ALIGNMENT)).ok_or_else(|| refused(bytes))?;
        let skipped = room.address().next_multiple_of(ALIGNMENT as u64) - room.address();
        Ok(Self { area: room.part(skipped, bytes as u64), offset: 0 })
    }
}

/// The lease is None only during the drop.
struct Leased(&'static Arena, Option<Lease>);

impl Drop for Leased {
    fn drop(&mut self) {
        let Self(arena, lease) = self;
        // Where pages are reserved, they are scarce, and the next user could not clear a hole safely.
        if let Some(lease) = lease.take().filter(|_| arena.owner == std::process::id()) {
            arena.ranges.lock().give_back(&arena.file, lease, !arena.reserves);
        }
    }
}

#[test]
fn the_rings_of_ended_senders_serve_later_ones() {
    let arena = Arena::new(None).unwrap();
    assert!(arena.provide_ring(1));
    for sender in 2..2 * MAX_RINGS as u64 {
        assert!(arena.provide_ring(sender));
        let (index, offset) = arena.header.ring_for(sender).unwrap();
        let words = arena.file.view(offset, Ring::BYTES).unwrap().words();
        assert_eq!((index, words[1].swap(sender, Relaxed)), (1, 0));
        arena.header.announce_ring(index);
        arena.take_ring_back(sender);
    }
    assert_eq!(arena.header.ring_for(1).map(|(index, _)| index), Some(0));
}
