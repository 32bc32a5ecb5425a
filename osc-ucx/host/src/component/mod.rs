//! Presents a [`Component`] to Open MPI, under the names that each version needs.
//!
//! It is `ucx` where it takes the stock component's place. Beside that one it is `ucxrs`, since the host ignores a second
//! component of the same name, and a hook component makes `ucx` select it too.

#[allow(unsafe_code)]
mod displaced;
#[allow(unsafe_code)]
mod joining;
#[allow(unsafe_code)]
mod preload;
#[allow(unsafe_code)]
mod presence;
#[allow(unsafe_code)]
mod rivals;
#[allow(unsafe_code)]
mod selection;

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_int, c_void};
use std::ptr;

use ffi_headers::mca::{self, OMPI_ERR_NOT_AVAILABLE, OMPI_SUCCESS, opal_info_t};
use ffi_headers::mpi::{self, MPI_Comm, MPI_Win};

use crate::{Comm, Info, Version, Win, comm, guard, params, report, version};
#[doc(hidden)]
pub use joining::join;
pub use osc_proto::policy::Flavor;
pub use rivals::FabricRival;
pub use selection::is_named;

/// The arguments of a call that makes a window.
#[derive(Clone, Copy, Debug)]
pub struct Creation<'a> {
    /// The new window, which has no module yet.
    pub win: Win,
    /// The user's communicator.
    pub comm: Comm<'a>,
    /// The user's hints.
    pub info: Info<'a>,
    /// Which call it is.
    pub flavor: Flavor,
    /// The user's memory for [`Flavor::Create`], else null.
    pub base: *mut c_void,
    /// The bytes of this rank's part of the window.
    pub size: usize,
    /// The bytes in one unit of displacement. The host does not check it for [`Flavor::Shared`].
    pub disp_unit: isize,
}

impl Creation<'_> {
    /// None if the flavor is unknown.
    ///
    /// # Safety
    /// These are the arguments of the host's query or select, and the result does not outlive that call.
    unsafe fn from_raw(
        win: MPI_Win,
        base: *mut *mut c_void,
        size: usize,
        disp_unit: isize,
        comm: MPI_Comm,
        info: *mut opal_info_t,
        flavor: c_int,
    ) -> Option<Self> {
        let flavor = match flavor {
            mpi::MPI_WIN_FLAVOR_CREATE => Flavor::Create,
            mpi::MPI_WIN_FLAVOR_ALLOCATE => Flavor::Allocate,
            mpi::MPI_WIN_FLAVOR_DYNAMIC => Flavor::Dynamic,
            mpi::MPI_WIN_FLAVOR_SHARED => Flavor::Shared,
            _ => return None,
        };
        // An `int` comes in the same register, whose upper half then means nothing.
        let disp_unit = if version::has_large_counts() { disp_unit } else { disp_unit as c_int as isize };
        // SAFETY: the handles are live, and `base` holds the user's address for this flavor.
        unsafe {
            let base = if flavor == Flavor::Create { base.read() } else { ptr::null_mut() };
            let (win, comm, info) = (Win::from_raw(win), Comm::from_raw(comm), Info::from_raw(info));
            Some(Self { win, comm, info, flavor, base, size, disp_unit })
        }
    }
}

/// An osc component: a plug-in that serves one-sided communication. For each window it makes a module, the object whose
/// functions the host calls. With MPI sessions, all of these can run again after `finalize`.
///
/// # Safety
/// When `select` succeeds, it has installed a module, and what it returns holds the window's size if the flavor
/// allocates. The component uses no [`Win`] after `select` has failed for it, or after its free has succeeded.
pub unsafe trait Component {
    /// Registers performance variables. The MCA parameters are registered already. `ompi_info` calls only this.
    fn register();

    /// Runs inside every `MPI_Init`, before MPI calls work.
    fn init();

    /// Whether to leave the window to the component that `next_bidder` names. It may be collective, and must give the
    /// same answer on all ranks.
    fn steps_aside(creation: &Creation, next_bidder: impl FnOnce() -> Option<String>) -> bool;

    /// Makes the window, in the unified memory model, and installs its module.
    ///
    /// Returns the base of any memory that it allocated, or an MPI error class after cleaning up.
    fn select(creation: &Creation) -> Result<*mut c_void, c_int>;

    /// Runs when MPI calls no longer work, and with no barrier before it.
    fn finalize();
}

