//! MPI one-sided communication for Open MPI over UCX.
//!
//! This crate joins the protocols of `osc-proto` to Open MPI (`ompi-host`), to UCX (`common-ucx`) and to shared memory.
//! Each layer uses only those before it:
//!
//! ```text
//! os, device < transport < runtime < window < abi
//! ```
//!
//! It exports only the symbols that Open MPI loads, and the tables of the `MPIX_` calls.
#![deny(missing_docs)]

#[allow(unsafe_code)]
mod abi;
#[allow(unsafe_code)]
mod device;
mod os;
mod runtime;
mod transport;
mod window;
