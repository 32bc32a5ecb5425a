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
    // SAFETY: the framework's list is one of components.
    unsafe { components((&raw mut mca::ompi_osc_base_framework.framework_components).cast()) }
}

/// The components that the items of a list point to.
///
/// # Safety
/// `list` is an `opal_list_t` that no other thread changes, and each of its items adds a pointer to a `T` to a list item.
pub unsafe fn components<T>(list: *mut u8) -> Vec<*mut T> {
    // SAFETY: as the caller promises.
    unsafe {
        items(list).map(|item| item.add(mca::opal_list_item_t_class.cls_sizeof).cast::<*mut T>().read()).collect()
    }
}

/// The items of a list.
///
/// # Safety
/// `list` is an `opal_list_t`, which does not change while the result is used.
pub unsafe fn items(list: *mut u8) -> impl Iterator<Item = *mut u8> {
    // A list is a header and a sentinel item.
    let sentinel = list.wrapping_add(header_size());
    // SAFETY: the sentinel and all that it leads to are items.
    let next = move |&item: &*mut u8| Some(unsafe { (*links(item))[0] }).filter(|&next| next != sentinel);
    std::iter::successors(next(&sentinel), next)
}

/// The pointers to the next item of a list and to the one before.
///
/// # Safety
/// `item` is a list item.
unsafe fn links(item: *mut u8) -> *mut [*mut u8; 2] {
    // SAFETY: they follow its header.
    unsafe { item.add(header_size()).cast() }
}

/// Puts a component first in a framework's list, and returns its item. No look-up reads the list's length.
///
/// # Safety
/// The framework is open, and no other thread uses its list. The item is unlinked before the framework is closed.
pub unsafe fn link_component(framework: *mut mca::mca_base_framework_t, component: *mut c_void) -> usize {
    // SAFETY: the layout is as in `items` and `components`, and the new item has room for it.
    unsafe {
        let item_bytes = mca::opal_list_item_t_class.cls_sizeof;
        let item: *mut u8 = vec![0usize; item_bytes.div_ceil(size_of::<usize>()) + 1].leak().as_mut_ptr().cast();
        let sentinel = (&raw mut (*framework).framework_components).cast::<u8>().add(header_size());
        let next = (*links(sentinel))[0];
        item.add(item_bytes).cast::<*mut c_void>().write(component);
        *links(item) = [next, sentinel];
        ((*links(next))[1], (*links(sentinel))[0]) = (item, item);
        item as usize
    }
}

/// # Safety
/// The item is from [`link_component`] and still in its list, which no other thread uses.
pub unsafe fn unlink_component(item: usize) {
    // SAFETY: its neighbours are items of the same list.
    unsafe {
        let [next, before] = *links(item as *mut u8);
        ((*links(next))[1], (*links(before))[0]) = (before, next);
    }
}
