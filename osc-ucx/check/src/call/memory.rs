//! The buffers of calls.

use std::ops::Range;
use std::sync::Arc;

use call_site::Site;
use osc_data::Layout;
use osc_race::{Blocks, Kind, Reservation, Touch};

use super::Call;
use crate::mpi::Type;
use crate::{pages, thread};

/// The address of `MPI_IN_PLACE`.
const IN_PLACE: usize = 1;

/// A buffer as a call is given it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Data {
    pub address: usize,
    pub count: i64,
    pub datatype: Type,
}

/// The same with its datatype decoded, which the program may then free.
#[derive(Clone)]
pub struct Memory {
    pub address: u64,
    pub layout: Arc<Layout>,
    count: usize,
}

impl Data {
    pub fn new(address: usize, count: impl Into<i64>, datatype: Type) -> Self {
        Self { address, count: count.into(), datatype }
    }

    pub fn is_in_place(self) -> bool {
        self.address == IN_PLACE
    }

    /// `None` if it is empty or in place, or its count or datatype is wrong.
    pub fn memory(self) -> Option<Memory> {
        let count = usize::try_from(self.count).ok().filter(|&count| count > 0 && !self.is_in_place())?;
        Some(Memory { address: self.address as u64, layout: self.datatype.layout()?, count })
    }
}

impl Memory {
    pub fn span(&self) -> Range<u64> {
        let offsets = self.layout.measure(self.count).unwrap_or_default().1;
        let start = self.address.wrapping_add_signed(offsets.start);
        start..start.saturating_add(offsets.end.abs_diff(offsets.start))
    }

    pub fn blocks(&self) -> Blocks {
        self.first_blocks(usize::MAX)
    }

    fn first_blocks(&self, bytes: usize) -> Blocks {
        Blocks::of(&self.layout, self.count, self.address, bytes)
    }

    pub fn at(self, address: u64) -> Self {
        Self { address, ..self }
    }

    /// The buffer that starts so many items later.
    pub fn shifted(mut self, items: i64) -> Self {
        self.address = self.address.wrapping_add_signed(items.wrapping_mul(self.layout.extent()));
        self
    }
}

/// The call that a buffer was given to, for when it is written later.
#[derive(Clone)]
pub struct Owner {
    name: &'static str,
    site: Arc<Site>,
}

#[derive(Clone)]
pub struct Reserved {
    reservation: Reservation,
    owner: Owner,
}

impl Call {
    fn watches(&self, memory: &Memory) -> bool {
        let span = memory.span();
        (thread::are_several() || pages::may_matter(&span)) && self.tracker().watches(&span)
    }

    fn owner(&self) -> Owner {
        Owner { name: self.name, site: self.site() }
    }

    fn touch(&self, memory: &Memory, bytes: usize, kind: Kind, owner: Owner) -> Touch {
        Touch { call: owner.name, site: owner.site, kind, blocks: memory.first_blocks(bytes), is_poll: false }
    }

    /// This call reads a buffer.
    pub(super) fn reads(&self, memory: &Memory) {
        if self.watches(memory) {
            let touch = self.touch(memory, usize::MAX, Kind::Load, self.owner());
            self.tracker().touch(self.thread, touch);
        }
    }

    /// This nonblocking call may load from a buffer, or store to it, at any time until it is released.
    pub(super) fn reserve(&self, memory: &Memory, kind: Kind) -> Option<Reserved> {
        let has_windows = self.tracker().has_windows();
        let owner = has_windows.then(|| self.owner())?;
        let touch = self.touch(memory, usize::MAX, kind, owner.clone());
        Some(Reserved { reservation: self.tracker().reserve(touch), owner })
    }

    /// Returns the call that had reserved the buffer.
    pub(super) fn release(&self, reserved: Option<Reserved>) -> Option<Owner> {
        let Reserved { reservation, owner } = reserved?;
        self.tracker().release(reservation);
        Some(owner)
    }

    /// So many bytes of a buffer have been written, by this call or by `owner`.
    pub(super) fn has_written(&self, memory: &Memory, bytes: usize, owner: Option<Owner>) {
        if self.watches(memory) {
            let touch = self.touch(memory, bytes, Kind::Store, owner.unwrap_or_else(|| self.owner()));
            self.tracker().touch(self.thread, touch);
        }
    }

    /// Memory from `MPI_Alloc_mem` is being freed.
    pub fn frees(&self, range: &Range<u64>) {
        let has_open_buffer = self.tracker().has_open_buffer(range);
        let site = has_open_buffer.then(|| self.site());
        self.tracker().free(range, self.name, site);
    }
}
