//! UCX trusts a worker's address or a remote key blindly, so the ones that this crate hands out end in a checksum.

use std::hash::Hasher;

pub(crate) fn with_checksum(body: &[u8]) -> Box<[u8]> {
    [body, &checksum(body)].concat().into()
}

/// The bytes before the checksum, if it is right.
pub(crate) fn verified(bytes: &[u8]) -> Option<&[u8]> {
    bytes.split_last_chunk().filter(|(body, sum)| checksum(body) == **sum).map(|(body, _)| body)
}

fn checksum(bytes: &[u8]) -> [u8; 8] {
    // The seed keeps a run of zeros from passing.
    let mut hasher = rustc_hash::FxHasher::with_seed(1);
    hasher.write(bytes);
    hasher.finish().to_le_bytes()
}
