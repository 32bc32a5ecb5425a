//! What a window needs from the process that it lives in.

use crate::channel::{CopyHelper, RingSender};
use crate::memory::{Area, Location, ReadWords, Registration, SharedWords};
use crate::policy::{Choice, Target};
use crate::sync::{Exclusion, State, Topology};
use crate::transport::{NativeAccess, Waiter};
use crate::{Habit, Result, error};
use std::sync::Arc;

/// A rank's part of a window, as that rank has described it.
#[derive(Clone, Copy)]
pub struct Part {
    /// The rank's own number for the window.
    pub window: u32,
    /// The first byte, in the rank's address space.
    pub address: u64,
    /// The size in bytes.
    pub size: u64,
    /// The bytes in one unit of displacement.
    pub unit: u64,
}

/// The services of one window's process. It supplies facts and resources, and decides nothing. Ranks are the window's.
pub trait Platform: Waiter {
    /// This rank and those whose shared memory it can map, in ascending order.
    fn neighbours(&self) -> &[u32];
    /// Whether `rank` is among those.
    fn is_neighbour(&self, rank: u32) -> bool;
    /// Which ranks share a host. It is the same on all ranks.
    fn topology(&self) -> &Topology;
    /// What `rank` has said about its part.
    fn part(&self, rank: u32) -> Part;
    /// How the accumulates on that part exclude each other.
    fn exclusion(&self, _rank: u32) -> Exclusion {
        Exclusion::ONE_LOCK
    }
    /// The facts from which the policy chooses the route to `rank`.
    fn target(&self, rank: u32) -> Target;
    /// Whether UCX has an RDMA transport to `rank`.
    fn has_rdma(&self, rank: u32) -> Result<bool>;
    /// Maps the state region of a neighbour.
    fn map_state(&self, rank: u32) -> Result<State>;
    /// Maps the state region and the window memory of a neighbour.
    fn map_memory(&self, rank: u32) -> Result<(State, Area)>;
    /// Maps memory that a neighbour has attached, at the location of its [`Registration`].
    fn map_region(&self, location: Location, bytes: u64) -> Result<Area>;
    /// The same for device memory, which only this process's GPU then reaches.
    fn map_device(&self, _: Location, _bytes: u64) -> Result<Area> {
        Err(error!(Other, "this process has no device"))
    }
    /// Whether the program can store into other ranks' memory, through any of its windows.
    fn has_direct_access(&self) -> bool {
        false
    }
    /// Whether a thread will issue an operation that is kept for its target's post. If not, the call waits for the post.
    fn can_issue_later(&self) -> bool {
        true
    }
    /// An operation is kept for its target's post. A thread should call [`Active::issue_posted`] until none is left.
    ///
    /// [`Active::issue_posted`]: crate::epoch::Active::issue_posted
    fn note_kept_operation(&self) {}

    /// Whether threads serve other ranks while this one is outside MPI.
    fn has_helpers(&self) -> bool;
    /// Makes sure that a thread calls [`OnStream::serve`] until that finds no job. Returns false if there can be none.
    ///
    /// [`OnStream::serve`]: crate::epoch::OnStream::serve
    fn wake_stream_helper(&self) -> bool {
        false
    }
    /// Keeps the progress thread running until the window is freed, whatever its info says later.
    fn keep_progress_thread(&self) {}
    /// Maps the state region of a neighbour, and opens the ring to it.
    fn open_ring(&self, rank: u32) -> Result<(State, Arc<RingSender>)>;
    /// Some for a neighbour that may be able to copy from and to this process's memory.
    fn copy_helper(&self, _rank: u32) -> Option<&CopyHelper> {
        None
    }
    /// Unpacks the keys of `rank`.
    fn open_native(&self, rank: u32) -> Result<NativeAccess>;
    /// Is told how `rank` is reached, once.
    fn explain(&self, _rank: u32, _choice: &Choice) {}
    /// Whether cross-memory attach reaches the neighbour, but not this address in it, as with a driver's mapping.
    fn is_hidden(&self, _rank: u32, _address: u64) -> bool {
        false
    }
    /// Whether a call of this kind is carried out although MPI forbids it. If so, the user has been warned.
    fn tolerates(&self, _habit: Habit) -> bool {
        false
    }
    /// Prepares memory that is being attached to a dynamic window.
    fn register(&self, area: Area) -> Result<Registration>;
    /// Whether `registration` still stands for the memory at its addresses, which the program may have freed without a
    /// detach. If so, it can serve another attach of that memory.
    fn is_current(&self, _registration: &Registration) -> bool {
        false
    }
    /// Asks the neighbours to close the device memory of a region that is detached. Returns whether all have.
    fn withdraw(&self, _registration: &Registration) -> bool {
        true
    }
    /// Zeroed memory for counters or for streams' words, which peers reach as they do the state region. It starts on a
    /// cache line, and if it has a location on a page.
    fn allocate_counters(&self, _words: usize) -> Result<Registration> {
        Err(error!(NoMemory, "this process has no memory for counters"))
    }
    /// Memory for the region log, which peers can read until the platform is dropped, and how they find it.
    fn allocate_log(&self, words: usize) -> Result<(SharedWords, Vec<u8>)>;
    /// Opens the region log that `rank` has described by `locator`.
    fn open_log(&self, rank: u32, locator: &[u8]) -> Result<Box<dyn ReadWords>>;
}
