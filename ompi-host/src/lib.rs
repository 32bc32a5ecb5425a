//! Every call into Open MPI, and every difference between its versions.
//!
//! One binary serves Open MPI 4.1 and 5.0. What differs between them is confined to the `version` module, and what
//! depends on the layout of the host's private objects to `object` and `win`.

mod comm;
pub mod component;
pub mod datatype;
mod group;
pub mod info;
pub mod memory_hooks;
mod object;
pub mod params;
mod process;
pub mod progress;
pub mod pvar;
mod request;
mod version;
mod win;

pub use comm::{Comm, CommError};
pub use group::{GroupError, Groups};
pub use info::Info;
pub use process::{abort, guard, job_name, report, uses_threads, world_rank};
pub use request::{Request, empty_request};
pub use version::{Version, is_finalized, version};
pub use win::Win;
