//! The memory that a rank exposes in a window: the one place where offsets become addresses of this process.

use crate::dynamic::{Attached, KnownRegion};
use crate::memory::{Cells, Foreign, Mapping, Space};
use crate::message::Served;
use crate::sync::State;
use osc_data::{Run, Runs};
use parking_lot::RwLock;
use std::sync::Arc;

pub enum Extent {
    Fixed { base: Mapping, size: u64, on_device: bool },
    Dynamic,
}

pub struct Exposure {
    pub(crate) state: State,
    pub(crate) extent: Extent,
    pub(crate) attached: RwLock<Attached>,
    /// Copies to and from device memory, where the process can have any.
    pub(crate) device: Option<Arc<dyn Foreign>>,
}

/// Whether `runs` around `offset` lie within `size` bytes.
#[inline]
pub(crate) fn is_within(size: u64, offset: u64, runs: &impl Runs) -> bool {
    let span = runs.span();
    let bound = |edge: i64| i128::from(offset as i64) + i128::from(edge);
    bound(span.start) >= 0 && bound(span.end) <= i128::from(size)
}

impl Exposure {
    pub fn new(state: State, extent: Extent, device: Option<Arc<dyn Foreign>>) -> Self {
        Self { state, extent, attached: RwLock::default(), device }
    }

    /// Where offset zero lies, if `runs` around `offset` are exposed.
    #[inline]
    pub(crate) fn check(&self, offset: u64, runs: &impl Runs, known: &mut KnownRegion) -> Option<(Space<'_>, u64)> {
        let (base, on_device) = match self.extent {
            Extent::Fixed { base, size, on_device } => {
                is_within(size, offset, runs).then(|| (base.address(), on_device))?
            }
            Extent::Dynamic if known.holds(offset, runs) => (0, false),
            Extent::Dynamic => (0, self.attached.read().cover(offset, runs, known)?),
        };
        Some((if on_device { Space::Foreign(self.device.as_deref()?) } else { Space::Local }, base))
    }

    /// Exposed host memory, to be sent without a copy.
    pub(crate) fn lend(&self, offset: u64, bytes: usize) -> Option<&[u8]> {
        let (Space::Local, base) = self.check(offset, &Run::block(0, bytes), &mut KnownRegion::default())? else {
            return None;
        };
        // SAFETY: the range was checked, and MPI forbids changing or detaching it while a get reads it.
        Some(unsafe { std::slice::from_raw_parts(base.wrapping_add(offset) as *const u8, bytes) })
    }
}

impl Served for Exposure {
    #[inline]
    fn state(&self) -> &State {
        &self.state
    }

    #[inline]
    fn cells<R: Runs>(&self, offset: u64, runs: R, known: &mut KnownRegion) -> Option<Cells<'_, R>> {
        let (space, base) = self.check(offset, &runs, known)?;
        // SAFETY: the runs were checked against the window's memory, which its owner keeps valid.
        Some(unsafe { Cells::new(space, base.wrapping_add(offset), runs) })
    }
}
