//! How an error reaches the user: one line, and an MPI error class.

use ffi_headers::mpi;
use ompi_host::Win;
use osc_proto::{Error, ErrorClass};
use std::ffi::c_int;

/// Prints the line for a failed call on `win`, and returns its class.
#[cold]
#[inline(never)]
pub fn fail(win: Win, call: &str, target: Option<c_int>, error: Error) -> c_int {
    let target = target.map_or(String::new(), |target| format!(", target {target}"));
    let line = format!("{call} on window {}{target}: {error}", osc_report::quoted(&win.name()));
    if error.class() == ErrorClass::Fatal {
        ompi_host::abort(line);
    }
    ompi_host::report(line);
    error_class(&error)
}

pub fn error_class(error: &Error) -> c_int {
    match error.class() {
        ErrorClass::Argument => mpi::MPI_ERR_ARG,
        ErrorClass::Attach => mpi::MPI_ERR_RMA_ATTACH,
        ErrorClass::Buffer => mpi::MPI_ERR_BUFFER,
        ErrorClass::Count => mpi::MPI_ERR_COUNT,
        ErrorClass::Displacement => mpi::MPI_ERR_DISP,
        ErrorClass::Flavor => mpi::MPI_ERR_RMA_FLAVOR,
        ErrorClass::Group => mpi::MPI_ERR_GROUP,
        ErrorClass::LockType => mpi::MPI_ERR_LOCKTYPE,
        ErrorClass::NoMemory => mpi::MPI_ERR_NO_MEM,
        ErrorClass::Op => mpi::MPI_ERR_OP,
        ErrorClass::Other | ErrorClass::Fatal | ErrorClass::Refused => mpi::MPI_ERR_OTHER,
        ErrorClass::Range => mpi::MPI_ERR_RMA_RANGE,
        ErrorClass::Rank => mpi::MPI_ERR_RANK,
        ErrorClass::Shared => mpi::MPI_ERR_RMA_SHARED,
        ErrorClass::Size => mpi::MPI_ERR_SIZE,
        ErrorClass::Sync => mpi::MPI_ERR_RMA_SYNC,
        ErrorClass::Type => mpi::MPI_ERR_TYPE,
        ErrorClass::Unsupported => mpi::MPI_ERR_UNSUPPORTED_OPERATION,
    }
}
