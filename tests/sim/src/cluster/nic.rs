//! Access that bypasses the target's CPU: a NIC, and cross-memory attach. Both take time, so races show.

use super::pause;
use super::state::{Cluster, cluster};
use crate::coverage::Seen;
use crate::memory::{Memory, integer};
use osc_proto::Result;
use osc_proto::memory::{Atomic, Block, Foreign, NativeMemory, Remote};
use osc_proto::transport::{NativeFlush, NativePeer};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// What a remote key gives access to.
#[derive(Clone, Copy)]
pub(super) struct KeyRange {
    pub address: u64,
    pub bytes: u64,
}

impl KeyRange {
    pub fn of(memory: &Memory) -> Self {
        Self { address: memory.address(), bytes: memory.len() as u64 }
    }

    pub fn key(self) -> Vec<u8> {
        [self.address.to_le_bytes(), self.bytes.to_le_bytes()].concat()
    }
}

#[derive(Clone)]
pub(super) struct Peer {
    origin: u32,
    window: usize,
    target: u32,
    pending: Arc<AtomicUsize>,
}

impl Peer {
    pub fn new(origin: u32, window: usize, target: u32) -> Self {
        Self { origin, window, target, pending: Arc::default() }
    }

    pub fn reach(&self, range: KeyRange) -> Arc<dyn NativeMemory> {
        Arc::new(Registered { peer: self.clone(), range })
    }

    fn check_alive(&self, cluster: &Cluster) {
        assert!(!cluster.site(self.window, self.target).is_freed.get(), "the NIC reached a window that was freed");
    }

    /// Handlers run while a native call waits.
    fn wait_while(&self, cluster: &Cluster, is_blocked: impl Fn() -> bool) {
        while is_blocked() {
            pause(cluster.latency());
            cluster.process(self.origin).handle_arrivals(cluster);
        }
    }
}

impl NativePeer for Peer {
    fn open(&self, key: &[u8]) -> Result<Arc<dyn NativeMemory>> {
        Ok(self.reach(KeyRange { address: integer(&key[..8]), bytes: integer(&key[8..16]) }))
    }

    fn is_busy(&self) -> bool {
        self.pending.load(Relaxed) != 0
    }

    fn flush(&self) -> Result<Option<NativeFlush>> {
        let peer = self.clone();
        Ok(self.is_busy().then(|| Box::new(move || Ok(!peer.is_busy())) as NativeFlush))
    }
}

struct Registered {
    peer: Peer,
    range: KeyRange,
}

impl Registered {
    fn pointer(&self, address: u64, bytes: usize) -> *mut u8 {
        let is_inside =
            address >= self.range.address && address + bytes as u64 <= self.range.address + self.range.bytes;
        assert!(is_inside, "a native operation goes beyond its remote key");
        address as *mut u8
    }

    /// # Safety
    /// Both pointers are valid for `bytes` until the peer is flushed.
    unsafe fn copy_later(&self, to: *mut u8, from: *const u8, bytes: usize) -> Result<()> {
        let (cluster, peer) = (cluster(), self.peer.clone());
        peer.pending.fetch_add(1, Relaxed);
        cluster.after(cluster.latency(), move |cluster| {
            peer.check_alive(cluster);
            // SAFETY: no flush completes while this is pending.
            unsafe { to.copy_from(from, bytes) };
            peer.pending.fetch_sub(1, Relaxed);
        });
        Ok(())
    }
}

// SAFETY: `pointer` checks every address against the key, and `settle` waits for every copy.
unsafe impl NativeMemory for Registered {
    unsafe fn put(&self, address: u64, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: `pointer` checks the remote side, and the caller vouches for the other.
        unsafe { self.copy_later(self.pointer(address, bytes), from, bytes) }
    }

    unsafe fn get(&self, address: u64, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: as in `put`.
        unsafe { self.copy_later(to, self.pointer(address, bytes), bytes) }
    }

    /// Atomic against the same NIC only: a CPU can get between the read and the write.
    fn atomic(&self, address: u64, bytes: usize, atomic: Atomic, operand: u64) -> Result<u64> {
        Seen::NicAtomic.note();
        let (cluster, cell) = (cluster(), self.pointer(address, bytes));
        let is_busy = &cluster.process(self.peer.target).nic_is_busy;
        pause(cluster.latency());
        self.peer.wait_while(&cluster, || is_busy.replace(true));
        self.peer.check_alive(&cluster);
        // SAFETY: `pointer` has checked the range.
        let old = integer(unsafe { std::slice::from_raw_parts(cell, bytes) });
        let new = match atomic {
            Atomic::Add => old.wrapping_add(operand),
            Atomic::And => old & operand,
            Atomic::Or => old | operand,
            Atomic::Xor => old ^ operand,
            Atomic::SwapIfEqual(expected) if old != expected => old,
            Atomic::Swap | Atomic::SwapIfEqual(_) => operand,
        };
        pause(cluster.latency() / 16);
        // SAFETY: as above.
        unsafe { cell.copy_from(new.to_le_bytes().as_ptr(), bytes) };
        is_busy.set(false);
        Ok(old)
    }

    fn settle(&self) -> Result<()> {
        self.peer.wait_while(&cluster(), || self.peer.is_busy());
        Ok(())
    }
}

pub(super) struct CrossMemory {
    pub target: u32,
}

impl CrossMemory {
    /// Calls `copy` with each block's address, its position in packed order, and its size.
    fn for_each(&self, blocks: &[Block], copy: impl Fn(*mut u8, usize, usize)) -> Result<()> {
        Seen::CrossMemoryCopy.note();
        let (cluster, mut done) = (cluster(), 0);
        pause(cluster.turn(0));
        let sites = cluster.sites.iter().map(|sites| &sites[self.target as usize]).filter(|site| !site.is_freed.get());
        for &Block { address, bytes } in blocks {
            let is_exposed = sites.clone().any(|site| site.memory.offset_of(address, bytes).is_some());
            assert!(is_exposed, "cross-memory attach reached outside the target's windows");
            copy(address as *mut u8, done, bytes);
            done += bytes;
        }
        Ok(())
    }
}

// SAFETY: a read fails unless it has copied every block.
unsafe impl Foreign for CrossMemory {
    unsafe fn read(&self, blocks: &[Block], packed: *mut u8) -> Result<()> {
        // SAFETY: `for_each` checks the blocks, and the caller vouches for `packed`.
        self.for_each(blocks, |block, done, bytes| unsafe { packed.add(done).copy_from(block, bytes) })
    }

    unsafe fn write(&self, blocks: &[Block], packed: *const u8) -> Result<()> {
        // SAFETY: as in `read`.
        self.for_each(blocks, |block, done, bytes| unsafe { block.copy_from(packed.add(done), bytes) })
    }
}

// SAFETY: `for_each` refuses blocks outside the windows of the target.
unsafe impl Remote for CrossMemory {}
