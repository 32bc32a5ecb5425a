//! The memory of GPUs other than NVIDIA's, which UCX copies block by block.

use super::maker::{CURE, Kind, Maker};
use common_ucx::{MemoryType, Pool};
use osc_proto::memory::Block;
use osc_proto::{Error, Result, error};
use std::path::Path;
use std::slice;
use std::sync::Arc;

pub struct ThroughUcx(pub Arc<Pool>);

/// Whether this process could use a GPU of AMD or Intel, as far as that shows without starting UCX.
pub fn may_have_gpu() -> bool {
    // SAFETY: the name is a C string, and the function that it finds is not called.
    let is_linked =
        |function: &std::ffi::CStr| !unsafe { libc::dlsym(libc::RTLD_DEFAULT, function.as_ptr()) }.is_null();
    // SAFETY: Level Zero's loader does nothing until it is initialised.
    let has_level_zero = || unsafe { libloading::Library::new("libze_loader.so.1") }.is_ok();
    is_linked(c"hsa_init")
        || is_linked(c"zeInit")
        || Path::new("/dev/kfd").exists()
        || Path::new("/dev/dri").exists() && has_level_zero()
}

fn failure(cause: common_ucx::Error) -> Error {
    error!(Other, "{cause}")
}

/// Pairs each block with its offset in the packed bytes.
fn packed_offsets(blocks: &[Block]) -> impl Iterator<Item = (Block, usize)> {
    blocks.iter().scan(0, |next, &block| Some((block, std::mem::replace(next, *next + block.bytes))))
}

// SAFETY: a read fails unless it has copied every block.
unsafe impl Maker for ThroughUcx {
    fn name(&self) -> Option<&'static str> {
        [(MemoryType::CUDA, "cuda"), (MemoryType::ROCM, "rocm"), (MemoryType::ZE_DEVICE, "level_zero")]
            .into_iter()
            .find_map(|(memory_type, name)| self.0.supports_memory_type(memory_type).then_some(name))
    }

    fn kind_at(&self, address: u64) -> Result<Kind> {
        match self.0.memory_type(address as *const u8).map_err(failure)? {
            MemoryType::HOST => Ok(Kind::Host),
            other if other.is_addressable() => Ok(Kind::Addressable),
            _ if self.0.moves_device_memory() => Ok(Kind::Device),
            _ => Err(error!(Buffer, "this UCX would crash on device memory: {CURE}")),
        }
    }

    unsafe fn read(&self, blocks: &[Block], packed: *mut u8) -> Result<()> {
        packed_offsets(blocks).try_for_each(|(Block { address, bytes }, offset)| {
            // SAFETY: as the caller promises.
            unsafe { self.0.copy_from_device(slice::from_raw_parts_mut(packed.add(offset), bytes), address as _) }
                .map_err(failure)
        })
    }

    unsafe fn write(&self, blocks: &[Block], packed: *const u8) -> Result<()> {
        packed_offsets(blocks).try_for_each(|(Block { address, bytes }, offset)| {
            // SAFETY: as the caller promises.
            unsafe { self.0.copy_to_device(address as _, slice::from_raw_parts(packed.add(offset), bytes)) }
                .map_err(failure)
        })
    }
}
