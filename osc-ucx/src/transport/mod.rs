//! UCX, as the protocols see it, and the collectives by which ranks learn to reach each other.

mod collective;
mod fabric;
mod keys;
#[allow(unsafe_code)]
mod native;
mod peers;
#[allow(unsafe_code)]
mod wire;

pub use collective::{collective, first_failure};
pub use fabric::{Fabric, ucx_error};
pub use keys::Keys;
pub use native::{Native, register};
pub use peers::Peers;
pub use wire::GroupWire;
