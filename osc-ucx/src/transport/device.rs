//! Device memory, which only UCX copies.

use super::ucx_error;
use common_ucx::{MemoryType, Pool};
use osc_proto::Result;
use osc_proto::memory::{Block, Foreign};
use std::sync::Arc;

pub struct Device(Arc<Pool>);

impl Device {
    pub fn of(pool: &Arc<Pool>) -> Option<Self> {
        pool.supports_device_memory().then(|| Self(pool.clone()))
    }

    /// The name that MPI gives to this kind of memory.
    pub fn kind(&self) -> Option<&'static str> {
        [(MemoryType::CUDA, "cuda"), (MemoryType::ROCM, "rocm")]
            .into_iter()
            .find_map(|(memory_type, name)| self.0.supports_memory_type(memory_type).then_some(name))
    }

    pub fn holds(&self, address: u64, bytes: usize) -> bool {
        bytes != 0 && self.0.is_device(address as *const u8, bytes)
    }
}

/// Pairs each block with its offset in the packed bytes.
fn packed_offsets(blocks: &[Block]) -> impl Iterator<Item = (Block, usize)> {
    blocks.iter().scan(0, |next, &block| Some((block, std::mem::replace(next, *next + block.bytes))))
}

// SAFETY: a read fails unless it has copied every block.
unsafe impl Foreign for Device {
    unsafe fn read(&self, blocks: &[Block], packed: *mut u8) -> Result<()> {
        packed_offsets(blocks).try_for_each(|(Block { address, bytes }, offset)| {
            // SAFETY: the caller vouches for the blocks and for `packed`.
            unsafe {
                self.0.copy_from_device(std::slice::from_raw_parts_mut(packed.add(offset), bytes), address as *const u8)
            }
            .map_err(ucx_error)
        })
    }

    unsafe fn write(&self, blocks: &[Block], packed: *const u8) -> Result<()> {
        packed_offsets(blocks).try_for_each(|(Block { address, bytes }, offset)| {
            // SAFETY: as in `read`.
            unsafe { self.0.copy_to_device(address as *mut u8, std::slice::from_raw_parts(packed.add(offset), bytes)) }
                .map_err(ucx_error)
        })
    }
}
