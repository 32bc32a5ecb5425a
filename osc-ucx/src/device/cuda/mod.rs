//! NVIDIA's GPUs.

mod api;
mod driver;
mod plan;
mod sharing;

pub use driver::{Cuda, FEW_COPIES, context_for_ucx};
pub use plan::plan;
pub use sharing::{Export, Imports};
