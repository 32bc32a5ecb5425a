//! Registering memory; telling device memory from the host's, and copying it without the CPU touching it.

use super::Pool;
use crate::endpoint::{Action, Endpoint, Key, Mode, Operation, Worker, request};
use crate::memory::{Registration, Source};
use crate::{Error, MapOptions, Memory, MemoryType, Result, host_pages};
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
    /// Registers the caller's host or device memory.
    ///
    /// # Safety
    /// The range stays valid, and peers may read and write it, until the result is dropped. No operation on it is
    /// under way then.
    pub unsafe fn map(&self, start: *mut u8, len: usize, options: MapOptions) -> Result<Memory> {
        if start.is_null() && len > 0 {
            return Err(Error::Invalid("memory at the null address cannot be mapped"));
        }
        // SAFETY: the caller's promise.
        unsafe { Memory::new(self.workers.context()?, Source::Existing(start as usize), len, options) }
    }

    /// Allocates registered memory, shared where UCX can, so that peers on this host need no help to reach it.
    pub fn allocate(&self, len: usize, options: MapOptions) -> Result<Memory> {
        // SAFETY: UCX chooses an unused address.
        unsafe { Memory::new(self.workers.context()?, Source::Allocate, len, options) }
    }

    /// As [`Self::allocate`], at exactly this page-aligned address.
    ///
    /// # Safety
    /// Nothing in use lies in the range: it is replaced.
    pub unsafe fn allocate_at(&self, address: usize, len: usize, options: MapOptions) -> Result<Memory> {
        // SAFETY: the caller's promise.
        unsafe { Memory::new(self.workers.context()?, Source::AllocateAt(address), len, options) }
    }

    /// Whether UCX can use the memory of any device. An adapter's own memory does not count.
    pub fn supports_device_memory(&self) -> bool {
        self.facts.memory_types & !(1 << MemoryType::HOST.0 | 1 << MemoryType::RDMA.0) != 0
    }

    /// Whether UCX can use memory of this type.
    pub fn supports_memory_type(&self, memory_type: MemoryType) -> bool {
        self.facts.memory_types.checked_shr(memory_type.0).is_some_and(|bits| bits & 1 != 0)
    }

    /// Whether put and get are safe with device memory. UCX's older protocols, the default up to 1.15, touch it with
    /// the CPU. `UCX_PROTO_ENABLE=y` selects the newer ones.
    pub fn moves_device_memory(&self) -> bool {
        let copies =
            |resource: &String| ["cuda_copy", "rocm_copy", "ze_copy"].iter().any(|name| resource.starts_with(name));
        self.supports_device_memory() && (self.facts.has_new_protocols || !self.facts.resources.iter().any(copies))
    }

    /// Whether this buffer is device memory, or may be. It costs one test where no device is supported.
    pub fn is_device(&self, start: *const u8, len: usize) -> bool {
        self.supports_device_memory() && len > 0 && self.memory_type(start) != Ok(MemoryType::HOST)
    }

    /// Whether UCX would treat this byte as host memory without asking a driver. It does so for device memory whose
    /// allocation its hooks have missed, and then touches it with the CPU.
    pub fn assumes_host_memory(byte: *const u8) -> bool {
        // SAFETY: the address is only a key, and the output is larger than any version's.
        unsafe { ucs_memtype_cache_lookup(byte.cast(), 1, &mut MemoryInfo::default()) == UCS_ERR_NO_ELEM }
    }

    /// The type of the buffer that holds this byte. Where UCX's cache does not know it, that costs a registration.
    pub fn memory_type(&self, byte: *const u8) -> Result<MemoryType> {
        let (address, mut info) = (byte as usize, MemoryInfo::default());
        // SAFETY: the address is only a key, and the output is larger than any version's.
        let status = unsafe { ucs_memtype_cache_lookup(address as _, 1, &mut info) };
        match status {
            UCS_ERR_NO_ELEM => Ok(MemoryType::HOST),
            // "Unknown" has another number in each version, but is never among the supported types.
            UCS_OK if self.supports_memory_type(MemoryType(info.memory_type)) => Ok(MemoryType(info.memory_type)),
            _ => match self.register(address, 1).and_then(|probe| probe.query()) {
                Ok(found) => Ok(found.1),
                // Read-only host memory cannot be registered.
                Err(_) if host_pages::is_readable(address as u64) => Ok(MemoryType::HOST),
                Err(cause) => Err(cause),
            },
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

    /// As [`Self::copy_from_device`], in the other direction.
    ///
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
        let endpoint = self.loopback()?;
        let registration = self.register(operation.address as usize, operation.len)?;
        let state = endpoint.worker.lock();
        // SAFETY: UCX has just packed the key.
        let (worker, key) = (state.handle()?, unsafe { Key::unpack(&endpoint, &state, &registration.pack()?) }?);
        // SAFETY: the loop below outlasts the operation.
        unsafe { request::start(operation, &key, &state, &mut None) }?;
        endpoint.ensure_flush(&state, endpoint.counters.snapshot().writes);
        while endpoint.worker.has_requests() {
            // SAFETY: the worker is locked and has no handlers, so this thread is not inside it.
            unsafe { ucp_worker_progress(worker) };
        }
        endpoint.check_failure()
    }

    fn loopback(&self) -> Result<Arc<Endpoint>> {
        let mut loopback = self.loopback.lock();
        if let Some(endpoint) = &*loopback {
            return Ok(endpoint.clone());
        }
        let worker = Worker::new(&self.workers.context()?, &self.workers.common, None)?;
        Ok(loopback.insert(Endpoint::connect(&worker, &worker.address()?, Arc::default(), Mode::Plain)?).clone())
    }
}
