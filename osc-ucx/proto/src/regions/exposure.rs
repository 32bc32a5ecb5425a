//! The memory that a rank exposes in a window: the one place where offsets become addresses of this process.

use super::attached::Attached;
use crate::memory::{Area, Backing, Checked, Device, Foreign, KnownRegion, Lent, OwnRegions};
use crate::sync::{NotifyCounters, State};
use osc_data::{Run, Runs};
use parking_lot::{RwLock, RwLockReadGuard};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// A rank's part of a window.
pub struct Exposure {
    pub(crate) state: State,
    /// None for a dynamic window.
    pub(crate) fixed: Option<Area>,
    pub(crate) attached: RwLock<Attached>,
    pub(crate) device: Option<Arc<dyn Device>>,
    /// Whether any of it is, or ever was, device memory.
    pub(crate) has_device_memory: AtomicBool,
    pub(crate) counters: RwLock<Option<Box<NotifyCounters>>>,
}

impl Exposure {
    /// `memory` is None for a dynamic window. `device` copies to and from device memory, if the process can have any.
    pub fn new(state: State, memory: Option<Area>, device: Option<Arc<dyn Device>>) -> Self {
        let has_device_memory = memory.as_ref().is_some_and(|area| area.backing() == Backing::Device).into();
        Self {
            fixed: memory.map(|area| area.with_atomic_integers(state.exclusion().has_atomic_integers())),
            state,
            attached: RwLock::default(),
            device,
            has_device_memory,
            counters: RwLock::default(),
        }
    }

    #[inline]
    pub(crate) fn copier(&self) -> Option<&dyn Foreign> {
        self.device.as_deref().map(|device| device as &dyn Foreign)
    }

    /// The bytes that answer a get, if they are exposed and this CPU can address them.
    #[allow(unsafe_code)]
    #[inline]
    pub(crate) fn lend(&self, offset: u64, bytes: usize) -> Option<Lent<'_>> {
        let target = self.check(offset, Run::block(0, bytes), &mut KnownRegion::default())?;
        // SAFETY: the get is under way until its reply is received. The window's free waits for that, and MPI forbids
        // a detach before it.
        unsafe { Lent::of_window(&target) }
    }

    /// The target of `runs` around `offset`, if all of them are exposed. `known` may last for one batch.
    #[inline]
    pub(crate) fn check<R: Runs>(&self, offset: u64, runs: R, known: &mut KnownRegion) -> Option<Checked<'_, R>> {
        let regions = || RwLockReadGuard::map(self.attached.read(), |attached| &attached.regions);
        match &self.fixed {
            Some(area) => area.check(offset, runs, self.copier()),
            None => OwnRegions::check(regions, offset, runs, known, self.copier()),
        }
    }
}
