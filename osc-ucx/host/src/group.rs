//! Turns the groups of post and start into ranks of a window.

use std::ffi::c_int;
use std::ptr;

use std::sync::atomic::Ordering;

use ffi_headers::mpi::{self, MPI_Group};
use smallvec::SmallVec;
use spin::{Yield, mutex::SpinMutex};

use crate::library::pmpi;
use crate::{Win, is_finalized, object};

/// How many groups a window remembers. A halo exchange uses two for each dimension or colour.
const REMEMBERED: usize = 16;

/// The window ranks of a group. Copying a few costs less than counting references to them.
pub type Ranks = SmallVec<[u32; 8]>;

/// Why a group names no ranks of the window.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum GroupError {
    /// It is `MPI_GROUP_NULL`.
    #[error("the group is MPI_GROUP_NULL")]
    Null,
    /// The member with this rank in the group has no part in the window.
    #[error("member {0} of the group is not in the window's group")]
    NotInWindow(usize),
}

/// One reference to a group. While it is held, no other group can get the same address.
struct OwnedGroup(MPI_Group);

// SAFETY: MPI handles may be used from any thread.
unsafe impl Send for OwnedGroup {}

impl Drop for OwnedGroup {
    fn drop(&mut self) {
        if !is_finalized() {
            // SAFETY: this gives up the one reference that `self` owns.
            unsafe { pmpi!(PMPI_Group_free(&mut self.0)) };
        }
    }
}

/// Translates groups for one window, and remembers the latest: the host's translation takes quadratic time.
pub struct Groups {
    win: Win,
    recent: SpinMutex<Vec<(OwnedGroup, Ranks)>, Yield>,
}

impl Groups {
    /// Starts with no group remembered.
    pub fn new(win: Win) -> Self {
        Self { win, recent: SpinMutex::default() }
    }

    /// The window ranks of the members of `group`, in the group's order.
    ///
    /// # Safety
    /// `group` is null, `MPI_GROUP_NULL` or a live group.
    pub unsafe fn translate(&self, group: MPI_Group) -> Result<Ranks, GroupError> {
        if group.is_null() || ptr::addr_eq(group, &raw const mpi::ompi_mpi_group_null) {
            return Err(GroupError::Null);
        }
        let mut recent = self.recent.lock();
        if let Some((_, ranks)) = recent.iter().find(|(held, _)| held.0 == group) {
            return Ok(Ranks::from_slice(ranks));
        }
        let mut size = 0;
        // SAFETY: the group is live.
        unsafe { pmpi!(PMPI_Group_size(group, &mut size)) };
        if size == 0 {
            return Ok(Ranks::new());
        }
        // SAFETY: as above.
        let held = unsafe {
            object::references(group.cast()).fetch_add(1, Ordering::Relaxed);
            OwnedGroup(group)
        };
        let ranks = self.ask_host(&held, size)?;
        if recent.len() == REMEMBERED {
            recent.remove(0);
        }
        recent.push((held, ranks.clone()));
        Ok(ranks)
    }

    fn ask_host(&self, group: &OwnedGroup, size: c_int) -> Result<Ranks, GroupError> {
        let members: Vec<c_int> = (0..size).collect();
        let mut ranks = vec![mpi::MPI_UNDEFINED; members.len()];
        let mut whole = OwnedGroup(ptr::null_mut());
        // SAFETY: the window keeps its group even if the communicator is gone, and both arrays hold `size` ranks.
        unsafe {
            pmpi!(PMPI_Win_get_group(self.win.raw(), &mut whole.0));
            pmpi!(PMPI_Group_translate_ranks(group.0, size, members.as_ptr(), whole.0, ranks.as_mut_ptr()));
        }
        let checked = |(member, &rank)| u32::try_from(rank).map_err(|_| GroupError::NotInWindow(member));
        ranks.iter().enumerate().map(checked).collect()
    }
}
