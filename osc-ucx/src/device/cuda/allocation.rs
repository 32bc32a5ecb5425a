//! Device memory for `MPI_Win_allocate` and `MPI_Alloc_mem`.

use super::driver::Cuda;
use crate::device::maker::Maker;
use osc_proto::memory::{Area, Backing};
use osc_proto::{Error, Result, error};
use std::sync::Arc;

/// What `cuMemAlloc` aligns to.
const ALIGNMENT: usize = 256;

/// Allocates zeros on the thread's GPU. Like CUDA's runtime, it takes the first one if the program has chosen none.
pub fn allocate(bytes: usize, alignment: usize) -> Result<Area> {
    let refusal = |cause: Error| error!(NoMemory, "cannot allocate memory of the kind cuda:device: {cause}");
    let cuda = Cuda::load().ok_or_else(|| refusal(error!(Other, "NVIDIA's driver is not installed")))?;
    cuda.allocate(bytes, alignment).map_err(refusal)
}

impl Cuda {
    fn allocate(&'static self, bytes: usize, alignment: usize) -> Result<Area> {
        let first_gpu = |_| {
            // SAFETY: the driver may be started any number of times.
            unsafe { (self.api.start)(0) }.check("cuInit")?;
            self.primary_context(0)
        };
        let context = self.known_context().or_else(first_gpu)?;
        let (_current, mut base) = (self.enter(context)?, 0);
        let room = bytes.max(1).saturating_add(alignment.saturating_sub(ALIGNMENT));
        // SAFETY: the address is an output, and is freed once no area has the owner.
        let owner = unsafe {
            (self.api.allocate)(&mut base, room).check("cuMemAlloc")?;
            // What is left at the end of MPI belongs to windows that were never freed, and neighbours may have it open.
            self.on_drop(context, move |api| _ = (!ompi_host::is_finalized()).then(|| (api.free)(base)))
        };
        // This marks the memory, so that the fill is complete when it returns.
        self.kind_at(base)?;
        // SAFETY: the bytes are those of the allocation.
        unsafe { (self.api.fill)(base, 0, room) }.check("cuMemsetD8")?;
        let start = base.next_multiple_of(alignment.max(1) as u64);
        // SAFETY: the bytes lie in the allocation, which lasts as long as its owner.
        Ok(unsafe { Area::new(start as _, bytes, Backing::Device, Some(Arc::new(owner))) })
    }
}
