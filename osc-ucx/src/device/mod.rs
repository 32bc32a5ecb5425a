//! Device memory: telling it from the host's, and having a GPU work on it. The CPU never touches it.
//!
//! NVIDIA's driver is called directly, so it does not matter how UCX was built. Other GPUs go through UCX.

mod cuda;
mod maker;
mod through_ucx;

pub use cuda::{Export, Exported, Exporter, Imports, Openers, allocate, close_withdrawn, context_for_ucx, has_openers};

use common_ucx::{MemoryType, Pool, host_pages};
use cuda::Cuda;
use maker::{CURE, Kind, Maker};
use osc_proto::memory::{self, Area, Block, Foreign, Gpu, Portion, Stream};
use osc_proto::{Result, Tuning, error};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use through_ucx::ThroughUcx;

/// The GPUs of this process's host.
pub struct Device {
    maker: Box<dyn Maker>,
    /// Some if that is NVIDIA, whose memory alone is shared between processes.
    cuda: Option<&'static Cuda>,
    /// Whether UCX is running, and can move this memory.
    is_native: AtomicBool,
}

impl Device {
    /// None where no buffer can be device memory. `open_pool` starts UCX, which only another maker's GPU needs here.
    pub fn find(open_pool: impl FnOnce() -> Option<Arc<Pool>>) -> Option<Self> {
        // Nothing has reported unmaps since the last session.
        host_pages::forget_all();
        let pool = through_ucx::may_have_gpu().then(open_pool).flatten().filter(|pool| pool.supports_device_memory());
        let is_native = pool.as_ref().is_some_and(|pool| pool.moves_device_memory());
        let has_other_gpus = pool.as_ref().is_some_and(|pool| !pool.supports_memory_type(MemoryType::CUDA));
        let cuda = if has_other_gpus { None } else { Cuda::load() };
        let maker: Box<dyn Maker> = match cuda {
            Some(cuda) => Box::new(cuda),
            None => Box::new(ThroughUcx(pool?)),
        };
        Some(Self { maker, cuda, is_native: is_native.into() })
    }

    /// Comes when UCX starts later than this.
    pub fn note_ucx(&self, pool: &Pool) {
        self.is_native.store(pool.moves_device_memory(), Relaxed);
    }

    /// The name that MPI gives to this kind of memory.
    pub fn kind(&self) -> Option<&'static str> {
        self.maker.name()
    }

    /// Whether the program's byte at `address` is out of the CPU's reach. Only the answer for host memory is remembered.
    #[inline]
    pub fn holds(&self, address: u64) -> Result<bool> {
        if host_pages::holds(address) { Ok(false) } else { self.ask(address) }
    }

    #[inline(never)]
    fn ask(&self, address: u64) -> Result<bool> {
        let kind = self.maker.kind_at(address)?;
        match kind {
            Kind::Host => host_pages::remember(address),
            Kind::Addressable => drop(self.lend_to_ucx()),
            Kind::Device => {}
        }
        Ok(kind == Kind::Device)
    }

    /// What would let UCX move the device memory at `address`. None if it can.
    pub fn cure_for(&self, address: u64) -> Option<&'static str> {
        if !self.is_native.load(Relaxed) {
            return Some(CURE);
        }
        Pool::assumes_host_memory(address as *const u8)
            .then_some("its hooks have missed the allocation; set UCX_MEMTYPE_CACHE=n")
    }

    /// Comes before device memory is given to UCX. Until the result is dropped, this thread may do that.
    pub fn lend_to_ucx(&self) -> Option<impl Sized + use<>> {
        self.cuda.filter(|_| self.is_native.load(Relaxed))?.note_use_by_ucx();
        context_for_ucx()
    }

    /// How another process of this host can open a window's device memory, if it can.
    pub fn export(&self, memory: &Area) -> Option<Exported> {
        self.cuda?.export(memory.address(), memory.bytes()).ok()
    }

    /// Whether `memory` is still the allocation that this process has exported.
    pub fn is_current(&self, export: &Export, memory: &Area) -> bool {
        self.cuda.is_some_and(|cuda| cuda.is_current(export, memory.address()))
    }

    /// Opens the `bytes` that another process has exported.
    pub fn import(
        &self,
        export: &Export,
        bytes: u64,
        from: (Exporter, Option<Openers>),
        imports: &Imports,
    ) -> Result<Area> {
        self.cuda
            .ok_or_else(|| error!(Other, "this process has another kind of GPU"))?
            .import(export, bytes, from, imports)
    }
}

// SAFETY: the maker promises the same.
unsafe impl Foreign for Device {
    unsafe fn read(&self, blocks: &[Block], packed: *mut u8) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.maker.read(blocks, packed) }
    }

    unsafe fn write(&self, blocks: &[Block], packed: *const u8) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.maker.write(blocks, packed) }
    }

    fn as_device(&self) -> Option<&dyn memory::Device> {
        Some(self)
    }

    fn portion(&self) -> Portion {
        // A piece's source and result must fit one staging together.
        Portion { blocks: Tuning::DEVICE_BLOCKS, bytes: Tuning::STAGE_BYTES / 2 }
    }
}

impl memory::Device for Device {
    fn is_native_at(&self, address: u64) -> bool {
        self.cure_for(address).is_none()
    }

    fn gpu_at(&self, addresses: Range<u64>) -> Option<Arc<dyn Gpu>> {
        self.maker.gpu_at(addresses)
    }

    fn gpu_of(&self, stream: Stream) -> Result<Arc<dyn Gpu>> {
        self.maker.gpu_of(stream)
    }
}
