//! The keys that native operations need, and their exchange.

use super::{Fabric, Native, collective, first_failure, ucx_error};
use common_ucx::Peer;
use ompi_host::Comm;
use osc_proto::Result;
use osc_proto::memory::Registration;
use osc_proto::transport::{NativeAccess, NativePeer};

/// This rank's registrations for a window, and every rank's packed keys.
pub struct Keys {
    _own: Vec<Registration>,
    packed: Vec<u8>,
    /// Where each rank's state key and data key end.
    ends: Vec<[u32; 2]>,
    /// Whether this process reaches the target's adapter for locks, and so must know about it.
    uses_nic_atomics: bool,
}

impl Keys {
    /// Collective. `own` holds the state's registration, then the data's if there is any.
    pub fn exchange(comm: Comm, own: Result<Vec<Registration>>, uses_nic_atomics: bool) -> Result<Self> {
        let key = |index: usize| own.as_ref().ok().and_then(|own| own.get(index)).map_or(&[][..], |own| &own.key);
        let mut ends = collective(comm.allgather(&[0, 1].map(|index| key(index).len() as u32)))?;
        let keys = [key(0), key(1)].concat();
        let own = first_failure(own, ends.iter().map(|&[state, _]| state == 0))?;
        let lengths: Vec<_> = ends.iter().map(|&[state, data]| (state + data) as usize).collect();
        let packed = collective(comm.allgatherv(&keys, &lengths))?;
        let mut end = 0;
        for length in ends.as_flattened_mut() {
            end += *length;
            *length = end;
        }
        Ok(Self { _own: own, packed, ends, uses_nic_atomics })
    }

    pub fn access(&self, native: Native, fabric: &Fabric) -> Result<NativeAccess> {
        let rank = native.rank as usize;
        let start = rank.checked_sub(1).map_or(0, |before| self.ends[before][1] as usize);
        let [middle, end] = self.ends[rank].map(|end| end as usize);
        let data = (middle != end).then(|| native.open(&self.packed[middle..end])).transpose()?;
        let (state, contact) = (native.open_words(&self.packed[start..middle])?, fabric.contact(&native.peer));
        let ask = if self.uses_nic_atomics { Peer::has_several_adapters } else { Peer::has_several_adapters_for_data };
        let has_several_adapters = ask(&native.peer).map_err(ucx_error)?;
        Ok(NativeAccess { state, data, contact, has_several_adapters, peer: Box::new(native) })
    }
}
