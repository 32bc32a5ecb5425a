//! Which process each rank of a window is, for reports.

use crate::os::shm::Neighbour;
use std::sync::LazyLock;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A process, by the same name in every window.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
pub struct Process {
    /// Tells spawned or connected jobs apart.
    pub job: u32,
    /// Its rank in that job.
    pub rank: u32,
}

impl Process {
    pub fn own() -> Self {
        static OWN: LazyLock<Process> = LazyLock::new(|| Process {
            job: crate::os::hash(ompi_host::job_name()) as u32,
            rank: ompi_host::world_rank(),
        });
        *OWN
    }
}

/// The ranks of one window.
pub trait Roster: Send + Sync {
    fn process(&self, rank: u32) -> Process;
    /// The rank's own number for the window.
    fn window_id(&self, rank: u32) -> u32;
    /// The rank as a neighbour, and where its state region lies in its file, if it does.
    fn shared_state(&self, rank: u32) -> Option<(&Neighbour, u64)>;
}