/// Exports the symbols by which Open MPI finds the [`Component`].
#[macro_export]
macro_rules! export_component {
    ($component:ty) => {
        // A unit test would export it to Open MPI 5.0, which has this name too, and then need all that it calls.
        #[cfg_attr(not(test), unsafe(no_mangle))]
        #[cfg_attr(test, allow(dead_code, non_upper_case_globals))]
        static mca_osc_ucx_component: $crate::component::Osc = $crate::component::Osc::new::<$component>(c"ucx");
        #[unsafe(no_mangle)]
        static mca_osc_ucxrs_component: $crate::component::Osc =
            $crate::component::Osc::new::<$component>($crate::component::OWN_NAME);
        #[unsafe(no_mangle)]
        static mca_hook_ucxrs_component: $crate::component::Hook = $crate::component::Hook::new();

        /// For a process that loads this library by itself. Returns null, or why the component cannot serve.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn osc_ucx_join() -> *const std::ffi::c_char {
            use $crate::component::{OWN_NAME, Osc};
            // The exported one could be bound to an install's.
            static COMPONENT: Osc = Osc::new::<$component>(OWN_NAME);
            // SAFETY: the caller is the thread that will start MPI.
            let reason = $crate::guard(|| unsafe { $crate::component::join(&COMPONENT) }).err();
            reason.map_or(std::ptr::null(), |reason| std::ffi::CString::new(reason).unwrap_or_default().into_raw())
        }
    };
}

#[doc(hidden)]
pub const OWN_NAME: &CStr = c"ucxrs";

/// Writable memory that only the host touches.
#[doc(hidden)]
#[repr(transparent)]
pub struct Exported<T>(UnsafeCell<T>);

// SAFETY: Rust code never reaches the contents through a reference.
unsafe impl<T> Sync for Exported<T> {}

/// The alignment is for the stock component's free list, which it writes with aligned 16-byte stores.
#[doc(hidden)]
#[repr(C, align(64))]
pub struct Padded {
    component: mca::ompi_osc_base_component_t,
    /// Where the stock component is a library loaded after this one, the dynamic linker binds its references to
    /// `mca_osc_ucx_component` to ours. Its private fields, all zero at first, then live here.
    stock_fields: [u64; 128],
}

#[doc(hidden)]
pub type Osc = Exported<Padded>;
#[doc(hidden)]
pub type Hook = Exported<mca::ompi_hook_base_component_t>;

pub(crate) const NO_DATA: mca::mca_base_component_data_t =
    mca::mca_base_component_data_t { param_field: 0, reserved: [0; 32] };

impl Osc {
    pub const fn new<C: Component>(name: &CStr) -> Self {
        let mut osc_version = header(c"osc", [3, 0, 0], name, Some(register::<C>));
        osc_version.mca_open_component = Some(open);
        let component = mca::ompi_osc_base_component_t {
            osc_version,
            osc_data: NO_DATA,
            osc_init: init::<C>,
            osc_query: query::<C>,
            osc_select: select::<C>,
            osc_finalize: finalize::<C>,
        };
        Self(UnsafeCell::new(Padded { component, stock_fields: [0; 128] }))
    }
}

impl Hook {
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(UnsafeCell::new(mca::ompi_hook_base_component_t {
            hookm_version: header(c"hook", [1, 0, 0], OWN_NAME, Some(register_alias)),
            hookm_data: NO_DATA,
            hookm_callbacks: [None; 12],
        }))
    }
}

pub(crate) const fn header(
    framework: &CStr,
    api: [c_int; 3],
    name: &CStr,
    register: Option<extern "C" fn() -> c_int>,
) -> mca::mca_base_component_t {
    const fn padded<const N: usize>(text: &CStr) -> [u8; N] {
        let mut field = [0; N];
        field.split_at_mut(text.count_bytes()).0.copy_from_slice(text.to_bytes());
        field
    }
    const fn number(digits: &str) -> c_int {
        let Ok(number) = c_int::from_str_radix(digits, 10) else { panic!("a version is made of numbers") };
        number
    }
    mca::mca_base_component_t {
        mca_version: [2, 1, 0],
        mca_project_name: padded(c"ompi"),
        mca_project_version: [mpi::OMPI_MAJOR_VERSION, mpi::OMPI_MINOR_VERSION, mpi::OMPI_RELEASE_VERSION],
        mca_type_name: padded(framework),
        mca_type_version: api,
        mca_component_name: padded(name),
        mca_component_version: [
            number(env!("CARGO_PKG_VERSION_MAJOR")),
            number(env!("CARGO_PKG_VERSION_MINOR")),
            number(env!("CARGO_PKG_VERSION_PATCH")),
        ],
        mca_open_component: None,
        mca_close_component: None,
        mca_query_component: None,
        mca_register_component_params: register,
        mca_component_flags: 0,
        reserved: [0; 28],
    }
}

