//! The library that `osc-ucx check` puts between a program and MPI. It shows `osc-race` what the program does.
//!
//! It defines the `MPI_` and `PMPI_` names of the calls that it follows, since Fortran's bindings call only the second.
//! It links no MPI, so it may be loaded into a shell, or into Python before mpi4py has chosen one.
//!
//! No MPI call is made, and no Python lock taken, while the tracker is locked. So any thread may lock it at any time.
#![deny(missing_docs)]

#[allow(unsafe_code)]
#[macro_use]
mod entry;

#[allow(unsafe_code)]
mod board;
mod call;
#[allow(unsafe_code)]
mod calls;
mod checker;
mod communicator;
#[allow(unsafe_code)]
mod digest;
#[allow(unsafe_code)]
mod hooks;
mod log;
mod mail;
#[allow(unsafe_code)]
mod mpi;
mod news;
#[allow(unsafe_code)]
mod own_log;
mod pages;
mod team;
mod thread;
