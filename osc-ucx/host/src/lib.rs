//! Every call into Open MPI, and every difference between its versions.
//!
//! One binary serves Open MPI 4, 5 and 6. What differs between them is confined to the `version` and `library` modules,
//! and what depends on the layout of the host's private objects to `object` and `win`.
//!
//! The *host* is the Open MPI that has loaded this library. Everything here is for code that the host has called, or
//! for threads that such code has started. A function that calls MPI has MPI's rules on when, and on which thread.
//!
//! The crate is internal to osc-ucx, and its API may change in any release.
#![deny(missing_docs)]

#[allow(unsafe_code)]
mod comm;
#[allow(unsafe_code)]
pub mod component;
pub mod datatype;
#[allow(unsafe_code)]
mod group;
#[allow(unsafe_code)]
pub mod info;
#[allow(unsafe_code)]
pub mod library;
#[allow(unsafe_code)]
pub mod memory_hooks;
#[allow(unsafe_code)]
pub mod memory_pool;
#[allow(unsafe_code)]
mod object;
pub mod params;
#[allow(unsafe_code)]
mod process;
#[allow(unsafe_code)]
pub mod progress;
#[allow(unsafe_code)]
pub mod pvar;
#[allow(unsafe_code)]
mod request;
#[allow(unsafe_code)]
mod subscriptions;
#[allow(unsafe_code)]
mod version;
#[allow(unsafe_code)]
mod win;

pub use comm::{Comm, CommError};
pub use group::{GroupError, Groups, Ranks};
pub use info::Info;
pub use process::{
    abort, guard, job_name, job_size, launch_key, rank_on_host, ranks_on_host, report, uses_threads, world_rank,
};
pub use request::{Request, empty_request};
pub use subscriptions::Subscriptions;
pub use version::{Version, has_large_counts, is_finalized, version};
pub use win::Win;
