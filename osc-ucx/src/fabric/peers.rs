//! The UCX peers of a communicator, and the exchange of their addresses.

use super::{Fabric, ucx_error};
use crate::setup::{Group, collective, first_failure};
use common_ucx::{Address, Capabilities, Peer};
use ompi_host::Comm;
use osc_proto::Result;
use osc_proto::counters::Counter;
use std::sync::{Arc, OnceLock};
use zerocopy::{FromBytes, Immutable, IntoBytes};

#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
struct Card {
    /// Zero after a failure.
    address_bytes: u32,
    lacks_addresses: u16,
    rdma: u8,
    hardware_atomics: u8,
}

/// What the transports of all ranks can do.
#[derive(Clone, Copy)]
pub struct Common {
    pub rdma: bool,
    pub hardware_atomics: bool,
}

pub struct Peers {
    pub by_rank: Box<[Arc<Peer>]>,
    common: OnceLock<Common>,
}

impl Peers {
    /// Local. No address is known and no endpoint opened by this.
    pub fn of(group: &Arc<Group>, fabric: &Fabric) -> Arc<Self> {
        let mut known = group.peers.lock();
        known.upgrade().unwrap_or_else(|| {
            let peer =
                |member: &crate::setup::Member| fabric.pool.peer(member.pool_id, Address::Later, !member.shares_proc);
            let peers = Arc::new(Self { by_rank: group.members.iter().map(peer).collect(), common: OnceLock::new() });
            *known = Arc::downgrade(&peers);
            fabric.keep(group, peers.clone());
            peers
        })
    }

    /// Collective the first time. Addresses are exchanged only if some rank lacks one.
    pub fn connect(&self, comm: Comm, fabric: &Fabric) -> Result<Common> {
        if let Some(common) = self.common.get() {
            return Ok(*common);
        }
        let own = fabric.pool.address().and_then(|address| Ok((address, fabric.pool.fabric()?))).map_err(ucx_error);
        let card = own.as_ref().map_or(Card::default(), |(address, Capabilities { rdma, hardware_atomics, .. })| {
            self.by_rank[comm.rank()].set_address(Address::Known(address));
            Card {
                address_bytes: address.len() as u32,
                lacks_addresses: self.by_rank.iter().any(|peer| !peer.has_address()).into(),
                rdma: (*rdma).into(),
                hardware_atomics: (*hardware_atomics).into(),
            }
        });
        let cards = collective(comm.allgather(&card))?;
        let (address, _) = first_failure(own, cards.iter().map(|card| card.address_bytes == 0))?;
        if cards.iter().any(|card| card.lacks_addresses != 0) {
            let lengths: Vec<_> = cards.iter().map(|card| card.address_bytes as usize).collect();
            let addresses = collective(comm.allgatherv(address, &lengths))?;
            let mut rest = &addresses[..];
            for (peer, &length) in self.by_rank.iter().zip(&lengths) {
                peer.set_address(Address::Known(rest.split_off(..length).expect("the lengths add up")));
            }
            Counter::AddressExchanges.add(1);
            // Nobody may send before its receiver can answer.
            collective(comm.all(true))?;
        }
        let all = |has: fn(&Card) -> u8| cards.iter().all(|card| has(card) != 0);
        Ok(*self.common.get_or_init(|| Common {
            rdma: all(|card| card.rdma),
            hardware_atomics: all(|card| card.hardware_atomics),
        }))
    }
}
