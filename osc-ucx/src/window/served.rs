//! A window together with what Open MPI knows of it.

use super::hints::{Hints, SETTLED_KEYS};
use super::query::VisibleParts;
use super::roster::WindowRoster;
use super::shown_hints::ShownHints;
use crate::device::{Device, Imports};
use crate::runtime::errors::fail;
use crate::runtime::roster::Roster;
use crate::runtime::{Session, helpers};
use crate::transport::GroupWire;
use common_ucx::host_pages;
use ompi_host::info::Subscriber;
use ompi_host::{Groups, Win};
use osc_proto::Result;
use osc_proto::window::Window;
use parking_lot::Mutex;
use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// No buffer starts this low. It catches null and `MPI_IN_PLACE`.
pub const LOWEST_ADDRESS: u64 = 4096;

static WINDOWS_MADE: AtomicU64 = AtomicU64::new(0);

pub struct ServedWindow {
    /// Some if the user's buffers may be device memory.
    pub device: Option<Arc<Device>>,
    /// A buffer that starts here or above is host memory, with no need to ask.
    surely_on_host: u64,
    /// Before the window, so that the threads stop before the window's memory goes.
    thread: Mutex<Option<helpers::ThreadSetting>>,
    pub window: Window,
    pub win: Win,
    /// Its number in the registry.
    pub id: u32,
    pub roster: WindowRoster,
    pub wire: Arc<GroupWire>,
    pub groups: Groups,
    pub parts: VisibleParts,
    /// The other ranks' device memory that its routes have opened.
    pub imports: Arc<Imports>,
    hints: Mutex<Hints>,
    shown: Mutex<ShownHints>,
    pub session: Arc<Session>,
}

impl ServedWindow {
    pub(super) fn new(
        win: Win,
        roster: WindowRoster,
        window: Window,
        wire: Arc<GroupWire>,
        parts: VisibleParts,
        hints: Hints,
        session: Arc<Session>,
    ) -> Self {
        let device = session.device.clone().filter(|_| !hints.asserts_host_memory());
        let (groups, hints, thread) = (Groups::new(win), Mutex::new(hints), Mutex::default());
        let id = roster.window_id(window.rank());
        let surely_on_host = if device.is_some() { u64::MAX } else { LOWEST_ADDRESS };
        Self {
            device,
            surely_on_host,
            thread,
            window,
            win,
            id,
            roster,
            wire,
            groups,
            parts,
            imports: Arc::default(),
            hints,
            shown: Mutex::default(),
            session,
        }
    }

    /// Whether a buffer at `address` is known to be ordinary host memory. If not, it may still be.
    #[inline(always)]
    pub fn is_on_host(&self, address: u64) -> bool {
        address >= self.surely_on_host || host_pages::holds(address)
    }

    /// Names the window, which `call` has made, and shows its info keys. Their changes go to `S`.
    ///
    /// # Safety
    /// The window is being made.
    pub unsafe fn announce<S: Subscriber>(&self, call: &str) {
        self.win.set_name(&format!("ucx window {}", WINDOWS_MADE.fetch_add(1, Relaxed)));
        let hints = self.hints.lock();
        self.follow(&hints);
        // SAFETY: as the caller promises.
        *self.shown.lock() = unsafe { ShownHints::new::<S>(self.win, &hints) };
        if self.session.settings.verbose > 0 {
            let (name, ranks, plan) = (osc_report::quoted(&self.win.name()), self.window.ranks(), self.window.plan());
            let (domain, reason) = (plan.domain_name(), plan.domain_reason);
            ompi_host::report(format_args!("window {name}: {call}, {ranks} ranks, atomic domain {domain}: {reason}"));
        }
    }

    /// `MPI_Win_set_info` for one key. Returns the value in effect.
    pub fn set_hint(&self, key: &str, value: &str) -> Option<Cow<'static, str>> {
        let mut hints = self.hints.lock();
        self.shown.lock().is_untouched = false;
        if !SETTLED_KEYS.contains(&key) {
            hints.set(key, value);
        }
        self.follow(&hints);
        hints.get(key)
    }

    /// Acts on the hints that can change at any time.
    fn follow(&self, hints: &Hints) {
        self.window.passive().configure(hints.no_locks, hints.eager_locks);
        self.window.set_accumulate_granularity(hints.granularity);
        *self.thread.lock() = Some(helpers::ThreadSetting::new(hints.async_progress));
    }

    /// Collective. After an error the window is as it was. `end_access` runs after its last access to another rank's memory.
    pub fn close(&self, end_access: impl FnOnce()) -> Result<()> {
        self.window.barrier().check_may_close()?;
        self.shown.lock().review(self.win, self.window.rank() == 0);
        // The other ranks go on to free theirs, so a late fault can only be told.
        if let Err(error) = self.window.barrier().close(end_access) {
            fail(self.win, "MPI_Win_free", None, error);
        }
        Ok(())
    }

    /// Lets a later window have this one's info.
    ///
    /// # Safety
    /// [`Self::close`] has succeeded, in the host's call of the free slot.
    pub unsafe fn retire_info(&self) {
        let hints = self.hints.lock();
        // SAFETY: as the caller promises.
        unsafe { self.shown.lock().retire(self.win, &hints) }
    }
}
