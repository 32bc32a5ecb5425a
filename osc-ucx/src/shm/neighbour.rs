//! Another process on this host, whose arena this one can map.

use super::Location;
use super::arena::{CHUNK_BYTES, reserve};
use super::cross_memory::CrossMemory;
use super::home::{HEADER_BYTES, Header, MAX_RINGS, ring_offset};
use super::map::Map;
use osc_proto::memory::{Block, Foreign, SharedWords};
use osc_proto::message::{self, Outbox, Ring};
use osc_proto::platform::ReadWords;
use osc_proto::{Result, error};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, OnceLock};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// How to find a process's arena. All zeros for a process that has none.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Calling {
    pub identity: u64,
    pub identity_address: u64,
    pub device: u64,
    pub inode: u64,
    pub pid: u32,
    pub descriptor: u32,
    pub reserves: u64,
}

impl Calling {
    /// In another PID namespace the path names some other file, which must not even be opened.
    fn path(&self) -> Result<String> {
        let path = format!("/proc/{}/fd/{}", self.pid, self.descriptor);
        match std::fs::metadata(&path) {
            Ok(file) if (file.dev(), file.ino()) == (self.device, self.inode) => Ok(path),
            Ok(_) => Err(error!(Shared, "{path} belongs to another process")),
            Err(cause) => Err(error!(Shared, "cannot reach {path}: {cause}")),
        }
    }

    /// A view, at a multiple of `alignment`, of a block that starts on a page.
    pub fn view_aligned(&self, location: Location, bytes: usize, alignment: usize) -> Result<View> {
        let (map, offset) = Map::aligned(&self.open()?, location.offset(), bytes, alignment)?;
        Ok(View { map: Arc::new(map), offset, bytes })
    }

    fn open(&self) -> Result<File> {
        let path = self.path()?;
        File::options()
            .read(true)
            .write(true)
            .open(&path)
            .map_err(|cause| error!(Shared, "cannot open {path}: {cause}"))
    }
}

pub struct Neighbour {
    pub calling: Calling,
    home: Arc<Map>,
    memory: Option<Arc<dyn Foreign>>,
    chunks: Mutex<BTreeMap<u64, Arc<Map>>>,
    outbox: Mutex<Option<Arc<Outbox>>>,
    /// Kept, so that a failure to map the ring does not use up another at each try.
    ring_index: OnceLock<Option<usize>>,
}

/// Neighbours outlive communicators, since each has claimed a ring.
static KNOWN: Mutex<BTreeMap<u64, Arc<Neighbour>>> = Mutex::new(BTreeMap::new());

/// A neighbour's block, mapped here.
pub struct View {
    map: Arc<Map>,
    offset: usize,
    bytes: usize,
}

impl View {
    pub fn start(&self) -> *mut u8 {
        self.map.at(self.offset, self.bytes).expect("a view is checked when it is made")
    }

    /// # Safety
    /// The view outlives every use of the result.
    pub unsafe fn words(&self, count: usize) -> SharedWords {
        assert!(8 * count <= self.bytes);
        // SAFETY: as the caller promises.
        unsafe { self.map.words(self.offset, 8 * count) }
    }
}

impl Neighbour {
    /// Lets neighbours attach to this process.
    pub fn permit_cross_memory() {
        CrossMemory::permit();
    }

    pub fn find(calling: &Calling, with_cross_memory: bool) -> Result<Arc<Self>> {
        let mut known = KNOWN.lock();
        if let Some(neighbour) = known.get(&calling.identity) {
            return Ok(neighbour.clone());
        }
        // Without this, the memory of spawned processes that have ended would stay mapped.
        known.retain(|_, neighbour| Arc::strong_count(neighbour) > 1 || neighbour.calling.path().is_ok());
        let home = Arc::new(Map::of_file(&calling.open()?, 0, HEADER_BYTES)?);
        let memory =
            with_cross_memory.then(|| CrossMemory::probe(calling.pid, calling.identity_address, calling.identity));
        let memory = memory.flatten().map(|memory| Arc::new(memory) as Arc<dyn Foreign>);
        let neighbour = Self {
            calling: *calling,
            home,
            memory,
            chunks: Mutex::default(),
            outbox: Mutex::default(),
            ring_index: OnceLock::new(),
        };
        Ok(known.entry(calling.identity).or_insert(Arc::new(neighbour)).clone())
    }

    pub fn has_cross_memory(&self) -> bool {
        self.memory.is_some()
    }

    /// Whether cross-memory attach is allowed, but fails at this address.
    pub fn hides(&self, address: u64) -> bool {
        // SAFETY: one byte is read into one byte.
        self.memory
            .as_ref()
            .is_some_and(|memory| unsafe { memory.read(&[Block { address, bytes: 1 }], &mut 0) }.is_err())
    }

    pub fn view(&self, location: Location, bytes: usize) -> Result<View> {
        if location.is_alone() {
            return Ok(View {
                map: Arc::new(Map::of_file(&self.calling.open()?, location.offset(), bytes)?),
                offset: 0,
                bytes,
            });
        }
        let offset = location.offset() as usize % CHUNK_BYTES;
        let (chunk, mut chunks) = (location.offset() - offset as u64, self.chunks.lock());
        let map = match chunks.get(&chunk) {
            Some(map) => map.clone(),
            None => chunks
                .entry(chunk)
                .or_insert(Arc::new(Map::of_file(&self.calling.open()?, chunk, CHUNK_BYTES)?))
                .clone(),
        };
        map.at(offset, bytes).ok_or_else(|| error!(Other, "a neighbour's block of {bytes} bytes leaves its chunk"))?;
        Ok(View { map, offset, bytes })
    }

    /// The ring to this neighbour, which all windows share.
    pub fn outbox(&self) -> Result<Arc<Outbox>> {
        let mut outbox = self.outbox.lock();
        match &*outbox {
            Some(outbox) => Ok(outbox.clone()),
            None => Ok(outbox.insert(self.claim_ring()?).clone()),
        }
    }

    fn claim_ring(&self) -> Result<Arc<Outbox>> {
        // SAFETY: the header is used only in this function.
        let header = unsafe { Header::of(&self.home) };
        let file = self.calling.open()?;
        let index = self
            .ring_index
            .get_or_init(|| header.claim_ring())
            .ok_or_else(|| error!(NoMemory, "the target has {MAX_RINGS} rings already"))?;
        let offset = ring_offset(index) as u64;
        if self.calling.reserves != 0 {
            reserve(&file, offset, Ring::BYTES)?;
        }
        let map = Map::of_file(&file, offset, Ring::BYTES)?;
        // SAFETY: the outbox keeps both mappings, as `owner`.
        let (ring, heartbeat) = unsafe { (map.words(0, Ring::BYTES), self.home.words(Header::heartbeat_offset(), 8)) };
        header.announce_ring(index);
        Ok(Outbox::for_ring(message::Neighbour {
            ring: Ring::new(ring),
            heartbeat,
            memory: self.memory.clone(),
            clock: crate::progress::now,
            owner: Some(Box::new((map, self.home.clone()))),
        }))
    }
}

impl ReadWords for View {
    fn read(&self, first: usize, words: &mut [u64]) -> Result<()> {
        // SAFETY: the words are used only in this call.
        unsafe { self.words(self.bytes / 8) }.read(first, words)
    }
}
