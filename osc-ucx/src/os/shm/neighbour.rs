//! Another process on this host, whose arena this one can map.

use super::arena::{Arena, ArenaAddress};
use super::cross_memory::CrossMemory;
use super::file::{FileId, SharedFile};
use super::home::{HEADER_BYTES, Header};
use crate::os::valgrind;
use osc_proto::channel::{CopyHelper, Ring, RingSender, RingTarget};
use osc_proto::memory::{Block, Remote};
use osc_proto::{ErrorClass, Result, Tuning, error};
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;

impl ArenaAddress {
    /// In another PID namespace the path names some other file, which must not even be opened.
    fn open(&self) -> Result<SharedFile> {
        let path = format!("/proc/{}/fd/{}", self.pid, self.descriptor);
        let unreachable = |cause| error!(Shared, "cannot reach {path}: {cause}, and no socket has brought the file");
        if FileId::of(&std::fs::metadata(&path).map_err(unreachable)?) != self.file {
            return Err(unreachable(std::io::Error::other("it belongs to another process")));
        }
        SharedFile::new(File::options().read(true).write(true).open(&path).map_err(unreachable)?)
    }
}

pub struct Neighbour {
    /// It stays open, since the process may close its `/proc` entries at any time.
    pub file: SharedFile,
    address: ArenaAddress,
    pub header: Header,
    memory: Option<Arc<dyn Remote>>,
    /// It is assumed to reach this process if this one reaches it.
    pub copy_helper: Option<CopyHelper>,
    sender: Mutex<Option<Arc<RingSender>>>,
}

/// Neighbours outlive communicators, since each has claimed a ring.
static KNOWN: Mutex<BTreeMap<u64, Arc<Neighbour>>> = Mutex::new(BTreeMap::new());

impl Neighbour {
    /// Frees what is held for spawned processes that have ended: the mappings of their files, and their rings.
    pub fn forget_ended(own: &Arena) {
        KNOWN.lock().retain(|&identity, neighbour| {
            let has_ended = Arc::strong_count(neighbour) == 1 && neighbour.file.is_orphaned();
            !(has_ended && own.take_ring_back(identity))
        });
    }

    /// Takes its file from those that were `handed` over, if it is among them.
    pub fn find(address: &ArenaAddress, handed: &mut Vec<SharedFile>, with_cross_memory: bool) -> Result<Arc<Self>> {
        let mut known = KNOWN.lock();
        if let Some(neighbour) = known.get(&address.identity) {
            return Ok(neighbour.clone());
        }
        let file = handed.extract_if(.., |file| file.id == address.file).next().map_or_else(|| address.open(), Ok)?;
        let header = Header::new(file.view(0, HEADER_BYTES)?.words());
        let memory =
            with_cross_memory.then(|| CrossMemory::attach(address.pid, address.identity_address, address.identity));
        let memory = memory.flatten().map(|memory| Arc::new(memory) as Arc<dyn Remote>);
        let own = Arena::get().filter(|_| memory.is_some()).map(|own| own.address().identity);
        let copy_helper = own.map(|identity| CopyHelper::new(header.desk(), identity, valgrind::expect_foreign_writes));
        let neighbour = Self { file, address: *address, header, memory, copy_helper, sender: Mutex::default() };
        Ok(known.entry(address.identity).or_insert(Arc::new(neighbour)).clone())
    }

    /// The memory of the neighbour with this identity, if cross-memory attach reaches it.
    pub fn memory_of(identity: u64) -> Option<Arc<dyn Remote>> {
        KNOWN.lock().get(&identity)?.memory.clone()
    }

    pub fn identity(&self) -> u64 {
        self.address.identity
    }

    /// Gives this process a descriptor that the neighbour has open. It needs Linux 5.6, and the same permission as
    /// cross-memory attach.
    pub fn copy_descriptor(&self, number: u32) -> Result<OwnedFd> {
        let copy = || {
            let process = pidfd_open(Pid::from_raw(self.address.pid as i32).ok_or(Errno::SRCH)?, PidfdFlags::empty())?;
            let copy = |number: u32| pidfd_getfd(&process, number as i32, PidfdGetfdFlags::empty());
            // In another PID namespace, the number is that of some other process.
            if FileId::of(&File::from(copy(self.address.descriptor)?).metadata()?) != self.address.file {
                return Err(Errno::SRCH.into());
            }
            Ok(copy(number)?)
        };
        copy()
            .map_err(|cause: std::io::Error| error!(Shared, "cannot get the descriptor of its device memory: {cause}"))
    }

    pub fn has_cross_memory(&self) -> bool {
        self.memory.is_some()
    }

    /// Whether cross-memory attach is allowed, but is refused at this address, although the process has memory there.
    pub fn hides(&self, address: u64) -> bool {
        // SAFETY: one byte is read into one byte.
        let read = self.memory.as_ref().map(|memory| unsafe { memory.read(&[Block { address, bytes: 1 }], &mut 0) });
        matches!(read, Some(Err(error)) if error.class() == ErrorClass::Refused)
    }

    /// The ring to this neighbour, which all windows share.
    pub fn sender(&self, tuning: &Tuning) -> Result<Arc<RingSender>> {
        let mut sender = self.sender.lock();
        match &*sender {
            Some(sender) => Ok(sender.clone()),
            None => Ok(sender.insert(self.claim_ring(tuning)?).clone()),
        }
    }

    fn claim_ring(&self, tuning: &Tuning) -> Result<Arc<RingSender>> {
        let (index, offset) = Arena::get()
            .and_then(|own| self.header.ring_for(own.address().identity))
            .ok_or_else(|| error!(NoMemory, "the target has no ring left for this process"))?;
        if self.address.reserves != 0 {
            self.file.reserve(offset, Ring::BYTES)?;
        }
        let view = self.file.view(offset, Ring::BYTES)?;
        self.header.announce_ring(index);
        let (heartbeat, memory) = (self.header.heartbeat(), self.memory.clone());
        let bell = self.header.bell();
        let wake = Box::new(move || bell.ring());
        let target = RingTarget {
            heartbeat,
            doorbell: self.header.doorbell(index),
            neighbours: KNOWN.lock().len(),
            memory,
            wake,
            clock: crate::os::now,
            patience_ns: tuning.ring_patience_ns,
        };
        // SAFETY: the neighbour has provided the range as this process's ring, and a `Neighbour` claims it once.
        Ok(RingSender::new(unsafe { Ring::new(view.words()) }, target))
    }
}
