//! The structures that a component hands to Open MPI: MCA 2.1.0, osc 3.0.0 and 4.0.0, and hook 1.0.0.
//!
//! `include/osc_ucx_abi.h` is generated from this file, and `check-abi` holds it against Open MPI's `osc.h`.

use std::ffi::{c_int, c_void};
use std::mem::offset_of;

use super::opal_info_t;
use crate::mpi::{ompi_communicator_t, ompi_datatype_t, ompi_group_t, ompi_op_t, ompi_request_t, ompi_win_t};

/// The head of every component. A version is major, minor, release; a name ends in a zero byte.
#[repr(C)]
pub struct mca_base_component_t {
    /// The version of MCA that this structure follows.
    pub mca_version: [c_int; 3],
    /// The part of Open MPI that has the framework: `ompi`.
    pub mca_project_name: [u8; 16],
    /// The version of Open MPI that the component was built against.
    pub mca_project_version: [c_int; 3],
    /// The framework.
    pub mca_type_name: [u8; 32],
    /// The version of the framework's interface.
    pub mca_type_version: [c_int; 3],
    /// The name by which users select the component.
    pub mca_component_name: [u8; 64],
    /// The component's own version.
    pub mca_component_version: [c_int; 3],
    /// Called when the framework opens.
    pub mca_open_component: Option<extern "C" fn() -> c_int>,
    /// Called when the framework closes.
    pub mca_close_component: Option<extern "C" fn() -> c_int>,
    /// For frameworks that choose one component for the whole process, which osc does not.
    pub mca_query_component: Option<unsafe extern "C" fn(module: *mut *mut c_void, priority: *mut c_int) -> c_int>,
    /// Registers the MCA parameters. It is called first.
    pub mca_register_component_params: Option<extern "C" fn() -> c_int>,
    /// Bits of `MCA_BASE_COMPONENT_FLAG_*`.
    pub mca_component_flags: i32,
    /// Zeros.
    pub reserved: [u8; 28],
}

/// What follows the head of every component.
#[repr(C)]
pub struct mca_base_component_data_t {
    /// Bits of `MCA_BASE_METADATA_PARAM_*`.
    pub param_field: u32,
    /// Zeros.
    pub reserved: [u8; 32],
}

/// Returns a component's priority for a new window, or a negative number to decline it.
pub type ompi_osc_base_component_query_fn_t = unsafe extern "C" fn(
    win: *mut ompi_win_t,
    base: *mut *mut c_void,
    size: usize,
    disp_unit: isize,
    comm: *mut ompi_communicator_t,
    info: *mut opal_info_t,
    flavor: c_int,
) -> c_int;

/// An osc component. Version 3 of the osc API passes `disp_unit` as an `int`, in the same register.
#[repr(C)]
pub struct ompi_osc_base_component_t {
    /// Its name and versions.
    pub osc_version: mca_base_component_t,
    /// Its flags.
    pub osc_data: mca_base_component_data_t,
    /// Called while MPI starts.
    pub osc_init: extern "C" fn(progress_threads: bool, mpi_threads: bool) -> c_int,
    /// Called on every component for each new window.
    pub osc_query: ompi_osc_base_component_query_fn_t,
    /// Makes the window. It is called on the component with the highest priority.
    pub osc_select: unsafe extern "C" fn(
        win: *mut ompi_win_t,
        base: *mut *mut c_void,
        size: usize,
        disp_unit: isize,
        comm: *mut ompi_communicator_t,
        info: *mut opal_info_t,
        flavor: c_int,
        model: *mut c_int,
    ) -> c_int,
    /// Called while MPI ends.
    pub osc_finalize: extern "C" fn() -> c_int,
}

