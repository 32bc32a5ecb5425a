//! What the checker knows of a communicator of the program.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use osc_race::hash_of;

use crate::mpi::{Comm, Group};

pub struct Communicator {
    /// The same on all its ranks. Communicators of one group share it, unless they were made by a call that is
    /// followed.
    pub id: u64,
    /// The job's number of each rank that it sends to. It is empty if some belong to another job.
    pub peers: Vec<u32>,
    pub is_inter: bool,
    copies: AtomicU64,
}

/// A number that no other call returns, on any rank.
pub fn unique_number(rank: u32) -> u64 {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    (u64::from(rank) << 40) + COUNT.fetch_add(1, Relaxed)
}

impl Communicator {
    fn describe(comm: Comm, job: Group) -> Self {
        let Some((own, remote)) = comm.groups_in(job) else {
            return Self { id: 0, peers: Vec::new(), is_inter: false, copies: 0.into() };
        };
        let id = remote.iter().fold(hash_of(&own), |id, remote| id.wrapping_add(hash_of(remote)));
        Self { id, is_inter: remote.is_some(), peers: remote.unwrap_or(own), copies: 0.into() }
    }

    pub fn of(comm: Comm, job: Group) -> Arc<Self> {
        // Setting an attribute again would free the value that another thread is reading.
        static SETTING: Mutex<()> = Mutex::new(());
        let kept = || comm.kept()?.downcast().ok();
        kept().unwrap_or_else(|| {
            let _setting = SETTING.lock();
            kept().unwrap_or_else(|| {
                let new = Arc::new(Self::describe(comm, job));
                comm.keep(new.clone());
                new
            })
        })
    }

    /// Gives a new communicator a number of its own. Collective.
    pub fn introduce(comm: Comm, job: Group, rank: u32) {
        let mut new = Self::describe(comm, job);
        if !new.is_inter && !new.peers.is_empty() {
            [new.id] = comm.gather([unique_number(rank)])[0];
        }
        comm.keep(Arc::new(new));
    }

    /// All ranks start their copies in the same order, so they agree on this without a word.
    pub fn number_for_copy(&self) -> u64 {
        hash_of((self.id, self.copies.fetch_add(1, Relaxed)))
    }

    pub fn adopt(comm: Comm, job: Group, id: u64) {
        comm.keep(Arc::new(Self { id, ..Self::describe(comm, job) }));
    }

    /// The job's number of a rank, unless that is a wildcard, `MPI_PROC_NULL` or wrong.
    pub fn peer(&self, rank: c_int) -> Option<u32> {
        self.peers.get(usize::try_from(rank).ok()?).copied()
    }
}
