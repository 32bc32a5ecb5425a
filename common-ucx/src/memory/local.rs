//! Local memory that peers may access.

use super::own;
use super::packed_key::PackedKey;
use crate::context::Context;
use crate::error::check;
use crate::{Error, Result};
use ffi_headers::ucx::*;
use std::ptr;
use std::sync::Arc;

/// How memory is registered.
#[derive(Clone, Copy, Debug, Default)]
pub struct MapOptions {
    /// Registers pages on first access, where the transport can.
    pub nonblocking: bool,
    /// UCX detects it if it is not given.
    pub memory_type: Option<MemoryType>,
}

/// The kind of device that holds some memory. It is an integer, since newer libraries have types that older headers
/// lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryType(pub u32);

impl MemoryType {
    /// Ordinary memory, which the CPU can access.
    pub const HOST: Self = Self(UCS_MEMORY_TYPE_HOST);
    /// Memory of an NVIDIA GPU.
    pub const CUDA: Self = Self(UCS_MEMORY_TYPE_CUDA);
    /// Memory of an AMD GPU.
    pub const ROCM: Self = Self(UCS_MEMORY_TYPE_ROCM);
    /// Memory of an Intel GPU.
    pub const ZE_DEVICE: Self = Self(7);
    /// Memory on a network adapter. UCX can allocate it, but no buffer of a program has this type.
    pub(crate) const RDMA: Self = Self(5);

    /// Whether the CPU may load and store it: host memory, and the pinned and managed memory of a GPU's driver.
    pub fn is_addressable(self) -> bool {
        const ZE_HOST: u32 = 6;
        const ZE_MANAGED: u32 = 8;
        matches!(
            self.0,
            UCS_MEMORY_TYPE_HOST | UCS_MEMORY_TYPE_CUDA_MANAGED | UCS_MEMORY_TYPE_ROCM_MANAGED | ZE_HOST | ZE_MANAGED
        )
    }
}

/// How registered memory is going to be used; see [`Memory::advise`].
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub enum Advice {
    /// In no special way.
    Normal = UCP_MADV_NORMAL,
    /// Soon, so that its pages are worth registering now.
    WillNeed = UCP_MADV_WILLNEED,
}

/// Local memory that is registered with UCX, so that peers can access it. The registration ends on drop, and peers must
/// have finished with it by then. From then on, this process's own operations on it fail.
pub struct Memory {
    registration: Arc<Registration>,
    is_allocated: bool,
    address: usize,
    len: usize,
    memory_type: MemoryType,
    is_hidden_from_adapters: bool,
    packed_key: Box<[u8]>,
}

#[derive(Clone, Copy)]
pub(crate) enum Source {
    Existing(usize),
    Allocate,
    AllocateAt(usize),
}

/// The handle is null for empty memory.
pub(crate) struct Registration {
    context: Arc<Context>,
    handle: ucp_mem_h,
}

// SAFETY: UCX locks the context in every call on a memory handle.
unsafe impl Send for Registration {}
// SAFETY: as for `Send`.
unsafe impl Sync for Registration {}

impl Registration {
    /// # Safety
    /// As for [`Pool::map`](crate::Pool::map) or [`Pool::allocate_at`](crate::Pool::allocate_at).
    pub unsafe fn new(context: Arc<Context>, source: Source, len: usize, options: MapOptions) -> Result<Self> {
        let when = |condition: bool, bits: u32| if condition { bits } else { 0 };
        let (address, flags) = match source {
            Source::Existing(address) => (address, 0),
            Source::Allocate => (0, UCP_MEM_MAP_ALLOCATE),
            Source::AllocateAt(address) => (address, UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED),
        };
        let params = ucp_mem_map_params_t {
            field_mask: (UCP_MEM_MAP_PARAM_FIELD_ADDRESS
                | UCP_MEM_MAP_PARAM_FIELD_LENGTH
                | UCP_MEM_MAP_PARAM_FIELD_FLAGS
                | when(options.memory_type.is_some(), UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE))
            .into(),
            address: address as _,
            length: len,
            flags: flags | when(options.nonblocking, UCP_MEM_MAP_NONBLOCK),
            memory_type: options.memory_type.unwrap_or(MemoryType::HOST).0,
            ..Default::default()
        };
        let mut handle = ptr::null_mut();
        if len > 0 {
            // SAFETY: the caller's promise.
            check("mem_map", unsafe { ucp_mem_map(context.handle(), &params, &mut handle) })?;
        }
        Ok(Self { context, handle })
    }

