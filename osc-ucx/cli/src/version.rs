//! The release of osc-ucx that this command belongs to.

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
