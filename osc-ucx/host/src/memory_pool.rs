//! Serving `MPI_Alloc_mem`, for a program that asks.
//!
//! For each call the host asks its list of mpool components for the one that bids most. These have no file: each joins
//! the list when the osc component starts, and so no job that leaves that out loads anything of it.
//! Unless one is asked for, it does not bid, and the host calls `malloc`.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use ffi_headers::mca::{self, OMPI_ERR_NOT_AVAILABLE, OMPI_SUCCESS};
use parking_lot::RwLock;

use crate::component::{NO_DATA, OWN_NAME, header};
use crate::{guard, object, params};

/// One above the host's own pool, and below any that a site has given a priority.
const PRIORITY: c_int = 51;
/// What the host's pools bid when a call names them.
const PRIORITY_WHEN_NAMED: c_int = 100;

/// Where the memory comes from. Any thread may call it, also after [`remove`].
///
/// # Safety
/// A block has the size and the alignment that were asked for, and nothing else uses it until it is freed.
pub unsafe trait MemoryPool {
    /// The item of the info key `mpool_hints` that names this pool. The host's other pools then decline.
    const HINT: &CStr;
    /// The address of a block. With None, the host falls back on `malloc`.
    fn allocate(bytes: usize, alignment: usize) -> Option<u64>;
    /// Takes back a block that [`Self::allocate`] has given.
    fn free(block: u64);
}

/// The pools that are in the host's list, by their hints: the address of each one's item, and whether it also bids for
/// calls that have no hints.
static ITEMS: RwLock<BTreeMap<&CStr, (usize, bool)>> = RwLock::new(BTreeMap::new());

/// Only for a component's `init`, during which no other thread uses the host's list. The pool serves the calls that
/// name it. If it `is_default`, it also serves those without hints, unless the site has chosen another pool for them.
pub fn install<P: MemoryPool>(is_default: bool) {
    let is_default = is_default && !params::registry::has_default_pool_hints();
    let component = Box::leak(Box::new(mca::mca_mpool_base_component_t {
        mpool_version: header(c"mpool", [3, 0, 0], OWN_NAME, None),
        mpool_data: NO_DATA,
        mpool_query: query::<P>,
    }));
    // SAFETY: the host opens the mpool framework before it starts osc components, and the component is never freed.
    let mut add =
        || unsafe { object::link_component(&raw mut mca::opal_mpool_base_framework, ptr::from_mut(component).cast()) };
    ITEMS.write().entry(P::HINT).or_insert_with(|| (add(), is_default));
}

/// Undoes [`install`], if that was called. Only for a component's `finalize`, which comes before the list is closed.
pub fn remove() {
    // SAFETY: the item is from `link_component`, and its list is still open.
    std::mem::take(&mut *ITEMS.write()).into_values().for_each(|(item, _)| unsafe { object::unlink_component(item) });
}

/// A caller with other hints wants another kind of memory.
fn bid<P: MemoryPool>(hints: Option<&CStr>) -> Option<c_int> {
    let Some(hints) = hints else { return ITEMS.read().get(P::HINT)?.1.then_some(PRIORITY) };
    let is_named =
        hints.to_str().ok()?.split(',').any(|hint| hint.trim().as_bytes().eq_ignore_ascii_case(P::HINT.to_bytes()));
    is_named.then_some(PRIORITY_WHEN_NAMED)
}

unsafe extern "C" fn query<P: MemoryPool>(
    hints: *const c_char,
    priority: *mut c_int,
    module: *mut *const mca::mca_mpool_base_module_t,
) -> c_int {
    // SAFETY: the hints are null or a C string.
    let hints = (!hints.is_null()).then(|| unsafe { CStr::from_ptr(hints) });
    let Some(bid) = bid::<P>(hints) else { return OMPI_ERR_NOT_AVAILABLE };
    let own = &const {
        mca::mca_mpool_base_module_t {
            mpool_component: 0,
            mpool_base: 0,
            mpool_alloc: allocate::<P>,
            mpool_realloc: 0,
            mpool_free: free::<P>,
            rest: [0; 5],
        }
    };
    // SAFETY: both are outputs, and the host writes nothing to a module.
    unsafe { (priority.write(bid), module.write(own)) };
    OMPI_SUCCESS
}

extern "C" fn allocate<P: MemoryPool>(
    _module: *mut c_void,
    bytes: usize,
    alignment: usize,
    _flags: u32,
) -> *mut c_void {
    guard(|| P::allocate(bytes, alignment)).unwrap_or(0) as *mut c_void
}

extern "C" fn free<P: MemoryPool>(_module: *mut c_void, block: *mut c_void) {
    guard(|| P::free(block as u64));
}
