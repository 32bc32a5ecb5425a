//! A remote key in the form in which it travels between processes.

use crate::checksum::{verified, with_checksum};
use crate::{Error, Result};

/// UCX's key with the range that it opens, since UCX checks no access.
pub(crate) struct PackedKey {
    pub address: u64,
    pub len: u64,
    pub ucx: Box<[u8]>,
}

impl PackedKey {
    pub fn encode(&self) -> Box<[u8]> {
        with_checksum(&[&self.address.to_le_bytes(), &self.len.to_le_bytes(), &*self.ucx].concat())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let parse = || {
            let (address, rest) = verified(bytes)?.split_first_chunk()?;
            let (len, ucx) = rest.split_first_chunk()?;
            Some(Self { address: u64::from_le_bytes(*address), len: u64::from_le_bytes(*len), ucx: ucx.into() })
        };
        parse().ok_or(Error::Invalid("the packed key is damaged, cut short or padded"))
    }

    pub fn check_range(&self, address: u64, len: usize) -> Result<()> {
        let end = address.checked_sub(self.address).and_then(|offset| offset.checked_add(len as u64));
        if len == 0 || end.is_some_and(|end| end <= self.len) {
            Ok(())
        } else {
            Err(Error::OutOfRange { address, len })
        }
    }
}
