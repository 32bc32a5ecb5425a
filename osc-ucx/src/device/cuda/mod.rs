//! NVIDIA's GPUs.

mod allocation;
mod api;
mod context;
mod copies;
mod driver;
mod export;
mod gpu;
mod import;
mod kernels;
mod opening;

pub use allocation::allocate;
pub use context::context_for_ucx;
pub use driver::Cuda;
pub use export::{Export, Exported};
pub use import::{Imports, Openers, close_withdrawn, has_openers};
pub use opening::Exporter;