/// The function table at the start of a window's module. osc/monitoring overwrites it in place.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ompi_osc_base_module_t<Count, Unit> {
    /// `MPI_Win_shared_query`.
    pub osc_win_shared_query: unsafe extern "C" fn(
        win: *mut ompi_win_t,
        rank: c_int,
        size: *mut usize,
        disp_unit: *mut Unit,
        base: *mut c_void,
    ) -> c_int,
    /// `MPI_Win_attach`.
    pub osc_win_attach: unsafe extern "C" fn(win: *mut ompi_win_t, base: *mut c_void, size: usize) -> c_int,
    /// `MPI_Win_detach`.
    pub osc_win_detach: unsafe extern "C" fn(win: *mut ompi_win_t, base: *const c_void) -> c_int,
    /// `MPI_Win_free`.
    pub osc_free: unsafe extern "C" fn(win: *mut ompi_win_t) -> c_int,
    /// `MPI_Put`.
    pub osc_put: unsafe extern "C" fn(
        origin_addr: *const c_void,
        origin_count: Count,
        origin_type: *mut ompi_datatype_t,
        target: c_int,
        target_disp: isize,
        target_count: Count,
        target_type: *mut ompi_datatype_t,
        win: *mut ompi_win_t,
    ) -> c_int,
    /// `MPI_Get`.
    pub osc_get: unsafe extern "C" fn(
        origin_addr: *mut c_void,
        origin_count: Count,
        origin_type: *mut ompi_datatype_t,
        target: c_int,
        target_disp: isize,
        target_count: Count,
        target_type: *mut ompi_datatype_t,
        win: *mut ompi_win_t,
    ) -> c_int,
    /// `MPI_Accumulate`.
    pub osc_accumulate: unsafe extern "C" fn(
        origin_addr: *const c_void,
        origin_count: Count,
        origin_type: *mut ompi_datatype_t,
        target: c_int,
        target_disp: isize,
        target_count: Count,
        target_type: *mut ompi_datatype_t,
        op: *mut ompi_op_t,
        win: *mut ompi_win_t,
    ) -> c_int,
    /// `MPI_Compare_and_swap`.
    pub osc_compare_and_swap: unsafe extern "C" fn(
        origin_addr: *const c_void,
        compare_addr: *const c_void,
        result_addr: *mut c_void,
        datatype: *mut ompi_datatype_t,
        target: c_int,
        target_disp: isize,
        win: *mut ompi_win_t,
    ) -> c_int,
    /// `MPI_Fetch_and_op`.
    pub osc_fetch_and_op: unsafe extern "C" fn(
        origin_addr: *const c_void,
        result_addr: *mut c_void,
        datatype: *mut ompi_datatype_t,
        target: c_int,
        target_disp: isize,
        op: *mut ompi_op_t,
        win: *mut ompi_win_t,
    ) -> c_int,
    /// `MPI_Get_accumulate`.
    pub osc_get_accumulate: unsafe extern "C" fn(
        origin_addr: *const c_void,
        origin_count: Count,
        origin_type: *mut ompi_datatype_t,
        result_addr: *mut c_void,
        result_count: Count,
        result_type: *mut ompi_datatype_t,
        target: c_int,
        target_disp: isize,
        target_count: Count,
        target_type: *mut ompi_datatype_t,
        op: *mut ompi_op_t,
        win: *mut ompi_win_t,
    ) -> c_int,
    /// `MPI_Rput`.
    pub osc_rput: unsafe extern "C" fn(
        origin_addr: *const c_void,
        origin_count: Count,
        origin_type: *mut ompi_datatype_t,
        target: c_int,
        target_disp: isize,
        target_count: Count,
        target_type: *mut ompi_datatype_t,
        win: *mut ompi_win_t,
        request: *mut *mut ompi_request_t,
    ) -> c_int,
    /// `MPI_Rget`.
    pub osc_rget: unsafe extern "C" fn(
        origin_addr: *mut c_void,
        origin_count: Count,
        origin_type: *mut ompi_datatype_t,
        target: c_int,
        target_disp: isize,
        target_count: Count,
        target_type: *mut ompi_datatype_t,
        win: *mut ompi_win_t,
        request: *mut *mut ompi_request_t,
    ) -> c_int,
    /// `MPI_Raccumulate`.
    pub osc_raccumulate: unsafe extern "C" fn(
        origin_addr: *const c_void,
        origin_count: Count,
        origin_type: *mut ompi_datatype_t,
        target: c_int,
        target_disp: isize,
        target_count: Count,
        target_type: *mut ompi_datatype_t,
        op: *mut ompi_op_t,
        win: *mut ompi_win_t,
        request: *mut *mut ompi_request_t,
    ) -> c_int,
    /// `MPI_Rget_accumulate`.
    pub osc_rget_accumulate: unsafe extern "C" fn(
        origin_addr: *const c_void,
        origin_count: Count,
        origin_type: *mut ompi_datatype_t,
        result_addr: *mut c_void,
        result_count: Count,
        result_type: *mut ompi_datatype_t,
        target: c_int,
        target_disp: isize,
        target_count: Count,
        target_type: *mut ompi_datatype_t,
        op: *mut ompi_op_t,
        win: *mut ompi_win_t,
        request: *mut *mut ompi_request_t,
    ) -> c_int,
    /// `MPI_Win_fence`.
    pub osc_fence: unsafe extern "C" fn(assertions: c_int, win: *mut ompi_win_t) -> c_int,
    /// `MPI_Win_start`.
    pub osc_start: unsafe extern "C" fn(group: *mut ompi_group_t, assertions: c_int, win: *mut ompi_win_t) -> c_int,
    /// `MPI_Win_complete`.
    pub osc_complete: unsafe extern "C" fn(win: *mut ompi_win_t) -> c_int,
    /// `MPI_Win_post`.
    pub osc_post: unsafe extern "C" fn(group: *mut ompi_group_t, assertions: c_int, win: *mut ompi_win_t) -> c_int,
    /// `MPI_Win_wait`.
    pub osc_wait: unsafe extern "C" fn(win: *mut ompi_win_t) -> c_int,
    /// `MPI_Win_test`.
    pub osc_test: unsafe extern "C" fn(win: *mut ompi_win_t, flag: *mut c_int) -> c_int,
    /// `MPI_Win_lock`.
    pub osc_lock:
        unsafe extern "C" fn(lock_type: c_int, target: c_int, assertions: c_int, win: *mut ompi_win_t) -> c_int,
    /// `MPI_Win_unlock`.
    pub osc_unlock: unsafe extern "C" fn(target: c_int, win: *mut ompi_win_t) -> c_int,
    /// `MPI_Win_lock_all`.
    pub osc_lock_all: unsafe extern "C" fn(assertions: c_int, win: *mut ompi_win_t) -> c_int,
    /// `MPI_Win_unlock_all`.
    pub osc_unlock_all: unsafe extern "C" fn(win: *mut ompi_win_t) -> c_int,
    /// `MPI_Win_sync`.
    pub osc_sync: unsafe extern "C" fn(win: *mut ompi_win_t) -> c_int,
    /// `MPI_Win_flush`.
    pub osc_flush: unsafe extern "C" fn(target: c_int, win: *mut ompi_win_t) -> c_int,
    /// `MPI_Win_flush_all`.
    pub osc_flush_all: unsafe extern "C" fn(win: *mut ompi_win_t) -> c_int,
    /// `MPI_Win_flush_local`.
    pub osc_flush_local: unsafe extern "C" fn(target: c_int, win: *mut ompi_win_t) -> c_int,
    /// `MPI_Win_flush_local_all`.
    pub osc_flush_local_all: unsafe extern "C" fn(win: *mut ompi_win_t) -> c_int,
    /// Null. A host may append slots without a new API version, and calls those that are not null.
    pub spare: [usize; 32],
}

