//! `MPI_Win_shared_query`: the parts of a window that the program may load and store.

use super::group::Group;
use super::part::PartInfo;
use ffi_headers::mpi::MPI_PROC_NULL;
use ompi_host::component::Flavor;
use osc_proto::memory::Area;
use osc_proto::policy::PartFlags;
use osc_proto::{Result, error};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// The live windows through which the program can store into other ranks' memory.
static SHOWING: AtomicUsize = AtomicUsize::new(0);

/// A program may order such stores by the epochs of any window, such as one that it has created over the same memory.
pub(super) fn is_any_memory_shown() -> bool {
    SHOWING.load(Relaxed) != 0
}

/// One rank's part in this process. The size is 0 if loads and stores cannot reach it.
pub struct VisiblePart {
    pub address: u64,
    pub size: u64,
    pub unit: u64,
    /// Whether the program can now store into memory of another rank.
    pub is_another_ranks: bool,
}

pub struct VisibleParts {
    flavor: Flavor,
    parts: Arc<[PartInfo]>,
    group: Arc<Group>,
    /// By rank. These mappings are not the routes', and end with the window: the program may register their addresses,
    /// and only that end tells a registration cache that the pages may go.
    mapped: Mutex<BTreeMap<usize, Area>>,
    /// Whether the window counts in [`SHOWING`].
    is_showing: AtomicBool,
}

impl Drop for VisibleParts {
    fn drop(&mut self) {
        SHOWING.fetch_sub(usize::from(*self.is_showing.get_mut()), Relaxed);
    }
}

impl VisibleParts {
    pub(super) fn new(flavor: Flavor, parts: Arc<[PartInfo]>, group: Arc<Group>) -> Self {
        let visible = Self { flavor, parts, group, mapped: Mutex::default(), is_showing: false.into() };
        // The parts of a shared window follow each other, so the program need not ask where they are.
        if flavor == Flavor::Shared && visible.parts.len() > 1 {
            visible.note_showing();
        }
        visible
    }

    fn note_showing(&self) {
        SHOWING.fetch_add(usize::from(!self.is_showing.swap(true, Relaxed)), Relaxed);
    }

    /// `MPI_PROC_NULL` stands for the lowest rank with memory.
    pub fn query(&self, rank: c_int) -> Result<VisiblePart> {
        if self.flavor == Flavor::Dynamic {
            return Err(error!(Flavor, "a dynamic window has no memory of its own"));
        }
        let rank = match rank {
            MPI_PROC_NULL => self.parts.iter().position(|part| part.size != 0).unwrap_or(0),
            _ => rank as usize,
        };
        let part = self.parts.get(rank);
        let part = part.ok_or_else(|| error!(Rank, "the window has ranks 0 to {}", self.parts.len() - 1))?;
        let address = match self.flavor {
            Flavor::Shared => Some(part.address),
            _ if part.size == 0 || part.flags().contains(PartFlags::ON_DEVICE) => None,
            _ if rank == self.group.rank as usize => Some(part.address),
            _ => self.map(rank, part),
        };
        let is_another_ranks = address.is_some() && rank != self.group.rank as usize;
        if is_another_ranks {
            self.note_showing();
        }
        let size = address.map_or(0, |_| part.size);
        Ok(VisiblePart { address: address.unwrap_or(0), size, unit: part.unit, is_another_ranks })
    }

    fn map(&self, rank: usize, part: &PartInfo) -> Option<u64> {
        let place = match self.mapped.lock().entry(rank) {
            Entry::Occupied(area) => area.get().address(),
            Entry::Vacant(place) => {
                let file = self.group.file_of(Some(part).filter(|part| part.is_mappable())?.file_rank)?;
                let page = rustix::param::page_size();
                let skipped = part.file_offset % page as u64;
                let view = file.view_alone(part.file_offset - skipped, (skipped + part.size) as usize, page).ok()?;
                place.insert(view.part(skipped, part.size)).address()
            }
        };
        Some(place)
    }
}
