//! Asking the driver about memory, and having it copy.
//!
//! Every call that needs a context makes that of the memory current, and afterwards restores the thread's own. So any
//! thread can serve device memory.

use super::api::{self, Api, Context, Status, Stream, attribute};
use super::plan::Rectangle;
use crate::device::kind::Kind;
use common_ucx::host_pages;
use osc_proto::memory::Block;
use osc_proto::{Result, error};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};

/// So many copies are started one by one. More go as a batch, where the driver has that call.
pub const FEW_COPIES: usize = 8;

pub struct Cuda {
    pub(super) api: Api,
    /// That of the device memory which was last seen.
    pub(super) last_context: AtomicUsize,
    /// By a device's number, for memory that belongs to no context.
    primary_contexts: Mutex<BTreeMap<c_int, Context>>,
    /// By context and its identity, which differs after a reset of the device. They wait for no work of the program.
    streams: Mutex<BTreeMap<(Context, u64), Stream>>,
}

/// Set once UCX holds device memory and cannot find its context by itself.
static USED_BY_UCX: OnceLock<&'static Cuda> = OnceLock::new();

/// Gives the thread a context while it calls UCX, if it needs one and has none.
#[inline]
pub fn context_for_ucx() -> Option<Current> {
    let cuda = USED_BY_UCX.get()?;
    cuda.thread_context().is_none().then(|| cuda.enter(cuda.last_context.load(Relaxed)).ok())?
}

/// A context that is current on this thread until the value is dropped.
pub struct Current(&'static Api, std::marker::PhantomData<*const ()>);

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: this undoes the push of `enter`, on the same thread.
        _ = unsafe { (self.0.pop_context)(&mut 0) };
    }
}

