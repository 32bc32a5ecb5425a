//! A window together with what Open MPI knows of it.

use super::hints::Hints;
use super::part::PartInfo;
use crate::runtime::errors::fail;
use crate::runtime::{Session, helpers};
use crate::transport::{Device, GroupWire};
use ffi_headers::mpi::MPI_PROC_NULL;
use ompi_host::info::Subscriber;
use ompi_host::{Groups, Win};
use osc_proto::window::Window;
use osc_proto::{Result, error};
use parking_lot::Mutex;
use std::borrow::Cow;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static WINDOWS_MADE: AtomicU64 = AtomicU64::new(0);

pub struct ServedWindow {
    /// Some if the user's buffers may be device memory.
    pub device: Option<Arc<Device>>,
    /// Before the window, so that the threads stop before the window's memory goes.
    thread: Mutex<Option<helpers::Wish>>,
    pub window: Window,
    pub win: Win,
    /// Its number in the registry.
    pub id: u32,
    pub wire: Arc<GroupWire>,
    pub groups: Groups,
    /// Every rank's part, if the window is from `MPI_Win_allocate_shared`.
    shared_parts: Option<Arc<[PartInfo]>>,
    hints: Mutex<Hints>,
    pub session: Arc<Session>,
}

impl ServedWindow {
    pub(super) fn new(
        win: Win,
        id: u32,
        window: Window,
        wire: Arc<GroupWire>,
        shared_parts: Option<Arc<[PartInfo]>>,
        hints: Hints,
        session: Arc<Session>,
    ) -> Self {
        let (device, groups, hints, thread) =
            (session.device.clone(), Groups::new(win), Mutex::new(hints), Mutex::default());
        Self { device, thread, window, win, id, wire, groups, shared_parts, hints, session }
    }

    /// Names the window, which `call` has made, and shows its info keys. Their changes go to `S`.
    pub fn announce<S: Subscriber>(&self, call: &str) {
        self.win.set_name(&format!("ucx window {}", WINDOWS_MADE.fetch_add(1, Relaxed)));
        let hints = self.hints.lock();
        self.follow(&hints);
        hints.publish::<S>(self.win);
        if self.session.settings.verbose > 0 {
            let (name, ranks, plan) = (self.win.name(), self.window.ranks(), self.window.plan());
            let (domain, reason) = (plan.domain_name(), plan.domain_reason);
            ompi_host::report(format_args!("window '{name}': {call}, {ranks} ranks, atomic domain {domain}: {reason}"));
        }
    }

    /// `MPI_Win_set_info` for one key. Returns the value in effect.
    pub fn set_hint(&self, key: &str, value: &str) -> Option<Cow<'static, str>> {
        let mut hints = self.hints.lock();
        // These two were settled when the window was made.
        if !matches!(key, "acc_single_intrinsic" | "mpi_minimum_memory_alignment") {
            hints.set(key, value);
        }
        self.follow(&hints);
        hints.get(key)
    }

    /// Acts on the hints that can change at any time.
    fn follow(&self, hints: &Hints) {
        self.window.passive().configure(hints.no_locks, hints.eager_locks);
        *self.thread.lock() = Some(helpers::Wish::new(hints.async_progress));
    }

    /// `MPI_Win_shared_query`.
    pub fn shared_part(&self, rank: c_int) -> Result<&PartInfo> {
        let parts =
            self.shared_parts.as_ref().ok_or_else(|| error!(Flavor, "it is not from MPI_Win_allocate_shared"))?;
        let part = match rank {
            MPI_PROC_NULL => parts.iter().find(|part| part.size != 0).or(parts.first()),
            _ => parts.get(rank as usize),
        };
        part.ok_or_else(|| error!(Rank, "the window has ranks 0 to {}", parts.len() - 1))
    }

    /// Collective. After an error the window is as it was.
    pub fn close(&self) -> Result<()> {
        self.window.barrier().check_may_close()?;
        // The other ranks go on to free theirs, so a late fault can only be told.
        if let Err(error) = self.window.barrier().close() {
            fail(self.win, "MPI_Win_free", None, error);
        }
        Ok(())
    }
}
