//! The UCP context: UCX's settings, and the transports that they leave this process.

mod capabilities;
mod settings;
mod ucp;

pub use capabilities::Capabilities;
pub(crate) use ucp::Context;
