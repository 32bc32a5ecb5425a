//! What the host keeps for one window.

use crate::fabric::{Device, GroupWire};
use crate::hints::Hints;
use crate::progress::{self, ProgressThread};
use crate::session::Session;
use crate::setup::Card;
use crate::{abi, registry};
use ffi_headers::mca::ompi_osc_base_module_t;
use ffi_headers::mpi::MPI_Win;
use ompi_host::{Groups, Win};
use osc_proto::window::Window;
use osc_proto::{Error, ErrorClass, Result};
use parking_lot::Mutex;
use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static WINDOWS_MADE: AtomicU64 = AtomicU64::new(0);

#[repr(C)]
pub struct Module {
    /// First, where the host expects it. osc/monitoring overwrites it.
    table: UnsafeCell<ompi_osc_base_module_t>,
    /// Some if the user's buffers may be device memory.
    pub device: Option<Arc<Device>>,
    /// Before the window, so that it stops before the window's memory goes.
    thread: Mutex<Option<Arc<ProgressThread>>>,
    pub window: Window,
    pub win: Win,
    pub id: u32,
    pub wire: Arc<GroupWire>,
    pub groups: Groups,
    /// Every rank's part, if the window is from `MPI_Win_allocate_shared`.
    pub shared_parts: Option<Arc<[Card]>>,
    pub hints: Mutex<Hints>,
    pub session: Arc<Session>,
}

// SAFETY: only the host touches the table, and every other field is `Sync`.
unsafe impl Sync for Module {}

impl Module {
    /// The caller must hand the result to the registry, which keeps it for the host.
    pub fn install(
        win: Win,
        id: u32,
        window: Window,
        wire: Arc<GroupWire>,
        shared_parts: Option<Arc<[Card]>>,
        hints: Hints,
        session: Arc<Session>,
    ) -> Arc<Self> {
        let (table, device) = (UnsafeCell::new(abi::TABLE), session.device.clone());
        let (groups, hints, thread) = (Groups::new(win), Mutex::new(hints), Mutex::default());
        let module =
            Arc::new(Self { table, device, thread, window, win, id, wire, groups, shared_parts, hints, session });
        // SAFETY: the module starts with its table, and lives until its free.
        if let Err(cause) = unsafe { win.install_module(Arc::as_ptr(&module).cast_mut().cast()) } {
            // The other ranks already count on this window.
            ompi_host::abort(cause);
        }
        win.set_name(&format!("ucx window {}", WINDOWS_MADE.fetch_add(1, Relaxed)));
        let mut hints = module.hints.lock();
        module.follow(&mut hints);
        hints.publish(win);
        drop(hints);
        module
    }

    /// # Safety
    /// `win` is a window of this component, and is not freed during `'a`.
    #[inline(always)]
    pub unsafe fn of<'a>(win: MPI_Win) -> &'a Self {
        // SAFETY: `install` has stored a module, which the registry keeps.
        unsafe { &*Win::from_raw(win).module().cast() }
    }

    pub fn share(&self) -> Arc<Self> {
        // SAFETY: every module is made in an `Arc`, and this one is alive.
        unsafe {
            Arc::increment_strong_count(self);
            Arc::from_raw(self)
        }
    }

    /// Acts on the hints that can change at any time.
    pub fn follow(&self, hints: &mut Hints) {
        self.window.forbid_locks(hints.no_locks);
        self.window.lock_eagerly(hints.eager_locks);
        let thread = (hints.async_progress && self.wire.peers().is_some()).then(|| self.session.progress_thread());
        *self.thread.lock() = thread.transpose().unwrap_or_else(|error| {
            ompi_host::report(error);
            hints.async_progress = false;
            None
        });
    }

    /// Prints the one line that goes with an error, and returns its MPI class.
    #[cold]
    #[inline(never)]
    pub fn fail(&self, call: &str, target: Option<c_int>, error: Error) -> c_int {
        let target = target.map_or(String::new(), |target| format!(", target {target}"));
        let line = format!("{call} on window '{}'{target}: {error}", self.win.name());
        if error.class() == ErrorClass::Fatal {
            ompi_host::abort(line);
        }
        ompi_host::report(line);
        abi::error_class(&error)
    }

    /// Collective. After an error the window is as it was.
    pub fn close(&self) -> Result<()> {
        self.window.check_may_close()?;
        // The other ranks go on to free theirs, so a late fault can only be told.
        if let Err(error) = self.window.close() {
            self.fail("MPI_Win_free", None, error);
        }
        Ok(())
    }

    /// Drops a closed module on this thread: a handler must not be the one to release UCX's resources.
    pub fn release(id: u32) {
        let Some(module) = registry::remove(id) else { return };
        while Arc::strong_count(&module) > 1 {
            progress::AGENDA.advance();
            progress::finish_requests();
            std::thread::yield_now();
        }
    }
}
