//! The internal functions and variables that every supported Open MPI exports.
//!
//! Most live in libopen-pal, whose soname differs between them. They resolve through libmpi's own dependency on it.

use std::ffi::{c_char, c_int, c_void};

use crate::mpi::{ompi_request_t, ompi_win_t};

/// What an internal function returns on success.
pub const OMPI_SUCCESS: c_int = 0;
/// What a component returns to decline.
pub const OMPI_ERR_NOT_AVAILABLE: c_int = -16;

/// A variable is an `int`.
pub const MCA_BASE_VAR_TYPE_INT: c_int = 0;
/// A variable is an `unsigned`.
pub const MCA_BASE_VAR_TYPE_UNSIGNED_INT: c_int = 1;
/// A variable is an `unsigned long long`.
pub const MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG: c_int = 3;
/// A variable is a `char *`.
pub const MCA_BASE_VAR_TYPE_STRING: c_int = 5;
/// A variable is a `bool`.
pub const MCA_BASE_VAR_TYPE_BOOL: c_int = 7;
/// A parameter may be set through MPI_T.
pub const MCA_BASE_VAR_FLAG_SETTABLE: c_int = 4;
/// A parameter may differ between processes.
pub const MCA_BASE_VAR_SCOPE_LOCAL: c_int = 2;
/// Nobody has set a parameter.
pub const MCA_BASE_VAR_SOURCE_DEFAULT: c_int = 0;
/// A variable belongs to the process, not to an MPI object.
pub const MCA_BASE_VAR_BIND_NO_OBJECT: c_int = 0;
/// `MPI_T_PVAR_CLASS_LEVEL`.
pub const MCA_BASE_PVAR_CLASS_LEVEL: c_int = 1;
/// `MPI_T_PVAR_CLASS_COUNTER`.
pub const MCA_BASE_PVAR_CLASS_COUNTER: c_int = 6;
/// `MPI_T_PVAR_CLASS_TIMER`.
pub const MCA_BASE_PVAR_CLASS_TIMER: c_int = 8;
/// A performance variable cannot be written or reset.
pub const MCA_BASE_PVAR_FLAG_READONLY: c_int = 0x80;
/// A performance variable cannot be stopped.
pub const MCA_BASE_PVAR_FLAG_CONTINUOUS: c_int = 0x100;
/// `ompi_info` shows a variable by default.
pub const OPAL_INFO_LVL_1: c_int = 0;
/// `ompi_info` shows a variable from `--level 4` on.
pub const OPAL_INFO_LVL_4: c_int = 3;
/// The memory hooks see what `free` gives back to the system.
pub const OPAL_MEMORY_FREE_SUPPORT: c_int = 1;
/// The memory hooks see `munmap`.
pub const OPAL_MEMORY_MUNMAP_SUPPORT: c_int = 2;

/// The keys and values of an info object.
#[repr(C)]
pub struct opal_info_t {
    _opaque: [u8; 0],
}

/// Describes one type of Open MPI's reference-counted objects.
#[repr(C)]
pub struct opal_class_t {
    _name_and_parent: [usize; 2],
    /// Fills in the fields that this class adds to its parent's.
    pub cls_construct: Option<unsafe extern "C" fn(object: *mut c_void)>,
    /// Frees what those fields hold.
    pub cls_destruct: Option<unsafe extern "C" fn(object: *mut c_void)>,
    _ancestry: [usize; 3],
    /// The size of an object in bytes.
    pub cls_sizeof: usize,
}

/// The start of a framework.
#[repr(C)]
pub struct mca_base_framework_t {
    _names: [usize; 3],
    /// The framework's own step of registration, which comes after its selection is read.
    pub framework_register: Option<extern "C" fn(flags: c_int) -> c_int>,
    _open_and_close: [usize; 2],
    _flags: c_int,
    /// Not zero while it is registered.
    pub framework_refcnt: c_int,
    /// The built-in components, up to a null.
    pub framework_static_components: *mut *mut c_void,
    /// The value of the parameter that selects components, in memory from `malloc`, or null.
    pub framework_selection: *mut c_char,
    _output: [c_int; 2],
    /// Where the `opal_list_t` of the open components starts.
    pub framework_components: [u8; 0],
}

/// Makes progress, and returns how many events it handled.
pub type opal_progress_callback_t = extern "C" fn() -> c_int;
/// Hears of memory that is about to be given back to the system.
pub type opal_mem_hooks_callback_fn_t =
    extern "C" fn(address: *mut c_void, length: usize, data: *mut c_void, from_alloc: bool);
