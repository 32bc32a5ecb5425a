//! Serves `MPI_Alloc_mem` on request: from a GPU, or from shared memory in jobs where windows over that can be mapped.

use crate::device;
use crate::os::shm::pool;
use ompi_host::memory_pool::MemoryPool;
use ompi_host::params::{Route, Settings};
use osc_proto::memory::Area;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ffi::CStr;

pub const DEVICE_HINT: &CStr = c"mpool=osc_ucx_cuda";

static DEVICE_BLOCKS: Mutex<BTreeMap<u64, Area>> = Mutex::new(BTreeMap::new());

struct DevicePool;

// SAFETY: a block is whole and aligned, and its area keeps it until it is freed.
unsafe impl MemoryPool for DevicePool {
    const HINT: &CStr = DEVICE_HINT;

    fn allocate(bytes: usize, alignment: usize) -> Option<u64> {
        let report = |error: &_| ompi_host::report(format_args!("MPI_Alloc_mem of {bytes} bytes: {error}"));
        let block = device::allocate(bytes, alignment).inspect_err(report).ok()?;
        let address = block.address();
        DEVICE_BLOCKS.lock().insert(address, block);
        Some(address)
    }

    fn free(block: u64) {
        let freed = DEVICE_BLOCKS.lock().remove(&block);
        drop(freed);
    }
}

pub fn is_device_block(block: u64) -> bool {
    DEVICE_BLOCKS.lock().contains_key(&block)
}

struct SharedPool;

// SAFETY: a block is whole and aligned, and stays mapped until it is freed.
unsafe impl MemoryPool for SharedPool {
    const HINT: &CStr = c"mpool=osc_ucx";

    fn allocate(bytes: usize, alignment: usize) -> Option<u64> {
        pool::SLABS.lock().take(bytes, alignment)
    }

    fn free(block: u64) {
        pool::SLABS.lock().give_back(block);
    }
}

/// A bad parameter is reported by the first window.
pub fn install() {
    ompi_host::memory_pool::install::<DevicePool>(false);
    let (Ok(settings), ranks) = (Settings::read(), ompi_host::ranks_on_host()) else { return };
    // A directory may have less room than the host has memory, and windows need it more.
    let shares = settings.shared_memory && settings.route == Route::Auto && settings.backing_directory.is_none();
    if shares && ranks != Some(1) && ompi_host::component::wins_every_window() {
        ompi_host::memory_pool::install::<SharedPool>(settings.memory_pool);
    }
}