impl Cuda {
    pub fn load() -> Option<&'static Self> {
        static CUDA: LazyLock<Option<Cuda>> = LazyLock::new(|| {
            let (last_context, primary_contexts, streams) = Default::default();
            Some(Cuda { api: Api::load()?, last_context, primary_contexts, streams })
        });
        CUDA.as_ref()
    }

    pub fn note_use_by_ucx(&'static self) {
        if common_ucx::version() < (1, 19, 0) {
            USED_BY_UCX.get_or_init(|| self);
            common_ucx::surround_progress(|progress| {
                let _context = context_for_ucx();
                progress();
            });
        }
    }

    /// For memory that the program hands over.
    pub fn kind_at(&'static self, address: u64) -> Result<Kind> {
        match self.describe(address) {
            Ok((kind, context)) => context.map_or(Ok(()), |context| self.settle(address, context)).map(|()| kind),
            // A broken driver must not stop a program that uses no GPU.
            Err(_) if host_pages::is_readable(address) => Ok(Kind::Host),
            Err(cause) => Err(error!(Buffer, "the CPU cannot read at {address:#x}, and {cause}")),
        }
    }

    /// `cudaMemcpy` and `cudaMemset` can return before they are complete, and our stream does not wait for them. This
    /// marks the allocation so that they no longer do, and waits once for those that came before.
    fn settle(&'static self, address: u64, context: Context) -> Result<()> {
        let mut is_marked = 0u32;
        // SAFETY: the attribute is a flag, the address is device memory, and stream 0 is the context's default one.
        unsafe {
            _ = (self.api.get_attributes)(1, &attribute::SYNC_MEMOPS, &(&raw mut is_marked).cast(), address);
            if is_marked != 0 {
                return Ok(());
            }
            let _current = self.enter(context)?;
            (self.api.await_stream)(0).check("cuStreamSynchronize")?;
            // Some kinds of allocation cannot be marked. They wait in every call.
            _ = (self.api.set_attribute)(&1, attribute::SYNC_MEMOPS, address);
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

    fn primary_context(&self, number: c_int) -> Result<Context> {
        let mut contexts = self.primary_contexts.lock();
        if let Some(&context) = contexts.get(&number) {
            return Ok(context);
        }
        let (mut device, mut context) = (0, 0);
        // SAFETY: both are outputs.
        unsafe {
            (self.api.get_device)(&mut device, number).check("cuDeviceGet")?;
            (self.api.retain_primary_context)(&mut context, device).check("cuDevicePrimaryCtxRetain")?;
        }
        contexts.insert(number, context);
        Ok(context)
    }

    pub(super) fn thread_context(&self) -> Option<Context> {
        let mut context = 0;
        // SAFETY: it is an output.
        (unsafe { (self.api.current_context)(&mut context) } == Status::SUCCESS && context != 0).then_some(context)
    }

    pub(super) fn enter(&'static self, context: Context) -> Result<Current> {
        // SAFETY: the context is one that the driver has given.
        unsafe { (self.api.push_context)(context) }.check("cuCtxPushCurrent")?;
        Ok(Current(&self.api, std::marker::PhantomData))
    }

    /// The context of the first block that is a device's. On a dynamic window, others can be the host's.
    fn context_of(&self, blocks: &[Block]) -> Result<Option<Context>> {
        let mut unknown = blocks.iter().filter(|block| !host_pages::holds(block.address));
        let found = unknown.find_map(|block| self.describe(block.address).map(|(_, context)| context).transpose());
        Ok(found.transpose()?.or(Some(self.last_context.load(Relaxed)).filter(|&context| context != 0)))
    }

    /// `context` is current.
    fn stream(&self, context: Context) -> Result<Stream> {
        let (mut streams, mut identity, mut stream) = (self.streams.lock(), 0, 0);
        // SAFETY: the context is live, and the rest are outputs.
        unsafe {
            self.api.context_id.map_or(Ok(()), |get| get(context, &mut identity).check("cuCtxGetId"))?;
            if let Some(&stream) = streams.get(&(context, identity)) {
                return Ok(stream);
            }
            (self.api.create_stream)(&mut stream, api::STREAM_NON_BLOCKING).check("cuStreamCreate")?;
        }
        streams.insert((context, identity), stream);
        Ok(stream)
    }

    /// Starts all copies, and then waits for them. `on_device` is one of their sides.
    ///
    /// # Safety
    /// Every row is valid on both sides, and may be overwritten where it goes.
    pub unsafe fn copy(&'static self, copies: &[Rectangle], on_device: &[Block]) -> Result<()> {
        let context = self.context_of(on_device)?.ok_or_else(|| error!(Buffer, "the memory is on no device"))?;
        let (_current, stream) = (self.enter(context)?, self.stream(context)?);
        // SAFETY: as the caller promises. The wait ends the use of the memory, also after an error.
        unsafe {
            let started = if copies.len() > FEW_COPIES && self.start_batch(copies, stream) {
                Ok(())
            } else {
                copies.iter().try_for_each(|copy| self.start(copy, stream))
            };
            started.and((self.api.await_stream)(stream).check("cuStreamSynchronize"))
        }
    }

    /// # Safety
    /// As for [`Self::copy`], until the stream is awaited.
    unsafe fn start(&self, copy: &Rectangle, stream: Stream) -> Result<()> {
        let side =
            |address, pitch| api::Side { memory_type: api::MEMORY_TYPE_UNIFIED, address, pitch, ..Default::default() };
        let (from, to) = (side(copy.from, copy.from_pitch), side(copy.to, copy.to_pitch));
        let whole = api::Copy2d { from, to, width: copy.width, height: copy.rows };
        // SAFETY: as the caller promises.
        unsafe {
            // The driver refuses rows that lie in several allocations.
            if copy.rows > 1 && self.api.copy_2d.is_some_and(|start| start(&whole, stream) == Status::SUCCESS) {
                return Ok(());
            }
            let mut rows = (0..copy.rows).map(|index| copy.row(index));
            rows.try_for_each(|(to, from)| (self.api.copy)(to, from, copy.width, stream).check("cuMemcpyAsync"))
        }
    }

    /// Returns false if the driver lacks the call, as before CUDA 12.8, or refuses it.
    ///
    /// # Safety
    /// As for [`Self::start`].
    unsafe fn start_batch(&self, copies: &[Rectangle], stream: Stream) -> bool {
        let Some(start) = self.api.copy_batch else { return false };
        let rows = copies.iter().flat_map(|copy| (0..copy.rows).map(|index| (copy.row(index), copy.width)));
        let ((to, from), widths): ((Vec<_>, Vec<_>), Vec<_>) = rows.unzip();
        let for_all = api::CopyAttributes { source_order: api::ACCESS_IN_STREAM_ORDER, hints_and_flags: [0; 5] };
        // SAFETY: the three lists have one entry for each row; the rest is as the caller promises.
        unsafe {
            start(to.as_ptr(), from.as_ptr(), widths.as_ptr(), to.len(), &for_all, &0, 1, &mut 0, stream)
                == Status::SUCCESS
        }
    }
}
