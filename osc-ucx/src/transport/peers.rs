//! The UCX peers of a communicator, and the exchange of their addresses.

use super::{Fabric, collective, first_failure, ucx_error};
use crate::os::without_signals;
use common_ucx::{Address, Capabilities, Peer};
use ompi_host::Comm;
use osc_proto::Result;
use osc_proto::statistics::Statistic;
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What each rank tells the others about its UCX.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
struct Transports {
    /// Zero after a failure.
    address_bytes: u32,
    /// A hash of the name of the adapter's port that it has chosen.
    port: u32,
    lacks_addresses: u16,
    rdma: u8,
    hardware_atomics: u8,
}

/// What the transports of all ranks can do.
#[derive(Clone, Copy)]
pub struct Abilities {
    pub rdma: bool,
    pub hardware_atomics: bool,
    /// Every rank has an adapter, whatever UCX uses it for.
    adapters: bool,
}

pub struct Peers {
    pub by_rank: Box<[Arc<Peer>]>,
    /// The ranks to which UCX may use shared memory, in ascending order.
    local: Box<[usize]>,
    common: OnceLock<Abilities>,
}

impl Peers {
    /// Local. No address is known and no endpoint opened by this.
    /// Each rank comes as its pool's number, and whether UCX may use shared memory to it.
    pub fn new(fabric: &Fabric, ranks: impl Iterator<Item = (u64, bool)>) -> Self {
        let mut local = Vec::new();
        let peer = |(rank, (pool_id, is_local)): (usize, (u64, bool))| {
            local.extend(is_local.then_some(rank));
            fabric.pool.peer(pool_id, Address::Later, !is_local)
        };
        let by_rank = ranks.enumerate().map(peer).collect();
        Self { by_rank, local: local.into(), common: OnceLock::new() }
    }

    pub fn have_adapters(&self) -> bool {
        self.common.get().is_some_and(|common| common.adapters)
    }

    /// Collective the first time. Addresses are exchanged only if some rank lacks one. `far` is a rank on another host.
    pub fn connect(&self, comm: Comm, fabric: &Fabric, far: Option<usize>) -> Result<Abilities> {
        if let Some(common) = self.common.get() {
            return Ok(*common);
        }
        // UCX starts its thread with its first worker.
        let own = without_signals(|| fabric.pool.address())
            .and_then(|address| Ok((address, fabric.pool.fabric()?)))
            .map_err(ucx_error);
        let transports =
            own.as_ref().map_or(Transports::default(), |(address, Capabilities { rdma, hardware_atomics, .. })| {
                self.by_rank[comm.rank()].set_address(Address::Known(address));
                Transports {
                    address_bytes: address.len() as u32,
                    port: crate::os::hash(fabric.pool.chosen_port()) as u32,
                    lacks_addresses: self.by_rank.iter().any(|peer| !peer.has_address()).into(),
                    rdma: (*rdma).into(),
                    hardware_atomics: (*hardware_atomics).into(),
                }
            });
        let all_ranks = collective(comm.allgather(&transports))?;
        let (address, _) = first_failure(own, all_ranks.iter().map(|rank| rank.address_bytes == 0))?;
        if all_ranks.iter().any(|rank| rank.lacks_addresses != 0) {
            let lengths: Vec<_> = all_ranks.iter().map(|rank| rank.address_bytes as usize).collect();
            let addresses = collective(comm.allgatherv(address, &lengths))?;
            let mut rest = &addresses[..];
            for (peer, &length) in self.by_rank.iter().zip(&lengths) {
                peer.set_address(Address::Known(rest.split_off(..length).expect("the lengths add up")));
            }
            Statistic::AddressExchanges.add(1);
            // Nobody may send before its receiver can answer.
            collective(comm.all(true))?;
        }
        let all = |has: fn(&Transports) -> u8| all_ranks.iter().all(|rank| has(rank) != 0);
        let adapters = all(|rank| rank.rdma);
        let mut common = Abilities { rdma: adapters, hardware_atomics: all(|rank| rank.hardware_atomics), adapters };
        // Having an adapter does not mean that UCX uses it: only an endpoint shows that.
        if let Some(far) = far.filter(|_| adapters) {
            let tried = self.one_for_each_port(&all_ranks, far);
            let rdma = tried.iter().all(|peer| peer.capabilities().is_ok_and(|lanes| lanes.rdma));
            let atomics = common.hardware_atomics && tried.iter().all(|peer| peer.has_hardware_atomics() == Ok(true));
            let found = collective(comm.allgather(&[rdma, atomics].map(u8::from)))?;
            [common.rdma, common.hardware_atomics] = [0, 1].map(|what| found.iter().all(|rank| rank[what] != 0));
        }
        Ok(*self.common.get_or_init(|| common))
    }

    /// For each port that ranks of other hosts have chosen, the first such rank from `far` on. This rank's own port may
    /// reach some of those ports and not others.
    fn one_for_each_port(&self, all_ranks: &[Transports], far: usize) -> Vec<&Peer> {
        let (ranks, mut ports) = ((far..all_ranks.len()).chain(0..far), BTreeSet::new());
        let distant = ranks.filter(|rank| *rank == far || self.local.binary_search(rank).is_err());
        distant.filter(|&rank| ports.insert(all_ranks[rank].port)).map(|rank| &*self.by_rank[rank]).collect()
    }
}
