//! The processes of a communicator: learnt for its first window, and kept on it for the rest.

use super::files::hand_over;
use super::{collective, first_failure};
use crate::fabric::Peers;
use crate::session::Session;
use crate::shm::{Calling, Host, Neighbour, SharedFile};
use ompi_host::Comm;
use ompi_host::params::{AtomicDomain, Route};
use osc_proto::Result;
use parking_lot::Mutex;
use std::sync::{Arc, Weak};
use zerocopy::{FromBytes, Immutable, IntoBytes};

bitflags::bitflags! {
    /// What any one rank says holds for the whole group.
    #[derive(Clone, Copy)]
    pub struct Traits: u64 {
        const STARTED = 1;
        const NO_SHORTCUTS = 1 << 1;
        const FORCES_MESSAGE = 1 << 2;
        const FORCES_RDMA = 1 << 3;
        const FORCES_CPU = 1 << 4;
        const FORCES_NIC = 1 << 5;
        const SPANS_HOSTS = 1 << 6;
        /// Some rank cannot map some other's memory.
        const HAS_STRANGERS = 1 << 7;
        const LACKS_CROSS_MEMORY = 1 << 8;
        /// Some rank has not got the file of another on its host.
        const LACKS_FILES = 1 << 9;
        /// On some rank UCX does not start, or has no transport to other processes.
        const LACKS_UCX = 1 << 10;
        /// Some rank has no room for a neighbour's ring.
        const LACKS_RINGS = 1 << 11;
    }
}

#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
struct Card {
    traits: u64,
    host: Host,
    pool_id: u64,
    calling: Calling,
}

pub struct Member {
    pub pool_id: u64,
    pub is_on_this_host: bool,
    /// Whether UCX may use shared memory to it.
    pub shares_proc: bool,
    /// None for this process too.
    pub neighbour: Option<Arc<Neighbour>>,
}

pub struct Group {
    pub rank: u32,
    pub members: Box<[Member]>,
    /// The members with a neighbour, and this rank, in ascending order.
    pub near: Box<[u32]>,
    pub traits: Traits,
    pub is_crowded: bool,
    /// Why a process of this host is no neighbour, if one is not.
    pub sharing_failure: Option<String>,
    pub peers: Mutex<Weak<Peers>>,
}

impl Card {
    fn of(session: &Session) -> Self {
        let (settings, mut traits) = (&session.settings, Traits::STARTED);
        let fabric = session.connected_fabric().ok();
        // A choice of transports turns shared memory off only if it leaves another way.
        let is_allowed = fabric.is_none_or(|fabric| fabric.pool.allows_shared_memory());
        let shares = settings.shared_memory && settings.route == Route::Auto && is_allowed;
        traits.set(Traits::LACKS_UCX, fabric.is_none());
        traits.set(Traits::NO_SHORTCUTS, !shares);
        traits.set(Traits::FORCES_MESSAGE, settings.route == Route::Message);
        traits.set(Traits::FORCES_RDMA, settings.route == Route::Rdma);
        traits.set(Traits::FORCES_CPU, settings.atomic_domain == AtomicDomain::Cpu);
        traits.set(Traits::FORCES_NIC, settings.atomic_domain == AtomicDomain::Nic);
        let calling = session.arena().map_or(Calling::default(), |arena| arena.calling());
        Self { traits: traits.bits(), host: Host::own(), pool_id: fabric.map_or(0, |fabric| fabric.id), calling }
    }
}

impl Group {
    /// Collective for a communicator's first window, even for a rank whose session did not start.
    pub fn of(comm: Comm, session: Result<Arc<Session>>) -> Result<(Arc<Self>, Arc<Session>)> {
        if let Some(group) = comm.cached::<Self>() {
            return Ok((group, session?));
        }
        super::greeting::check_versions(comm)?;
        let cards = collective(comm.allgather(&session.as_deref().map_or(Card::default(), Card::of)))?;
        let session = first_failure(session, cards.iter().map(|card| card.traits == 0))?;
        let meet = |handed| {
            let mut group = Self::meet(comm.rank(), &cards, &session, handed);
            let (lacks_files, all) = (group.traits.contains(Traits::LACKS_FILES), comm.allgather(&group.traits.bits()));
            group.traits = collective(all)?.into_iter().map(Traits::from_bits_truncate).collect();
            Ok((group, lacks_files))
        };
        let (mut group, lacks_files) = meet(Vec::new())?;
        if group.traits.contains(Traits::LACKS_FILES) {
            let own = session.arena().ok().map(|arena| &arena.file);
            (group, _) = meet(hand_over(comm, lacks_files, own, |rank| group.members[rank].is_on_this_host)?)?;
        }
        let group = Arc::new(group);
        comm.cache(group.clone());
        Ok((group, session))
    }

    /// The group as this rank alone finds it.
    fn meet(rank: usize, cards: &[Card], session: &Session, mut handed: Vec<SharedFile>) -> Self {
        let mut traits = Traits::from_bits_truncate(cards[rank].traits);
        let mut sharing_failure = session.arena().err().map(|error| error.to_string());
        let member = |(other, card): (usize, &Card)| {
            let is_on_this_host = card.host.is_same(&Host::own());
            let is_candidate = is_on_this_host && other != rank && card.calling.identity != 0;
            let found = is_candidate.then(|| {
                if !session.arena().is_ok_and(|arena| arena.provide_ring(&card.calling)) {
                    traits |= Traits::LACKS_RINGS;
                }
                Neighbour::find(&card.calling, &mut handed, session.settings.cross_memory)
            });
            let neighbour =
                found.and_then(|found| found.map_err(|error| sharing_failure = Some(error.to_string())).ok());
            traits |= match &neighbour {
                _ if !is_on_this_host => Traits::SPANS_HOSTS | Traits::HAS_STRANGERS,
                None if is_candidate => Traits::HAS_STRANGERS | Traits::LACKS_FILES,
                None if other != rank => Traits::HAS_STRANGERS,
                Some(neighbour) if !neighbour.has_cross_memory() => Traits::LACKS_CROSS_MEMORY,
                _ => Traits::empty(),
            };
            Member {
                pool_id: card.pool_id,
                is_on_this_host,
                shares_proc: card.host.shares_proc_with(&Host::own()),
                neighbour,
            }
        };
        let members: Box<[_]> = cards.iter().enumerate().map(member).collect();
        let near = (0..members.len()).filter(|&other| other == rank || members[other].neighbour.is_some());
        // SAFETY: sysconf takes no pointer. Unlike the affinity mask, it does not shrink when ranks are bound.
        let cores = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
        Self {
            rank: rank as u32,
            near: near.map(|other| other as u32).collect(),
            is_crowded: members.iter().filter(|member| member.is_on_this_host).count() > cores as usize,
            members,
            traits,
            sharing_failure,
            peers: Mutex::default(),
        }
    }
}
