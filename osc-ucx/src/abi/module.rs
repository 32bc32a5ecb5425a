//! The module: what Open MPI keeps for one window.

use crate::runtime::Session;
use crate::runtime::errors::fail;
use crate::runtime::events::Listener;
use crate::runtime::registry::{self, Registered};
use crate::runtime::roster::Roster;
use crate::transport::GroupWire;
use crate::window::ServedWindow;
use ffi_headers::mca::{ompi_osc_base_module_3_t, ompi_osc_base_module_4_t};
use ffi_headers::mpi::{MPI_SUCCESS, MPI_Win};
use ompi_host::Win;
use ompi_host::info::Subscriber;
use osc_proto::Result;
use osc_proto::memory::Area;
use osc_proto::window::Window;
use std::borrow::Cow;
use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// The function table, in the form that this host reads.
#[repr(C)]
pub union Table {
    pub version_3: ompi_osc_base_module_3_t,
    pub version_4: ompi_osc_base_module_4_t,
}

/// Both forms consist of this many pointers.
const TABLE_WORDS: usize = size_of::<Table>() / size_of::<usize>();

const _: () = assert!(size_of::<ompi_osc_base_module_3_t>() == size_of::<ompi_osc_base_module_4_t>());

#[repr(C)]
pub struct Module {
    /// First, where Open MPI expects it. osc/monitoring overwrites it.
    table: UnsafeCell<Table>,
    served: ServedWindow,
    /// Some while the report is on.
    pub listener: Option<Arc<dyn Listener>>,
    /// Its calls take the observed slots now.
    is_observed: AtomicBool,
    is_always_observed: bool,
    /// Gives the slots of a window that is observed, or is not.
    slots: fn(bool) -> Table,
    /// The pointer of its `Arc`. Unlike a reference to the module, it also covers the counts that lie before it.
    this: *const Self,
}

// SAFETY: this library changes the table only atomically, `this` serves only to clone an `Arc`, and the rest is `Sync`.
unsafe impl Sync for Module {}
// SAFETY: as for `Sync`.
unsafe impl Send for Module {}

impl Module {
    /// `slots` gives the slots of a window that is observed, or is not.
    ///
    /// # Safety
    /// The caller hands the result to the registry, which keeps it until the window is freed.
    pub unsafe fn install(
        slots: fn(bool) -> Table,
        served: ServedWindow,
        listener: Option<Arc<dyn Listener>>,
    ) -> Arc<Self> {
        let is_always_observed = listener.is_some() || served.session.settings.synchronous;
        let table = UnsafeCell::new(slots(is_always_observed));
        let is_observed = AtomicBool::new(is_always_observed);
        let module = Arc::new_cyclic(|this| Self {
            table,
            served,
            listener,
            is_observed,
            is_always_observed,
            slots,
            this: this.as_ptr(),
        });
        // SAFETY: the module starts with its table, and lives until its free.
        if let Err(cause) = unsafe { module.win.install_module(Arc::as_ptr(&module).cast_mut().cast()) } {
            // The other ranks already count on this window.
            ompi_host::abort(cause);
        }
        module
    }

    /// # Safety
    /// `win` is a window of this component, and is not freed during `'a`.
    #[inline(always)]
    pub unsafe fn of<'a>(win: MPI_Win) -> &'a Self {
        // SAFETY: `install` has stored a module, which the registry keeps.
        unsafe { &*Win::from_raw(win).module().cast() }
    }

    /// The module of any window, if this component serves it. Unless the window is measured or monitored, the
    /// address of the function in its `free` slot tells.
    ///
    /// # Safety
    /// `win` is null, `MPI_WIN_NULL`, or a window that is not freed during `'a`.
    #[inline(always)]
    pub unsafe fn find<'a>(win: MPI_Win, free: usize) -> Option<&'a Self> {
        // SAFETY: every component's module starts with a table, whose free slot is the same in all versions.
        unsafe {
            let table = Win::module_of_any(win)?.cast::<Table>().as_ptr();
            let is_ours = AtomicUsize::from_ptr((&raw mut (*table).version_3.osc_free).cast()).load(Relaxed) == free
                || registry::holds(win);
            is_ours.then(|| Self::of(win))
        }
    }

    #[inline(always)]
    pub fn is_observed(&self) -> bool {
        self.is_observed.load(Relaxed)
    }

    /// Another owner of the module. Upgrading a `Weak` would cost each request a compare-and-swap loop.
    pub fn share(&self) -> Arc<Self> {
        // SAFETY: `install` makes every module, and takes `this` from the `Arc` that `self` is borrowed from.
        unsafe {
            Arc::increment_strong_count(self.this);
            Arc::from_raw(self.this)
        }
    }

    /// Runs the body of an entry point: no panic leaves it, and an error becomes its line and its class.
    /// It is a function of its own, so that a fast path before it does not pay for its stack frame.
    #[inline(never)]
    pub fn enter(&self, call: &'static str, target: Option<c_int>, body: impl FnOnce(&Self) -> Result<()>) -> c_int {
        ompi_host::guard(
            #[inline(always)]
            || body(self).map_or_else(|error| fail(self.win, call, target, error), |()| MPI_SUCCESS),
        )
    }
}

impl Deref for Module {
    type Target = ServedWindow;

    #[inline(always)]
    fn deref(&self) -> &ServedWindow {
        &self.served
    }
}

impl Registered for Module {
    fn window(&self) -> &Window {
        &self.served.window
    }

    fn win(&self) -> Win {
        self.served.win
    }

    fn wire(&self) -> &GroupWire {
        &self.served.wire
    }

    fn roster(&self) -> &dyn Roster {
        &self.served.roster
    }

    fn listener(&self) -> Option<&dyn Listener> {
        self.listener.as_deref()
    }

    fn set_observed(&self, is_observed: bool) {
        if self.is_always_observed {
            return;
        }
        let tables = [!is_observed, is_observed].map(self.slots);
        // SAFETY: a table is all pointers. Open MPI loads one slot for each call, and either function can serve it.
        let (slots, [old, new]) = unsafe {
            let words = std::mem::transmute::<[Table; 2], [[usize; TABLE_WORDS]; 2]>(tables);
            (&*self.table.get().cast::<[AtomicUsize; TABLE_WORDS]>(), words)
        };
        // A slot that osc/monitoring has taken stays with it, and then the window's calls cannot all be seen.
        let mut are_all_own = true;
        for (slot, (old, new)) in slots.iter().zip(old.into_iter().zip(new)).filter(|(_, (old, new))| old != new) {
            are_all_own &= slot.compare_exchange(old, new, Relaxed, Relaxed).is_ok();
        }
        self.is_observed.store(is_observed && are_all_own, Relaxed);
    }
}

impl Subscriber for Module {
    fn set(win: Win, key: &str, value: &str) -> Option<Cow<'static, str>> {
        // SAFETY: only windows of this component subscribe, once their module is installed.
        unsafe { Self::of(win.raw()) }.set_hint(key, value)
    }
}

/// # Safety
/// The program has given this memory to `MPI_Win_create` or `MPI_Win_attach`.
pub unsafe fn program_memory(session: &Session, base: *mut c_void, bytes: usize) -> Result<Area> {
    let backing = session.backing_at(base as u64, bytes)?;
    // SAFETY: MPI obliges the program to keep it until it is detached or the window is freed.
    Ok(unsafe { Area::new(base.cast(), bytes, backing, None) })
}
