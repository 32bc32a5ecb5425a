//! The UCP context: UCX's settings, and the transports that they leave this process.

mod adapters;
mod capabilities;
mod ordering;
#[allow(unsafe_code)]
mod settings;
mod transport_list;
#[allow(unsafe_code)]
mod ucp;

pub use capabilities::Capabilities;
pub(crate) use capabilities::Lanes;
pub(crate) use transport_list::keeps_shared_memory;
pub(crate) use ucp::{Context, Facts, USUAL_MESSAGE_BYTES};
