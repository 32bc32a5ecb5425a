//! The simulated cluster: everything that `osc_proto::platform` asks for, on one thread and in virtual time.

#[allow(unsafe_code)]
mod device;
mod machine;
#[allow(unsafe_code)]
mod network;
#[allow(unsafe_code)]
mod nic;
mod pcie;
mod platform;
mod posted;
mod process;
#[allow(unsafe_code)]
mod scheduler;
mod simulation;
mod state;
mod stream_helper;
#[allow(unsafe_code)]
mod time;

pub use machine::{Machine, Timing, Transport, WindowSpec};
pub use osc_proto::policy::Flavor;
pub use simulation::simulate;
pub use state::{Cluster, STEP_NS, cluster};
pub use time::{now, pause};
