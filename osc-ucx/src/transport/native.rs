//! Native put, get and atomics.

use super::ucx_error;
use crate::device::{Device, context_for_ucx};
use crate::os::pages::has_holes;
use common_ucx::{AtomicOp, Completion, MapOptions, Peer, Pool, RemoteMemory, Word};
use osc_proto::memory::{Area, Atomic, Backing, NativeFlush, NativeMemory, NativeWords, Registration, WriteOrder};
use osc_proto::transport::NativePeer;
use osc_proto::{Result, error};
use std::sync::Arc;

/// Lets peers reach `area`, which is not empty, natively.
pub fn register(pool: &Pool, device: Option<&Device>, area: Area) -> Result<Registration> {
    // An adapter would pin the pages up to the first hole, and UCX would then log an error.
    if area.backing() != Backing::Device && has_holes(&area) {
        return Err(error!(Other, "some of its addresses have no memory"));
    }
    let _context = device.and_then(|_| context_for_ucx());
    let device = device.filter(|_| area.backing() == Backing::Device);
    if let Some(cure) = device.and_then(|device| device.cure_for(area.address())) {
        return Err(error!(Other, "this UCX cannot move device memory: {cure}"));
    }
    let _context = device.map(Device::lend_to_ucx);
    // SAFETY: the handle keeps the area until the memory is unmapped. The program's own memory lasts until it is
    // detached or its window is freed, and both drop the registration.
    let memory = unsafe { pool.map(area.address() as *mut u8, area.bytes() as usize, MapOptions::default()) };
    let memory = memory.map_err(|cause| error!(Other, "{cause}; raise the memlock limit, ulimit -l"))?;
    // That is so for managed memory on most machines, and for device memory without GPUDirect.
    if memory.is_hidden_from_adapters() {
        return Err(error!(Other, "the adapter does not take memory of this kind"));
    }
    Ok(Registration {
        key: memory.packed_key().to_vec(),
        handle: Some(Box::new((memory, area.clone()))),
        location: None,
        area,
    })
}

/// One rank of a window.
pub struct Native {
    pub peer: Arc<Peer>,
    pub rank: u32,
}

impl Native {
    /// The memory of a packed key, as words.
    pub fn open_words(&self, key: &[u8]) -> Result<NativeWords> {
        let memory = RemoteMemory::new(self.peer.clone(), key).map_err(ucx_error)?;
        let address = memory.address();
        Ok(NativeWords { memory: Arc::new(Remote { memory, peer: self.peer.clone() }), address, rank: self.rank })
    }
}

/// Gives None if the work is over already.
fn unless_over(mut work: Completion) -> Result<Option<NativeFlush>> {
    let is_over = work.poll().map_err(ucx_error)?;
    Ok((!is_over).then(|| Box::new(move || work.poll().map_err(ucx_error)) as NativeFlush))
}

impl NativePeer for Native {
    fn open(&self, key: &[u8]) -> Result<Arc<dyn NativeMemory>> {
        Ok(self.open_words(key)?.memory)
    }

    fn is_busy(&self) -> bool {
        !matches!(self.peer.flush().poll(), Ok(true))
    }

    fn flush(&self) -> Result<Option<NativeFlush>> {
        unless_over(self.peer.flush())
    }
}

struct Remote {
    memory: RemoteMemory,
    peer: Arc<Peer>,
}

/// UCX's form of an operation, or else the value that a compare-and-swap expects.
fn opcode(atomic: Atomic) -> Result<AtomicOp, u64> {
    match atomic {
        Atomic::SwapIfEqual(expected) => Err(expected),
        Atomic::Add => Ok(AtomicOp::Add),
        Atomic::And => Ok(AtomicOp::And),
        Atomic::Or => Ok(AtomicOp::Or),
        Atomic::Xor => Ok(AtomicOp::Xor),
        Atomic::Swap => Ok(AtomicOp::Swap),
    }
}

impl Remote {
    /// # Safety
    /// `old` is writable until the operation is complete.
    unsafe fn start<T: Word>(
        &self,
        address: u64,
        atomic: Atomic,
        operand: u64,
        old: *mut T,
        narrow: fn(u64) -> T,
    ) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        let started = unsafe {
            match opcode(atomic) {
                Ok(op) => self.memory.fetch_nb(op, narrow(operand), address, old, None),
                Err(expected) => self.memory.compare_swap_nb(narrow(expected), narrow(operand), address, old, None),
            }
        };
        started.map(drop).map_err(ucx_error)
    }
}

// SAFETY: `RemoteMemory` refuses addresses outside its key, and a flush of the peer covers all of its operations.
unsafe impl NativeMemory for Remote {
    unsafe fn put(&self, address: u64, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.memory.put_nbi(from, bytes, address) }.map_err(ucx_error)
    }

    unsafe fn get(&self, address: u64, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.memory.get_nbi(to, bytes, address) }.map_err(ucx_error)
    }

    fn atomic(&self, address: u64, atomic: Atomic, operand: u64, idle: &mut dyn FnMut()) -> Result<u64> {
        match opcode(atomic) {
            Ok(op) => self.memory.fetch(op, operand, address, idle),
            Err(expected) => self.memory.compare_swap(expected, operand, address, idle),
        }
        .map_err(ucx_error)
    }

    unsafe fn start_atomic(
        &self,
        address: u64,
        bytes: usize,
        atomic: Atomic,
        operand: u64,
        old: *mut u8,
    ) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe {
            match bytes {
                4 => self.start(address, atomic, operand, old.cast(), |word| word as u32),
                _ => self.start(address, atomic, operand, old.cast(), |word| word),
            }
        }
    }

    fn start_put_word(&self, address: u64, value: u64) -> Result<()> {
        let word = Arc::new(value);
        let from = Arc::as_ptr(&word).cast();
        // SAFETY: the callback keeps the word until the put is complete locally.
        unsafe { self.memory.put_nb(from, 8, address, Some(Box::new(|_| drop(word)))) }.map(drop).map_err(ucx_error)
    }

    fn start_read_back(&self, address: u64) -> Result<()> {
        self.memory.read_back_nb(address).map_err(ucx_error)
    }

    fn write_order(&self) -> WriteOrder {
        match (self.memory.is_on_device(), self.memory.has_relaxed_order()) {
            (true, _) => WriteOrder::OnDevice,
            (false, true) => WriteOrder::Relaxed,
            (false, false) => WriteOrder::Strict,
        }
    }

    fn post_add(&self, address: u64, amount: u64) -> Result<Option<NativeFlush>> {
        unless_over(self.memory.post_nb(AtomicOp::Add, amount, address, None).map_err(ucx_error)?)
    }

    fn flush(&self, has_atomics: bool) -> Result<Option<NativeFlush>> {
        unless_over(if has_atomics { self.peer.flush_reads_too() } else { self.peer.flush() })
    }
}
