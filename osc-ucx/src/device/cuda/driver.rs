//! Asking the driver about memory and streams, and finding the GPU that serves them.

use super::api::{self, Api, Context, Status, attribute};
use super::gpu::CudaGpu;
use crate::device::maker::{Kind, Maker};
use common_ucx::host_pages;
use osc_proto::memory::{Block, Gpu, Rectangle, Stream};
use osc_proto::{Result, error};
use parking_lot::{Mutex, RwLock};
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

pub struct Cuda {
    pub(super) api: Api,
    /// That of the device memory which was last seen.
    pub(super) last_context: AtomicUsize,
    /// By a device's number, for memory that belongs to no context.
    pub(super) primary_contexts: Mutex<BTreeMap<c_int, Context>>,
    /// The end of each mapping of another process's memory, by its start, and the context that has opened it. The
    /// driver would name the owner's GPU instead.
    pub(super) opened: RwLock<BTreeMap<u64, (u64, Context)>>,
    /// By context and its identity.
    gpus: Mutex<BTreeMap<(Context, u64), Arc<CudaGpu>>>,
}

impl Cuda {
    pub fn load() -> Option<&'static Self> {
        static CUDA: LazyLock<Option<Cuda>> = LazyLock::new(|| {
            let (last_context, primary_contexts, opened, gpus) = Default::default();
            Some(Cuda { api: Api::load()?, last_context, primary_contexts, opened, gpus })
        });
        CUDA.as_ref()
    }

    /// An attribute of the memory at `address`, which must have the type `T`.
    pub(super) fn attribute<T: Default + Into<u64>>(&self, attribute: c_int, address: u64) -> Option<u64> {
        let mut answer = T::default();
        // SAFETY: the answer has the type of its attribute, and the address is only a key.
        let status = unsafe { (self.api.get_attributes)(1, &attribute, &(&raw mut answer).cast(), address) };
        (status == Status::SUCCESS).then(|| answer.into())
    }

    /// `cudaMemcpy` and `cudaMemset` can return before they are complete, and our stream does not wait for them. Marking
    /// the allocation waits for those that came before, and makes later ones complete. Memory of pools and of `cuMemCreate`
    /// cannot be marked, so its whole context is. Before CUDA 12.1 that fails too, and every call waits.
    fn settle(&'static self, address: u64, context: Context) -> Result<()> {
        if self.attribute::<u32>(attribute::SYNC_MEMOPS, address).is_some_and(|is_marked| is_marked != 0) {
            return Ok(());
        }
        // Loading the kernels may wait for the program's. So it comes with the first memory, and not on a helper thread.
        let (_current, mut flags) = (self.gpu(context)?.enter()?, 0);
        // SAFETY: the attribute is a flag, the address is device memory, and stream 0 is the context's default one.
        unsafe {
            let is_marked = (self.api.set_attribute)(&1, attribute::SYNC_MEMOPS, address) == Status::SUCCESS;
            let has_flags = (self.api.get_flags)(&mut flags) == Status::SUCCESS;
            if is_marked || flags & api::CONTEXT_SYNC_MEMOPS != 0 {
                return Ok(());
            }
            (self.api.await_stream)(0).check("cuStreamSynchronize")?;
            _ = has_flags.then(|| (self.api.set_flags)(flags & !api::CONTEXT_MAP_HOST | api::CONTEXT_SYNC_MEMOPS));
        }
        Ok(())
    }

    /// The kind of the memory, and its context if it is a device's.
    pub(super) fn describe(&self, address: u64) -> Result<(Kind, Option<Context>)> {
        let (mut memory_type, mut is_managed, mut context, mut device) = (0, 0u32, 0, 0);
        let wanted = [attribute::MEMORY_TYPE, attribute::IS_MANAGED, attribute::CONTEXT, attribute::DEVICE_ORDINAL];
        let answers = [
            (&raw mut memory_type).cast(),
            (&raw mut is_managed).cast(),
            (&raw mut context).cast(),
            (&raw mut device).cast(),
        ];
        // SAFETY: each answer has the type of its attribute, and the address is only a key.
        let status = unsafe { (self.api.get_attributes)(4, wanted.as_ptr(), answers.as_ptr(), address) };
        // Until the program starts the driver, there is no device memory.
        if status == Status::NOT_INITIALIZED {
            return Ok((Kind::Host, None));
        }
        status.check("cuPointerGetAttributes")?;
        match (is_managed, memory_type) {
            (1.., _) | (_, api::MEMORY_TYPE_HOST) => {
                if context != 0 {
                    _ = self.last_context.compare_exchange(0, context, Relaxed, Relaxed);
                }
                Ok((Kind::Addressable, None))
            }
            (_, api::MEMORY_TYPE_DEVICE) => {
                let context = if context == 0 { self.primary_context(device)? } else { context };
                self.last_context.store(context, Relaxed);
                Ok((Kind::Device, Some(context)))
            }
            _ => Ok((Kind::Host, None)),
        }
    }

    /// The context of device memory, and the end of its allocation as far as that is known.
    fn allocation_at(&self, address: u64) -> Option<(Context, u64)> {
        let opened = self.opened.read().range(..=address).next_back().map(|(_, &found)| found);
        if let Some((end, context)) = opened.filter(|&(end, _)| address < end) {
            return Some((context, end));
        }
        let context = self.describe(address).ok()?.1?;
        // For `cuMemCreate`, the range is the whole reservation, whose mappings may be of several GPUs.
        let ends =
            [[attribute::RANGE_START, attribute::RANGE_SIZE], [attribute::MAPPING_START, attribute::MAPPING_SIZE]];
        let end = |wanted: &[c_int; 2]| {
            let (mut start, mut bytes) = (0u64, 0u64);
            let answers = [(&raw mut start).cast(), (&raw mut bytes).cast()];
            // SAFETY: as in `attribute`.
            _ = unsafe { (self.api.get_attributes)(2, wanted.as_ptr(), answers.as_ptr(), address) };
            Some(start.saturating_add(bytes)).filter(|&end| end > address)
        };
        Some((context, ends.iter().filter_map(end).min().unwrap_or(0)))
    }

    /// It differs after a reset of the device. Before CUDA 12 it is always zero.
    pub(super) fn identity_of(&self, context: Context) -> u64 {
        let mut identity = 0;
        // SAFETY: the driver checks the context, and the identity is an output.
        _ = unsafe { (self.api.context_id)(context, &mut identity) };
        identity
    }

    pub(super) fn gpu(&'static self, context: Context) -> Result<Arc<CudaGpu>> {
        let identity = self.identity_of(context);
        let mut gpus = self.gpus.lock();
        match gpus.get(&(context, identity)) {
            Some(gpu) => Ok(gpu.clone()),
            None => Ok(gpus.entry((context, identity)).or_insert(Arc::new(CudaGpu::open(self, context)?)).clone()),
        }
    }

    /// Copies and waits. The blocks `on_device` are one of the sides; on a dynamic window, some can be the host's.
    ///
    /// # Safety
    /// The blocks are valid, and those of `to` may be overwritten.
    unsafe fn copy(&'static self, to: &[Block], from: &[Block], on_device: &[Block]) -> Result<()> {
        let mut unknown = on_device.iter().filter(|block| !host_pages::holds(block.address));
        let found = unknown.find_map(|block| self.allocation_at(block.address));
        let gpu = self.gpu(found.map_or_else(|| self.known_context(), |(context, _)| Ok(context))?)?;
        let (_current, stream) = (gpu.enter()?, gpu.own_stream());
        // SAFETY: as the caller promises. The wait ends the use of the memory, also after an error.
        unsafe { self.start_copies(&Rectangle::between(to, from), stream.handle()) }.and(gpu.synchronize(stream))
    }
}

