//! The mpool framework.

use std::ffi::{c_char, c_int, c_void};

use super::abi::{mca_base_component_data_t, mca_base_component_t};

/// A component of the mpool framework, which serves `MPI_Alloc_mem`.
#[repr(C)]
pub struct mca_mpool_base_component_t {
    /// Its name and versions.
    pub mpool_version: mca_base_component_t,
    /// Unused.
    pub mpool_data: mca_base_component_data_t,
    /// Bids for a request with these hints, which may be null.
    pub mpool_query: unsafe extern "C" fn(
        hints: *const c_char,
        priority: *mut c_int,
        module: *mut *const mca_mpool_base_module_t,
    ) -> c_int,
}

/// One pool of memory. The fields that are numbers here are pointers that may be null.
#[repr(C)]
pub struct mca_mpool_base_module_t {
    /// Its component.
    pub mpool_component: usize,
    /// Tells where a pool starts that is one range.
    pub mpool_base: usize,
    /// Returns a block, or null.
    pub mpool_alloc: extern "C" fn(module: *mut c_void, bytes: usize, alignment: usize, flags: u32) -> *mut c_void,
    /// Resizes a block. The host never calls it.
    pub mpool_realloc: usize,
    /// Takes a block back.
    pub mpool_free: extern "C" fn(module: *mut c_void, block: *mut c_void),
    /// Callbacks for its end, flags and a name. They differ between versions.
    pub rest: [usize; 5],
}
