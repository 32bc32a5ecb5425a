//! The report on a whole job. It knows neither MPI nor UCX, so the component and the `osc-ucx` command share it.
//!
//! Each rank adds its [`Record`] to a file, with [`append`], and keeps a [`Snapshot`] there until then. The records of one job are a [`Run`], from which come
//! [`text`] and [`page`]. Ranks are the job's throughout.
//!
//! The crate is internal to osc-ucx, and its API may change in any release.
#![deny(missing_docs)]

mod advice;
mod file;
mod notes;
mod page;
mod picture;
mod reading;
pub mod record;
mod run;
mod snapshot;
mod summary;
mod tables;
mod text;
mod units;

pub use file::{append, read};
pub use page::page;
pub use reading::parse;
pub use record::Record;
pub use run::Run;
pub use snapshot::Snapshot;
pub use text::text;
pub use units::{printable, quoted};