fn packed_block(blocks: &[Block], packed: *const u8) -> [Block; 1] {
    [Block { address: packed as u64, bytes: blocks.iter().map(|block| block.bytes).sum() }]
}

// SAFETY: a read fails unless it has copied every block.
unsafe impl Maker for &'static Cuda {
    fn name(&self) -> Option<&'static str> {
        Some("cuda")
    }

    fn kind_at(&self, address: u64) -> Result<Kind> {
        match self.describe(address) {
            Ok((kind, context)) => context.map_or(Ok(()), |context| self.settle(address, context)).map(|()| kind),
            // A broken driver must not stop a program that uses no GPU.
            Err(_) if host_pages::is_readable(address) => Ok(Kind::Host),
            Err(cause) => Err(error!(Buffer, "the CPU cannot read at {address:#x}, and {cause}")),
        }
    }

    unsafe fn read(&self, blocks: &[Block], packed: *mut u8) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.copy(&packed_block(blocks, packed), blocks, blocks) }
    }

    unsafe fn write(&self, blocks: &[Block], packed: *const u8) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.copy(blocks, &packed_block(blocks, packed), blocks) }
    }

    fn gpu_at(&self, addresses: Range<u64>) -> Option<Arc<dyn Gpu>> {
        let (context, mut end) = self.allocation_at(addresses.start)?;
        // Mappings of `cuMemCreate` follow each other.
        while end < addresses.end {
            end = self.allocation_at(end).filter(|&(other, next)| other == context && next > end)?.1;
        }
        Some(self.gpu(context).ok()?)
    }

    fn gpu_of(&self, stream: Stream) -> Result<Arc<dyn Gpu>> {
        // The handle of a default stream means that of the current context.
        let _current = self.known_context().and_then(|context| self.enter(context)).ok();
        let (mut context, mut capture) = (0, 0);
        // SAFETY: the stream is live, and the others are outputs.
        unsafe {
            let found = (self.api.stream_context)(stream.handle(), &mut context).check("cuStreamGetCtx");
            found.map_err(|cause| error!(Argument, "the stream is not valid: {cause}"))?;
            (self.api.is_capturing)(stream.handle(), &mut capture).check("cuStreamIsCapturing")?;
        }
        if capture != 0 {
            return Err(error!(Unsupported, "the stream is being captured, and a graph cannot repeat this call"));
        }
        Ok(self.gpu(context)?)
    }
}
