//! Lets one process of a job on each host give a warning that all of them have cause for.

use parking_lot::Mutex;
use std::hash::Hash;
use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

static CLAIMS: Mutex<Vec<UnixDatagram>> = Mutex::new(Vec::new());

/// True for the first caller of this job on this host.
///
/// The claim is a name in the abstract socket namespace, which only one process can bind and which goes with it.
pub fn claim(topic: impl Hash) -> bool {
    let Some(job) = ompi_host::job_name() else { return true };
    let hash = crate::os::hash((job, topic));
    match SocketAddr::from_abstract_name(format!("osc-ucx.{hash:x}")).and_then(|name| UnixDatagram::bind_addr(&name)) {
        Ok(claim) => {
            CLAIMS.lock().push(claim);
            true
        }
        Err(cause) => cause.kind() != ErrorKind::AddrInUse,
    }
}
