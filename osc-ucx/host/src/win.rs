//! The host's window object, and the private fields of it that a module needs.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};

use ffi_headers::{mca, mpi};
use parking_lot::Mutex;

use crate::library::pmpi;
use crate::{is_finalized, object};

/// The last fields of `ompi_win_t`.
#[repr(C)]
struct Tail {
    fortran_handle: c_int,
    error_handler: *const c_void,
    error_handler_type: c_int,
    module: *mut c_void,
    accumulate_order: i32,
}

const ERROR_HANDLER_TYPE_WIN: c_int = 2;
const NO_FORTRAN_HANDLE: c_int = -1;

/// Where [`Tail`] starts; set when the first module is installed.
static TAIL_OFFSET: AtomicUsize = AtomicUsize::new(0);

/// The Fortran handles of windows whose last free failed.
static HIDDEN_HANDLES: Mutex<Vec<(Win, c_int)>> = Mutex::new(Vec::new());

/// The host's object for a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Win(mpi::MPI_Win);

// SAFETY: MPI handles may be used from any thread.
unsafe impl Send for Win {}
// SAFETY: as above.
unsafe impl Sync for Win {}

impl Win {
    /// Wraps a handle.
    ///
    /// # Safety
    /// `handle` is a window that the host passed to this component, and no copy is used after its free succeeds.
    #[inline]
    pub unsafe fn from_raw(handle: mpi::MPI_Win) -> Self {
        Self(handle)
    }

    /// The handle.
    #[inline]
    pub fn raw(self) -> mpi::MPI_Win {
        self.0
    }

    /// Stores the module in a new window, after checking that the fields around the slot are the expected ones.
    ///
    /// # Safety
    /// `module` starts with a writable `ompi_osc_base_module_t`, and lives until the window is freed.
    pub unsafe fn install_module(self, module: *mut c_void) -> Result<(), String> {
        // SAFETY: the class gives the window's size, so the tail lies within it, whatever it holds.
        unsafe {
            let offset = mca::ompi_win_t_class.cls_sizeof - size_of::<Tail>();
            let tail = self.0.byte_add(offset).cast::<Tail>();
            let as_constructed = (*tail).error_handler == (&raw const mpi::ompi_mpi_errors_are_fatal).cast()
                && (*tail).error_handler_type == ERROR_HANDLER_TYPE_WIN
                && (*tail).module.is_null();
            if !as_constructed {
                return Err("this Open MPI lays out its windows differently from every known release".into());
            }
            TAIL_OFFSET.store(offset, Ordering::Relaxed);
            (*tail).module = module;
        }
        Ok(())
    }

    /// What [`Self::install_module`] stored. Before that, the result is meaningless.
    #[inline]
    pub fn module(self) -> *mut c_void {
        // SAFETY: the window is live, and larger than the offset and a tail.
        unsafe { (*self.tail()).module }
    }

    /// The module of a window of any component. None if it has none, or this component has made no window yet.
    ///
    /// # Safety
    /// `handle` is null, `MPI_WIN_NULL`, or a live window.
    #[inline]
    pub unsafe fn module_of_any(handle: mpi::MPI_Win) -> Option<NonNull<c_void>> {
        let is_window = !handle.is_null() && handle != (&raw mut mpi::ompi_mpi_win_null).cast();
        if is_window && TAIL_OFFSET.load(Ordering::Relaxed) != 0 { NonNull::new(Self(handle).module()) } else { None }
    }

    /// Calls the error handler, as the host does after a call of its own.
    pub fn call_error_handler(self, class: c_int) {
        // SAFETY: the window is live.
        unsafe { pmpi!(PMPI_Win_call_errhandler(self.0, class)) };
    }

    #[inline]
    fn tail(self) -> *mut Tail {
        self.0.wrapping_byte_add(TAIL_OFFSET.load(Ordering::Relaxed)).cast()
    }

    /// Whether the window has the default error handler. Its module is installed.
    pub fn errors_are_fatal(self) -> bool {
        // SAFETY: as in `module`.
        unsafe { (*self.tail()).error_handler == (&raw const mpi::ompi_mpi_errors_are_fatal).cast() }
    }

    /// The window's own info object, which ends its subscriber base class.
    pub(crate) fn info(self) -> *mut mca::opal_info_t {
        // SAFETY: a window starts with an `opal_infosubscriber_t`, whose last field is this pointer.
        unsafe {
            self.0.byte_add(mca::opal_infosubscriber_t_class.cls_sizeof).cast::<*mut mca::opal_info_t>().sub(1).read()
        }
    }

    /// The name, or an empty one once the host is finalized.
    pub fn name(self) -> String {
        // The standard ABI allows longer names than Open MPI's own does.
        let mut name = [0u8; 256];
        if !is_finalized() {
            // SAFETY: the buffer holds the longest name.
            unsafe { pmpi!(PMPI_Win_get_name(self.0, name.as_mut_ptr().cast(), &mut 0)) };
        }
        CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Sets what `MPI_Win_get_name` returns.
    pub fn set_name(self, name: &str) {
        // SAFETY: the host copies the string.
        unsafe { pmpi!(PMPI_Win_set_name(self.0, CString::new(name).unwrap_or_default().as_ptr())) };
    }

    /// Runs `free`, the body of the module's free slot, and returns its MPI error class.
    ///
    /// The host releases a window's info and Fortran handle even if that fails. This keeps both, so that the window
    /// can be used and freed again.
    ///
    /// # Safety
    /// The host is calling the free slot of this window's module.
    pub unsafe fn free_with(self, free: impl FnOnce() -> c_int) -> c_int {
        let class = free();
        let mut hidden = HIDDEN_HANDLES.lock();
        // SAFETY: the window and its info live until the slot returns, and no other thread may use them now.
        unsafe {
            let handle = &raw mut (*self.tail()).fortran_handle;
            if let Some(index) = hidden.iter().position(|&(win, _)| win == self) {
                *handle = hidden.swap_remove(index).1;
            }
            if class != mca::OMPI_SUCCESS {
                hidden.push((self, handle.replace(NO_FORTRAN_HANDLE)));
                object::references(self.info().cast()).fetch_add(1, Ordering::Relaxed);
            }
        }
        class
    }
}
