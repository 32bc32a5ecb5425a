//! The internal functions and variables that both Open MPI 4.1 and 5.0 export.
//!
//! Most live in libopen-pal, whose soname differs between them. They resolve through libmpi's own dependency on it.

use std::ffi::{c_char, c_int, c_void};

use crate::mpi::{ompi_request_t, ompi_win_t};

pub const OMPI_SUCCESS: c_int = 0;
pub const OMPI_ERR_NOT_AVAILABLE: c_int = -16;

pub const MCA_BASE_VAR_TYPE_INT: c_int = 0;
pub const MCA_BASE_VAR_TYPE_UNSIGNED_INT: c_int = 1;
pub const MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG: c_int = 3;
pub const MCA_BASE_VAR_TYPE_STRING: c_int = 5;
pub const MCA_BASE_VAR_TYPE_BOOL: c_int = 7;
pub const MCA_BASE_VAR_FLAG_SETTABLE: c_int = 4;
pub const MCA_BASE_VAR_SCOPE_LOCAL: c_int = 2;
pub const MCA_BASE_VAR_SOURCE_DEFAULT: c_int = 0;
pub const MCA_BASE_VAR_BIND_NO_OBJECT: c_int = 0;
pub const MCA_BASE_PVAR_CLASS_LEVEL: c_int = 1;
pub const MCA_BASE_PVAR_CLASS_COUNTER: c_int = 6;
pub const MCA_BASE_PVAR_CLASS_TIMER: c_int = 8;
pub const MCA_BASE_PVAR_FLAG_READONLY: c_int = 0x80;
pub const MCA_BASE_PVAR_FLAG_CONTINUOUS: c_int = 0x100;
pub const OPAL_INFO_LVL_1: c_int = 0;
pub const OPAL_INFO_LVL_4: c_int = 3;
pub const OPAL_MEMORY_FREE_SUPPORT: c_int = 1;
pub const OPAL_MEMORY_MUNMAP_SUPPORT: c_int = 2;

#[repr(C)]
pub struct opal_info_t {
    _opaque: [u8; 0],
}

#[repr(C)]
pub struct opal_class_t {
    pub cls_name: *const c_char,
    pub cls_parent: *mut opal_class_t,
    pub cls_construct: *mut c_void,
    pub cls_destruct: *mut c_void,
    pub cls_initialized: c_int,
    pub cls_depth: c_int,
    pub cls_construct_array: *mut c_void,
    pub cls_destruct_array: *mut c_void,
    pub cls_sizeof: usize,
}

#[repr(C)]
pub struct mca_base_framework_t {
    _settings: [usize; 10],
    /// Where the `opal_list_t` of the open components starts.
    pub framework_components: [u8; 0],
}

pub type opal_progress_callback_t = extern "C" fn() -> c_int;
pub type opal_mem_hooks_callback_fn_t =
    extern "C" fn(address: *mut c_void, length: usize, data: *mut c_void, from_alloc: bool);
pub type opal_key_interest_callback_t =
    unsafe extern "C" fn(win: *mut ompi_win_t, key: *const c_char, value: *const c_char) -> *const c_char;
pub type mca_base_get_value_fn_t =
    unsafe extern "C" fn(pvar: *const c_void, value: *mut c_void, object: *mut c_void) -> c_int;

unsafe extern "C" {
    pub static opal_object_t_class: opal_class_t;
    pub static opal_list_item_t_class: opal_class_t;
    pub static opal_infosubscriber_t_class: opal_class_t;
    pub static ompi_win_t_class: opal_class_t;
    pub static mut ompi_request_empty: ompi_request_t;
    pub static mut ompi_osc_base_framework: mca_base_framework_t;
    pub static mut opal_memory_base_framework: mca_base_framework_t;
    pub static mut opal_uses_threads: bool;
    pub static mut opal_progress_yield_when_idle: bool;

    pub fn ompi_rte_abort(status: c_int, format: *const c_char, ...);

    pub fn opal_progress();
    pub fn opal_progress_register(callback: opal_progress_callback_t) -> c_int;
    pub fn opal_progress_unregister(callback: opal_progress_callback_t) -> c_int;

    pub fn opal_mem_hooks_support_level() -> c_int;
    pub fn opal_mem_hooks_register_release(callback: opal_mem_hooks_callback_fn_t, data: *mut c_void) -> c_int;
    pub fn opal_mem_hooks_unregister_release(callback: opal_mem_hooks_callback_fn_t) -> c_int;

    /// Its parameters differ between versions: cast it to the host's signature.
    pub fn opal_info_get();
    pub fn opal_info_set(info: *mut opal_info_t, key: *const c_char, value: *const c_char) -> c_int;
    pub fn opal_info_delete(info: *mut opal_info_t, key: *const c_char) -> c_int;
    pub fn opal_infosubscribe_subscribe(
        win: *mut ompi_win_t,
        key: *const c_char,
        default: *const c_char,
        callback: opal_key_interest_callback_t,
    ) -> c_int;

    pub fn mca_base_framework_open(framework: *mut mca_base_framework_t, flags: c_int) -> c_int;
    pub fn mca_base_framework_close(framework: *mut mca_base_framework_t) -> c_int;

    pub fn mca_base_var_register(
        project: *const c_char,
        framework: *const c_char,
        component: *const c_char,
        name: *const c_char,
        help: *const c_char,
        kind: c_int,
        enumerator: *mut c_void,
        bind: c_int,
        flags: c_int,
        level: c_int,
        scope: c_int,
        storage: *mut c_void,
    ) -> c_int;
    pub fn mca_base_var_register_synonym(
        original: c_int,
        project: *const c_char,
        framework: *const c_char,
        component: *const c_char,
        name: *const c_char,
        flags: c_int,
    ) -> c_int;
    pub fn mca_base_var_find(
        project: *const c_char,
        framework: *const c_char,
        component: *const c_char,
        name: *const c_char,
    ) -> c_int;
    pub fn mca_base_var_get_value(
        index: c_int,
        storage: *mut *const c_void,
        source: *mut c_int,
        source_file: *mut *const c_char,
    ) -> c_int;
    pub fn mca_base_pvar_register(
        project: *const c_char,
        framework: *const c_char,
        component: *const c_char,
        name: *const c_char,
        help: *const c_char,
        level: c_int,
        class: c_int,
        kind: c_int,
        enumerator: *mut c_void,
        bind: c_int,
        flags: c_int,
        get: mca_base_get_value_fn_t,
        set: *const c_void,
        notify: *const c_void,
        context: *mut c_void,
    ) -> c_int;
}
