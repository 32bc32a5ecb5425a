//! The header and the lists of the host's objects. Sizes come from its class table, since debug builds enlarge them.

use std::ffi::c_void;
use std::sync::atomic::AtomicI32;

use ffi_headers::mca;

const PLAIN_HEADER: usize = 16;

pub fn header_size() -> usize {
    // SAFETY: a class's size never changes.
    unsafe { mca::opal_object_t_class.cls_sizeof }
}

/// The reference count of an object.
///
/// # Safety
/// `object` is an `opal_object_t` that lives for `'a`.
pub unsafe fn references<'a>(object: *mut c_void) -> &'a AtomicI32 {
    // It follows the class pointer, before which a debug build puts a magic number.
    let offset = if header_size() == PLAIN_HEADER { 8 } else { 16 };
    // SAFETY: the count is an aligned `int32_t` within the header.
    unsafe { AtomicI32::from_ptr(object.byte_add(offset).cast()) }
}

/// The osc components that are open.
///
/// # Safety
/// The osc framework is open, and no other thread changes its list.
pub unsafe fn osc_components() -> Vec<*mut mca::ompi_osc_base_component_t> {
    let mut components = Vec::new();
    // SAFETY: a list is a header and a sentinel item; an item is a header and a pointer to the next; and a component
    // item adds a pointer to its component.
    unsafe {
        let next = |item: *mut u8| item.add(header_size()).cast::<*mut u8>().read();
        let sentinel = (&raw mut mca::ompi_osc_base_framework.framework_components).cast::<u8>().add(header_size());
        let mut item = next(sentinel);
        while item != sentinel {
            components.push(item.add(mca::opal_list_item_t_class.cls_sizeof).cast::<*mut c_void>().read().cast());
            item = next(item);
        }
    }
    components
}