/// The function table of Open MPI 4 and 5.
pub type ompi_osc_base_module_3_t = ompi_osc_base_module_t<c_int, c_int>;
/// The function table of Open MPI 6.
pub type ompi_osc_base_module_4_t = ompi_osc_base_module_t<usize, isize>;

/// A hook component. Open MPI loads these before it opens the osc framework.
#[repr(C)]
pub struct ompi_hook_base_component_t {
    /// Its name and versions.
    pub hookm_version: mca_base_component_t,
    /// Its flags.
    pub hookm_data: mca_base_component_data_t,
    /// Called around `MPI_Init`, `MPI_Finalize` and their queries, each with its own arguments.
    pub hookm_callbacks: [Option<unsafe extern "C" fn()>; 12],
}

const _: () = {
    assert!(offset_of!(mca_base_component_t, mca_component_name) == 84);
    assert!(offset_of!(mca_base_component_t, mca_open_component) == 160);
    assert!(size_of::<mca_base_component_t>() == 224);
    assert!(offset_of!(ompi_osc_base_component_t, osc_init) == 264);
    assert!(size_of::<ompi_osc_base_component_t>() == 296);
    assert!(offset_of!(ompi_osc_base_module_4_t, spare) == 29 * 8);
    assert!(size_of::<ompi_hook_base_component_t>() == 360);
};
