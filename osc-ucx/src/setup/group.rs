//! The processes of a communicator: learnt for its first window, and kept on it for the rest.

use super::{collective, first_failure};
use crate::fabric::Peers;
use crate::session::Session;
use crate::shm::{Calling, Neighbour};
use ompi_host::Comm;
use ompi_host::params::{AtomicDomain, Route};
use osc_proto::Result;
use parking_lot::Mutex;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock, Weak};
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
    }
}

#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
struct Card {
    traits: u64,
    host: u64,
    pool_id: u64,
    calling: Calling,
}

pub struct Member {
    pub pool_id: u64,
    pub is_on_this_host: bool,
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

/// Containers on one kernel count as hosts of their own if they have their own names.
static HOST: LazyLock<u64> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    (rustix::system::uname().nodename(), std::fs::read("/proc/sys/kernel/random/boot_id").ok()).hash(&mut hasher);
    hasher.finish()
});

impl Card {
    fn of(session: &Session) -> Self {
        let (settings, mut traits) = (&session.settings, Traits::STARTED);
        let shares =
            settings.shared_memory && settings.route == Route::Auto && session.fabric.pool.allows_shared_memory();
        traits.set(Traits::NO_SHORTCUTS, !shares);
        traits.set(Traits::FORCES_MESSAGE, settings.route == Route::Message);
        traits.set(Traits::FORCES_RDMA, settings.route == Route::Rdma);
        traits.set(Traits::FORCES_CPU, settings.atomic_domain == AtomicDomain::Cpu);
        traits.set(Traits::FORCES_NIC, settings.atomic_domain == AtomicDomain::Nic);
        let calling = session.arena().map_or(Calling::default(), |arena| arena.calling());
        Self { traits: traits.bits(), host: *HOST, pool_id: session.fabric.id, calling }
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
        let mut group = Self::meet(comm.rank(), &cards, &session);
        let all = collective(comm.allgather(&group.traits.bits()))?;
        group.traits = all.into_iter().map(Traits::from_bits_truncate).collect();
        let group = Arc::new(group);
        comm.cache(group.clone());
        Ok((group, session))
    }

    /// The group as this rank alone finds it.
    fn meet(rank: usize, cards: &[Card], session: &Session) -> Self {
        let mut traits = Traits::from_bits_truncate(cards[rank].traits);
        let mut sharing_failure = session.arena().err().map(|error| error.to_string());
        let member = |(other, card): (usize, &Card)| {
            let is_on_this_host = card.host == *HOST;
            let is_candidate = is_on_this_host && other != rank && card.calling.identity != 0;
            let found = is_candidate.then(|| Neighbour::find(&card.calling, session.settings.cross_memory));
            let neighbour =
                found.and_then(|found| found.map_err(|error| sharing_failure = Some(error.to_string())).ok());
            traits |= match &neighbour {
                _ if !is_on_this_host => Traits::SPANS_HOSTS | Traits::HAS_STRANGERS,
                None if other != rank => Traits::HAS_STRANGERS,
                Some(neighbour) if !neighbour.has_cross_memory() => Traits::LACKS_CROSS_MEMORY,
                _ => Traits::empty(),
            };
            Member { pool_id: card.pool_id, is_on_this_host, neighbour }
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
