//! The functions that Open MPI calls, and the decoding of their arguments.
//!
//! [`slots`] has the signatures of the osc API's versions 3 and 4, and only widens their counts. The rest is the same
//! for both. [`notify`] and [`gpu`] are what programs call themselves.
//!
//! Open MPI passes each function a window of this component, and arguments as the MPI call of the same name received
//! them. That is the safety condition of every `unsafe fn` here.

mod calls;
mod component;
mod decode;
mod gpu;
mod memory_pool;
mod module;
mod notify;
mod plain;
mod slots;