    /// The start and type of the memory.
    pub fn query(&self) -> Result<(usize, MemoryType)> {
        let field_mask = (UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_MEM_TYPE).into();
        let mut attributes = ucp_mem_attr_t { field_mask, ..Default::default() };
        if !self.handle.is_null() {
            // SAFETY: a live handle; UCX fills in only the named fields.
            check("mem_query", unsafe { ucp_mem_query(self.handle, &mut attributes) })?;
        }
        Ok((attributes.address as usize, MemoryType(attributes.mem_type)))
    }

    pub fn pack(&self) -> Result<Box<[u8]>> {
        if self.handle.is_null() {
            return Ok(Box::default());
        }
        // UCX leaves some bytes of a key as `malloc` gave them, so equal registrations could get unequal keys. An
        // allocator soon hands out the block that was freed last, so the key is packed again into a cleared one.
        let (mut cleared, mut tries_left) = (ptr::null_mut(), 4);
        loop {
            let (mut buffer, mut len) = (ptr::null_mut(), 0);
            // SAFETY: a live handle. The buffer holds `len` bytes, and is this call's until its release.
            let key = unsafe {
                check("rkey_pack", ucp_rkey_pack(self.context.handle(), self.handle, &mut buffer, &mut len))?;
                let key = (buffer == cleared || tries_left == 0).then(|| crate::ffi::bytes(buffer, len).into());
                buffer.cast::<u8>().write_bytes(0, len);
                ucp_rkey_buffer_release(buffer);
                key
            };
            if let Some(key) = key {
                return Ok(key);
            }
            cleared = buffer;
            tries_left -= 1;
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if !self.handle.is_null() {
            // SAFETY: a live handle, unmapped once.
            unsafe { ucp_mem_unmap(self.context.handle(), self.handle) };
        }
    }
}

impl Memory {
    /// # Safety
    /// As for [`Registration::new`].
    pub(crate) unsafe fn new(context: Arc<Context>, source: Source, len: usize, options: MapOptions) -> Result<Self> {
        // SAFETY: the caller's promise.
        let registration = Arc::new(unsafe { Registration::new(context, source, len, options) }?);
        let (registered, memory_type) = registration.query()?;
        // UCX may have registered more than was asked for.
        let address = if let Source::Existing(address) = source { address } else { registered };
        let key = PackedKey {
            address: address as u64,
            len: len as u64,
            process: own::process(),
            is_on_device: !memory_type.is_addressable(),
            has_relaxed_order: registration.context.facts.has_relaxed_order,
            ucx: registration.pack()?,
        };
        let adapters = registration.context.facts.adapter_domains;
        let is_hidden_from_adapters = len > 0 && adapters != 0 && key.domains() & adapters == 0;
        let is_allocated = !matches!(source, Source::Existing(_));
        let packed_key = key.encode();
        own::add(&packed_key);
        Ok(Self { registration, is_allocated, address, len, memory_type, is_hidden_from_adapters, packed_key })
    }

    /// The first byte. It is null for an empty allocation.
    pub fn as_ptr(&self) -> *mut u8 {
        self.address as *mut u8
    }

    /// The address by which peers name the first byte.
    pub fn address(&self) -> u64 {
        self.address as u64
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the size is 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Which kind of device holds the memory.
    pub fn memory_type(&self) -> MemoryType {
        self.memory_type
    }

    /// Whether there is an RDMA adapter, but none that takes this memory. UCX registers it all the same. Puts and gets
    /// then need this process's CPU, and atomic operations fail.
    pub fn is_hidden_from_adapters(&self) -> bool {
        self.is_hidden_from_adapters
    }

    /// What a peer passes to [`RemoteMemory::new`](crate::RemoteMemory::new). It includes the address and length.
    pub fn packed_key(&self) -> &[u8] {
        &self.packed_key
    }

    /// Tells UCX how `len` bytes at `offset` are going to be used.
    pub fn advise(&self, offset: usize, len: usize, advice: Advice) -> Result<()> {
        let address = self.address.wrapping_add(offset);
        if offset.checked_add(len).is_none_or(|end| end > self.len) {
            return Err(Error::OutOfRange { address: address as u64, len });
        } else if len == 0 {
            return Ok(());
        }
        let field_mask =
            UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS | UCP_MEM_ADVISE_PARAM_FIELD_LENGTH | UCP_MEM_ADVISE_PARAM_FIELD_ADVICE;
        let mut params = ucp_mem_advise_params_t {
            field_mask: field_mask.into(),
            address: address as _,
            length: len,
            advice: advice as _,
        };
        let Registration { context, handle } = &*self.registration;
        // SAFETY: a live handle, and a range within it.
        check("mem_advise", unsafe { ucp_mem_advise(context.handle(), *handle, &mut params) })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        own::remove(&self.packed_key, self.is_allocated.then(|| self.registration.clone() as _));
    }
}
