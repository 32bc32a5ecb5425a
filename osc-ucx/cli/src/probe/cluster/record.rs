//! What the command asks of the ranks, and what they answer. A list is by rank; for a pair, by its origin's.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::probe::report::LoadedUcx;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Task {
    /// Only the hosts and the speed, which any component can show.
    Measure,
    /// Everything. Each check stresses each pair for so many milliseconds.
    Examine(u64),
}

#[derive(Serialize, Deserialize)]
pub enum Record {
    Hosts(Vec<Host>),
    Links(Vec<Link>),
    /// Seconds for each of `OPERATIONS`.
    Speeds(Vec<Vec<f64>>),
    /// The claim of a check that starts now.
    Begun(String),
    /// The outcome of that check.
    Checked(Vec<Tally>),
}

#[derive(Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    /// The version of osc-ucx, or what happened to a window instead.
    pub served: Result<String, String>,
    /// The component's file and its checksum.
    pub file: Option<(PathBuf, String)>,
    pub ompi: String,
    pub ucx: Option<LoadedUcx>,
    pub system: String,
    pub memlock_limit: Option<u64>,
    pub adapters: Vec<String>,
    pub environment: Vec<String>,
}

/// How an origin reaches its target, in the component's own words.
#[derive(Clone, Serialize, Deserialize)]
pub struct Link {
    pub route: String,
    pub domain: String,
    pub reason: String,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tally {
    pub rounds: u64,
    pub faults: u64,
}

impl Host {
    /// What must be the same on all hosts, by name.
    pub fn versions(&self) -> [(&'static str, &str); 3] {
        let (Ok(served) | Err(served)) = &self.served;
        [("osc-ucx", served), ("Open MPI", &self.ompi), ("UCX", self.ucx.as_ref().map_or("none", |ucx| &ucx.version))]
    }
}

impl Link {
    pub fn is_native(&self) -> bool {
        self.route == "rdma"
    }
}

pub fn target_of(origin: usize, ranks: usize) -> usize {
    (origin + 1) % ranks
}
