//! Memory of this process that a window exposes or maps, and the range check on it.

use super::{Checked, Foreign, SharedWords, Space};
use osc_data::Runs;
use std::any::Any;
use std::sync::Arc;

/// What kind of memory lies behind a region. Each is harder for another process to reach than the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Backing {
    /// A file that the other processes of the host can map.
    Shared,
    /// Ordinary memory of one process, which cross-memory attach reaches.
    #[default]
    Private,
    /// Memory that only its own process can read and write: a driver's mapping, or for an adapter, what is not registered.
    Driver,
    /// A device's memory, which no CPU addresses.
    Device,
}

/// Whether `runs` around `offset` lie within `size` bytes.
#[inline]
pub(crate) fn is_within(size: u64, offset: u64, runs: &impl Runs) -> bool {
    let span = runs.span();
    let bound = |edge: i64| i128::from(offset as i64) + i128::from(edge);
    bound(span.start) >= 0 && bound(span.end) <= i128::from(size)
}

/// Adjacent bytes in this process's address space. The default is empty.
#[derive(Clone, Default)]
pub struct Area {
    bytes: u64,
    address: u64,
    backing: Backing,
    has_atomic_integers: bool,
    owner: Option<Arc<dyn Any + Send + Sync>>,
}

impl Area {
    /// Memory that lasts as long as its `owner`. The program's own memory has none.
    ///
    /// # Safety
    /// The bytes can be read and written, as `backing` allows, and no Rust reference to them exists but to atomics.
    /// That holds while the owner lives. Without one, it holds until the memory is detached or its window is closed,
    /// and no access to it is under way then.
    pub unsafe fn new(
        start: *mut u8,
        bytes: usize,
        backing: Backing,
        owner: Option<Arc<dyn Any + Send + Sync>>,
    ) -> Self {
        Self { bytes: bytes as u64, address: start as u64, backing, has_atomic_integers: false, owner }
    }

    /// Says whether accumulates must change its aligned integers of 4 and 8 bytes by atomics.
    pub(crate) fn with_atomic_integers(self, has_atomic_integers: bool) -> Self {
        Self { has_atomic_integers, ..self }
    }

    /// The first byte.
    #[inline(always)]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The size.
    #[inline(always)]
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// What kind of memory it is.
    pub fn backing(&self) -> Backing {
        self.backing
    }

    /// Some of the area.
    ///
    /// # Panics
    /// If the range passes the end.
    pub fn part(&self, offset: u64, bytes: u64) -> Self {
        assert!(offset <= self.bytes && bytes <= self.bytes - offset, "a part lies within its area");
        Self { address: self.address + offset, bytes, ..self.clone() }
    }

    /// The area as atomic words.
    ///
    /// # Panics
    /// If it is not aligned, is a device's, or has no owner to keep it.
    pub fn words(&self) -> SharedWords {
        assert!(self.address != 0 && self.address.is_multiple_of(8) && self.backing != Backing::Device);
        assert!(self.owner.is_some(), "words may outlive the program's own memory");
        // SAFETY: the words are aligned and lie in the area, whose owner they keep.
        unsafe { SharedWords::new(self.address as *mut u8, self.bytes as usize / 8, self.owner.clone()) }
    }

    #[cfg(test)]
    pub(crate) fn leaked(bytes: usize, is_owned: bool) -> Self {
        let (first, owner) = (vec![0u64; bytes.div_ceil(8)].leak().as_mut_ptr(), is_owned.then(|| Arc::new(()) as _));
        // SAFETY: the words are never freed.
        unsafe { Self::new(first.cast(), bytes, Backing::Private, owner) }
    }

    pub(super) fn is_the_programs(&self) -> bool {
        self.owner.is_none()
    }

    /// The address of `bytes` at `offset`, if they are inside.
    #[inline(always)]
    pub(crate) fn block(&self, offset: u64, bytes: usize) -> Option<*mut u8> {
        (offset.checked_add(bytes as u64)? <= self.bytes).then(|| (self.address + offset) as *mut u8)
    }

    /// The target of `runs` around `offset`, if they are inside. `device` copies to and from device memory.
    #[inline]
    pub(crate) fn check<'a, R: Runs>(
        &'a self,
        offset: u64,
        runs: R,
        device: Option<&'a dyn Foreign>,
    ) -> Option<Checked<'a, R>> {
        let space = if self.has_atomic_integers { Some(Space::AtomicIntegers) } else { self.backing.space(device) };
        let space = space.filter(|_| is_within(self.bytes, offset, &runs))?;
        // SAFETY: the runs lie in the area, which the result borrows.
        Some(unsafe { Checked::new(space, self.address.wrapping_add(offset), runs) })
    }
}

impl Backing {
    /// How the process that has such memory reaches it.
    #[inline]
    pub(super) fn space(self, device: Option<&dyn Foreign>) -> Option<Space<'_>> {
        if self == Self::Device { device.map(Space::Foreign) } else { Some(Space::Local) }
    }
}
