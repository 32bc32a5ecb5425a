//! Serves `MPI_Alloc_mem` from shared memory on request, in jobs where windows over it can be mapped.

use crate::os::shm::pool;
use ompi_host::memory_pool::MemoryPool;
use ompi_host::params::{Route, Settings};

struct SharedPool;

// SAFETY: a block is whole and aligned, and stays mapped until it is freed.
unsafe impl MemoryPool for SharedPool {
    fn allocate(bytes: usize, alignment: usize) -> Option<u64> {
        pool::SLABS.lock().take(bytes, alignment)
    }

    fn free(block: u64) {
        pool::SLABS.lock().give_back(block);
    }
}

/// A bad parameter is reported by the first window.
pub fn install() {
    let (Ok(settings), ranks) = (Settings::read(), ompi_host::ranks_on_host()) else { return };
    // A directory may have less room than the host has memory, and windows need it more.
    let shares = settings.shared_memory && settings.route == Route::Auto && settings.backing_directory.is_none();
    if shares && ranks != Some(1) && ompi_host::component::wins_every_window() {
        ompi_host::memory_pool::install::<SharedPool>(settings.memory_pool);
    }
}
