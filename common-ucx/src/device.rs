//! Device memory: telling it from host memory, and copying without the CPU touching it.

use crate::link::{Link, Mode};
use crate::memory::{Registration, Source};
use crate::operation::{Action, Key, Operation};
use crate::worker::Worker;
use crate::{MapOptions, MemoryType, Pool, Result, flight};
use ffi_headers::ucx::*;
use std::ffi::c_void;
use std::sync::Arc;

/// `ucs_memory_info_t`, which grows between versions, with room to spare.
#[repr(C)]
#[derive(Default)]
struct MemoryInfo {
    memory_type: u32,
    rest: [u64; 31],
}

unsafe extern "C" {
    fn ucs_memtype_cache_lookup(address: *const c_void, size: usize, info: *mut MemoryInfo) -> ucs_status_t;
}

impl Pool {
    /// Whether UCX can use any memory but the host's.
    pub fn supports_device_memory(&self) -> bool {
        self.memory_types & !(1 << MemoryType::HOST.0) != 0
    }

    /// Whether this buffer is device memory. It costs one test where no device is supported.
    pub fn is_device(&self, start: *const u8, len: usize) -> bool {
        self.supports_device_memory() && len > 0 && self.memory_type(start as usize, len) != MemoryType::HOST
    }

    fn memory_type(&self, address: usize, len: usize) -> MemoryType {
        let mut info = MemoryInfo::default();
        // SAFETY: the address is only a key, and the output is larger than any version's.
        let status = unsafe { ucs_memtype_cache_lookup(address as _, len, &mut info) };
        // "Unknown" has another number in each version, but is never among the supported types.
        let known = self.memory_types.checked_shr(info.memory_type).is_some_and(|bits| bits & 1 != 0);
        match status {
            UCS_ERR_NO_ELEM => MemoryType::HOST,
            UCS_OK if known => MemoryType(info.memory_type),
            // One byte has the type of its buffer. What cannot be registered is read-only host memory.
            _ => self.register(address, 1).and_then(|probe| probe.query()).map_or(MemoryType::HOST, |found| found.1),
        }
    }

    fn register(&self, address: usize, len: usize) -> Result<Registration> {
        let options = MapOptions { nonblocking: true, ..MapOptions::default() };
        // SAFETY: the key never leaves this process, so only our own copies reach the memory.
        unsafe { Registration::new(self.workers.context()?, Source::Existing(address), len, options) }
    }

    /// Copies through a private worker, so it progresses nothing else and may be called from a handler.
    ///
    /// # Safety
    /// `device` is valid for `host.len()` bytes.
    pub unsafe fn copy_from_device(&self, host: &mut [u8], device: *const u8) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.copy(Operation { action: Action::Get(host.as_mut_ptr()), address: device as u64, len: host.len() })
        }
    }

    /// # Safety
    /// As for [`Self::copy_from_device`].
    pub unsafe fn copy_to_device(&self, device: *mut u8, host: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(Operation { action: Action::Put(host.as_ptr()), address: device as u64, len: host.len() }) }
    }

    /// # Safety
    /// Both sides are valid during the call.
    unsafe fn copy(&self, operation: Operation) -> Result<()> {
        if operation.len == 0 {
            return Ok(());
        }
        let link = self.loopback()?;
        let registration = self.register(operation.address as usize, operation.len)?;
        let state = link.worker.lock();
        let (worker, key) = (state.handle()?, Key::unpack(&link, &state, &registration.pack()?)?);
        // SAFETY: the loop below outlasts the operation.
        unsafe { flight::start(operation, &key, &state, &mut None) }?;
        link.cover(&state, link.ledger.mark().writes);
        while link.worker.has_requests() {
            // SAFETY: the worker is locked and has no handlers, so this thread is not inside it.
            unsafe { ucp_worker_progress(worker) };
        }
        link.healthy()
    }

    fn loopback(&self) -> Result<Arc<Link>> {
        let mut loopback = self.loopback.lock();
        if let Some(link) = &*loopback {
            return Ok(link.clone());
        }
        let worker = Worker::new(&self.workers.context()?, &self.workers.common, None)?;
        Ok(loopback.insert(Link::connect(&worker, &worker.address()?, Arc::default(), Mode::Plain)?).clone())
    }
}
