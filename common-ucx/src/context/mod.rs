//! The UCP context: UCX's settings, and the transports that they leave this process.

mod capabilities;
#[allow(unsafe_code)]
mod settings;
#[allow(unsafe_code)]
mod ucp;

pub use capabilities::Capabilities;
pub(crate) use capabilities::adapter_pairs;
pub(crate) use ucp::{Context, USUAL_MESSAGE_BYTES};
