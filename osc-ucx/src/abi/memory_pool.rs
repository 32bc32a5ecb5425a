//! Serves `MPI_Alloc_mem` from shared memory, in jobs where windows over it can be mapped.

use crate::os::shm::pool;
use ompi_host::memory_pool::MemoryPool;
use ompi_host::params::{Route, Settings};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The ranks on this host, or zero if large blocks get no huge pages.
static RANKS_FOR_HUGE_PAGES: AtomicUsize = AtomicUsize::new(0);

struct SharedPool;

// SAFETY: a block is whole and aligned, and stays mapped until it is freed.
unsafe impl MemoryPool for SharedPool {
    fn allocate(bytes: usize, alignment: usize) -> Option<u64> {
        pool::allocate(bytes, alignment, Some(RANKS_FOR_HUGE_PAGES.load(Relaxed)).filter(|&ranks| ranks != 0))
    }

    fn free(block: u64) {
        pool::free(block);
    }
}

/// A bad parameter is reported by the first window.
pub fn install() {
    let (Ok(settings), ranks) = (Settings::read(), ompi_host::ranks_on_host()) else { return };
    // A directory may have less room than the host has memory, and windows need it more.
    let shares = settings.shared_memory && settings.route == Route::Auto && settings.backing_directory.is_none();
    if settings.memory_pool && shares && ranks != Some(1) && ompi_host::component::wins_every_window() {
        let ranks = ranks.map_or_else(crate::os::online_cores, |ranks| ranks as usize);
        RANKS_FOR_HUGE_PAGES.store(if settings.huge_pages { ranks } else { 0 }, Relaxed);
        ompi_host::memory_pool::install::<SharedPool>();
    }
}
