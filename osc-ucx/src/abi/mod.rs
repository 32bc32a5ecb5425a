//! The functions that Open MPI calls, and the decoding of their arguments.
//!
//! [`osc3`] has the signatures of Open MPI 4.1 and 5.0, and only widens their counts. The rest is the same for any API.
//!
//! Open MPI passes each function a window of this component, and arguments as the MPI call of the same name received
//! them. That is the safety condition of every `unsafe fn` here.

mod calls;
mod component;
mod decode;
mod memory_pool;
mod module;
mod osc3;
mod plain;