/// Hears of a new value for one of a window's info keys, and returns the value in effect, or null.
pub type opal_key_interest_callback_t =
    unsafe extern "C" fn(win: *mut ompi_win_t, key: *const c_char, value: *const c_char) -> *const c_char;
/// Writes the current value of a performance variable.
pub type mca_base_get_value_fn_t =
    unsafe extern "C" fn(pvar: *const c_void, value: *mut c_void, object: *mut c_void) -> c_int;

unsafe extern "C" {
    /// The class of the header that every object starts with.
    pub static opal_object_t_class: opal_class_t;
    /// The class of a list item.
    pub static opal_list_item_t_class: opal_class_t;
    /// The class of an object that has info, as a window does.
    pub static opal_infosubscriber_t_class: opal_class_t;
    /// The class of a window.
    pub static ompi_win_t_class: opal_class_t;
    /// A request that is always complete.
    pub static mut ompi_request_empty: ompi_request_t;
    /// The osc framework.
    pub static mut ompi_osc_base_framework: mca_base_framework_t;
    /// The framework that provides the memory hooks.
    pub static mut opal_memory_base_framework: mca_base_framework_t;
    /// The framework that serves `MPI_Alloc_mem`.
    pub static mut opal_mpool_base_framework: mca_base_framework_t;
    /// Whether several threads may call MPI at once.
    pub static mut opal_uses_threads: bool;
    /// Whether progress yields the CPU when nothing happened.
    pub static mut opal_progress_yield_when_idle: bool;

    /// Ends the whole job. The format may be null.
    pub fn ompi_rte_abort(status: c_int, format: *const c_char, ...);

    /// Whether any member of an `MPI_Group` is on another host.
    pub fn ompi_group_have_remote_peers(group: *mut c_void) -> bool;

    /// Runs every progress callback once.
    pub fn opal_progress();
    /// Adds a progress callback.
    pub fn opal_progress_register(callback: opal_progress_callback_t) -> c_int;
    /// Removes a progress callback.
    pub fn opal_progress_unregister(callback: opal_progress_callback_t) -> c_int;

    /// Which `OPAL_MEMORY_*_SUPPORT` bits hold in this process.
    pub fn opal_mem_hooks_support_level() -> c_int;
    /// Adds a callback to the memory hooks.
    pub fn opal_mem_hooks_register_release(callback: opal_mem_hooks_callback_fn_t, data: *mut c_void) -> c_int;
    /// Removes a callback from the memory hooks.
    pub fn opal_mem_hooks_unregister_release(callback: opal_mem_hooks_callback_fn_t) -> c_int;

    /// Reads an info key. Its parameters differ between versions: cast it to the host's signature.
    pub fn opal_info_get();
    /// Reads the name of an info key by its number. It too must be cast.
    pub fn opal_info_get_nthkey();
    /// Sets an info key.
    pub fn opal_info_set(info: *mut opal_info_t, key: *const c_char, value: *const c_char) -> c_int;
    /// Deletes an info key.
    pub fn opal_info_delete(info: *mut opal_info_t, key: *const c_char) -> c_int;
    /// Has `callback` answer every change of one of a window's info keys. It is also called at once.
    pub fn opal_infosubscribe_subscribe(
        win: *mut ompi_win_t,
        key: *const c_char,
        default: *const c_char,
        callback: opal_key_interest_callback_t,
    ) -> c_int;

    /// Opens a framework, or counts one more user of it.
    pub fn mca_base_framework_open(framework: *mut mca_base_framework_t, flags: c_int) -> c_int;
    /// Undoes one open.
    pub fn mca_base_framework_close(framework: *mut mca_base_framework_t) -> c_int;

    /// Registers an MCA parameter, whose value is kept in `storage`. Returns its index, or a negative error.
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
    /// Gives an MCA parameter a second name.
    pub fn mca_base_var_register_synonym(
        original: c_int,
        project: *const c_char,
        framework: *const c_char,
        component: *const c_char,
        name: *const c_char,
        flags: c_int,
    ) -> c_int;
    /// Returns the index of an MCA parameter, or a negative error.
    pub fn mca_base_var_find(
        project: *const c_char,
        framework: *const c_char,
        component: *const c_char,
        name: *const c_char,
    ) -> c_int;
    /// Says where an MCA parameter's value is kept, and who set it.
    pub fn mca_base_var_get_value(
        index: c_int,
        storage: *mut *const c_void,
        source: *mut c_int,
        source_file: *mut *const c_char,
    ) -> c_int;
    /// Registers an MPI_T performance variable.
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