extern "C" fn register_alias() -> c_int {
    guard(|| match version() {
        Ok(Version::V4) => selection::extend_to_own_name(),
        _ => version::alias_as_ucx(OWN_NAME),
    });
    OMPI_SUCCESS
}

extern "C" fn register<C: Component>() -> c_int {
    guard(|| {
        selection::restore_environment();
        if let Err(reason) = version() {
            report(reason);
            return OMPI_ERR_NOT_AVAILABLE;
        }
        if joining::gives_way() {
            return OMPI_ERR_NOT_AVAILABLE;
        }
        params::registry::register();
        C::register();
        OMPI_SUCCESS
    })
}

/// On version 4, only this comes before the exchange of PMIx keys: `init` runs after it.
extern "C" fn open() -> c_int {
    guard(|| {
        presence::announce();
        preload::leave_environment();
    });
    OMPI_SUCCESS
}

extern "C" fn init<C: Component>(_progress_threads: bool, mpi_threads: bool) -> c_int {
    guard(|| {
        // SAFETY: only the host calls this function, as it initialises the osc components.
        unsafe { rivals::init(OWN_NAME, mpi_threads) };
        C::init();
    });
    OMPI_SUCCESS
}

extern "C" fn finalize<C: Component>() -> c_int {
    guard(|| {
        C::finalize();
        displaced::finalize();
        *params::BID.lock() = None;
        comm::forget_cache_key();
    });
    OMPI_SUCCESS
}

/// The priority of osc/rdma on 4.1.
const HIGHEST_RIVAL: c_int = 101;

/// Whether the job has selected this component: by its priority, or by opening no other. Only for a component's `init`.
pub fn wins_every_window() -> bool {
    params::bid() > HIGHEST_RIVAL || rivals::others().next().is_none()
}

/// Gives the same answer on all ranks, as the host requires: each of them picks a component by itself.
unsafe extern "C" fn query<C: Component>(
    win: MPI_Win,
    base: *mut *mut c_void,
    size: usize,
    disp_unit: isize,
    comm: MPI_Comm,
    info: *mut opal_info_t,
    flavor: c_int,
) -> c_int {
    guard(|| {
        // SAFETY: these are the host's arguments.
        let Some(creation) = (unsafe { Creation::from_raw(win, base, size, disp_unit, comm, info, flavor) }) else {
            report(format_args!("declines a window of the unknown flavor {flavor}"));
            return OMPI_ERR_NOT_AVAILABLE;
        };
        // SAFETY: the host is about to call each of these queries with the same arguments, or would without the install.
        let ask = |query: rivals::Query| unsafe { query(win, base, size, disp_unit, comm, info, flavor) };
        if presence::may_lack_component(creation.comm) {
            return displaced::stock().map_or(OMPI_ERR_NOT_AVAILABLE, |stock| ask(stock.osc_query));
        }
        if C::steps_aside(&creation, || rivals::highest_bidder(ask)) {
            return OMPI_ERR_NOT_AVAILABLE;
        }
        let bid = params::current_bid();
        if bid <= HIGHEST_RIVAL && params::Settings::read().is_ok_and(|settings| settings.verbose > 0) {
            report(format_args!(
                "osc_ucx_priority is {bid}, so it declines a window for which another component bids more"
            ));
        }
        bid
    })
}

unsafe extern "C" fn select<C: Component>(
    win: MPI_Win,
    base: *mut *mut c_void,
    size: usize,
    disp_unit: isize,
    comm: MPI_Comm,
    info: *mut opal_info_t,
    flavor: c_int,
    model: *mut c_int,
) -> c_int {
    // SAFETY: these are the host's arguments; `model` is an output, and so is `base`, unless it holds the user's address.
    guard(|| unsafe {
        let creation =
            Creation::from_raw(win, base, size, disp_unit, comm, info, flavor).expect("query knew the flavor");
        if presence::may_lack_component(creation.comm) {
            let stock = displaced::stock().expect("query has passed its bid on");
            return (stock.osc_select)(win, base, size, disp_unit, comm, info, flavor, model);
        }
        let allocated = match C::select(&creation) {
            Ok(allocated) => allocated,
            Err(class) => return class,
        };
        if matches!(creation.flavor, Flavor::Allocate | Flavor::Shared) {
            base.write(allocated);
        }
        model.write(mpi::MPI_WIN_UNIFIED);
        OMPI_SUCCESS
    })
}
