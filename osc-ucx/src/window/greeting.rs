//! The first exchange on a communicator, by which ranks find out that they run the same version of the component.

use crate::transport::collective;
use ompi_host::Comm;
use osc_proto::{Result, error};

/// The last number goes up with every change to what ranks send each other or share. The test in osc-proto's
/// `fingerprint.rs` fails if a format changes and the number does not.
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), ", protocol 12");

/// This size never changes, because a collective needs equal sizes on all ranks, whatever they run.
const GREETING_BYTES: usize = 72;

const _: () = assert!(VERSION.len() <= GREETING_BYTES);

/// Collective.
pub fn check_versions(comm: Comm) -> Result<()> {
    let mut own = [0; GREETING_BYTES];
    own[..VERSION.len()].copy_from_slice(VERSION.as_bytes());
    let greetings = collective(comm.allgather(&own))?;
    let Some(rank) = greetings.iter().position(|other| *other != own) else { return Ok(()) };
    let theirs = String::from_utf8_lossy(&greetings[rank]).replace(char::is_control, "");
    Err(error!(Other, "this rank runs osc-ucx {VERSION}, but rank {rank} of the communicator runs {theirs}"))
}
