//! Raw bindings to UCX and Open MPI.
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

#[cfg(feature = "mpi")]
pub mod mca;

#[cfg(feature = "mpi")]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
pub mod mpi {
    include!(concat!(env!("OUT_DIR"), "/mpi.rs"));
}

#[cfg(feature = "ucx")]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks, unsafe_op_in_unsafe_fn, unnecessary_transmutes)]
pub mod ucx {
    include!(concat!(env!("OUT_DIR"), "/ucx.rs"));
}
