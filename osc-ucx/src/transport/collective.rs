//! Outcomes of collective steps. A rank that fails still joins the next collective, to say so.

use ompi_host::CommError;
use osc_proto::{Result, error};

pub fn collective<T>(outcome: Result<T, CommError>) -> Result<T> {
    outcome.map_err(|cause| error!(Other, "{cause}"))
}

/// This rank's own outcome, unless it succeeded where another, by `failed`, did not.
pub fn first_failure<T>(own: Result<T>, mut failed: impl Iterator<Item = bool>) -> Result<T> {
    let own = own?;
    failed
        .position(|failed| failed)
        .map_or(Ok(own), |rank| Err(error!(NoMemory, "rank {rank} of the communicator failed")))
}
