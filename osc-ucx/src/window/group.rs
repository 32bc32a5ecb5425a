//! The processes of a communicator: learnt for its first window, and kept on it for the rest.

use super::files::hand_over;
use crate::os::online_cores;
use crate::os::shm::{Arena, ArenaAddress, Host, Neighbour, SharedFile, huge_pages};
use crate::runtime::roster::Process;
use crate::runtime::{Session, helpers};
use crate::transport::{Fabric, Peers, collective, first_failure};
use ompi_host::Comm;
use ompi_host::params::{AtomicDomain, Route};
use osc_proto::Result;
use osc_proto::memory::{Area, Backing, Location};
use osc_proto::policy::{Flavor, PartFlags, Plan, Traits};
use osc_proto::sync::Topology;
use parking_lot::Mutex;
use std::sync::{Arc, Weak};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What each process tells the others of a communicator about itself.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
struct ProcessInfo {
    traits: u64,
    host: Host,
    process: Process,
    arena: ArenaAddress,
}

/// What each process tells the others once it has looked for its neighbours.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
struct Findings {
    traits: u64,
    lowest_neighbour: u64,
}

pub struct Member {
    pub process: Process,
    /// Names its UCX pool. Zero if it has none, or no window of the communicator can need one.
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
    pub topology: Topology,
    pub is_crowded: bool,
    /// Why a process of this host is no neighbour, if one is not.
    pub sharing_failure: Option<String>,
    /// The fabric keeps them, since a group can outlive UCX.
    pub peers: Mutex<Weak<Peers>>,
}

impl ProcessInfo {
    fn of(session: &Session) -> Self {
        let (settings, mut traits) = (&session.settings, Traits::STARTED);
        let shares = settings.shared_memory && settings.route == Route::Auto && !session.is_sharing_ruled_out_by_ucx();
        traits.set(Traits::NO_SHARING, !shares);
        traits.set(Traits::FORCES_MESSAGE, settings.route == Route::Message);
        traits.set(Traits::FORCES_RDMA, settings.route == Route::Rdma);
        traits.set(Traits::FORCES_CPU, settings.atomic_domain == AtomicDomain::Cpu);
        traits.set(Traits::FORCES_NIC, settings.atomic_domain == AtomicDomain::Nic);
        traits.set(Traits::FORCES_MIXED, settings.atomic_domain == AtomicDomain::Mixed);
        let arena = session.arena().map_or(ArenaAddress::default(), |arena| arena.address());
        Self { traits: traits.bits(), host: Host::own(), process: Process::own(), arena }
    }
}

impl Group {
    /// Collective for a communicator's first window, even for a rank whose session did not start.
    pub fn of(comm: Comm, session: Result<Arc<Session>>) -> Result<(Arc<Self>, Arc<Session>)> {
        if let Some(group) = comm.cached::<Self>() {
            return Ok((group, session?));
        }
        super::greeting::check_versions(comm)?;
        let processes =
            collective(comm.allgather(&session.as_deref().map_or(ProcessInfo::default(), ProcessInfo::of)))?;
        let session = first_failure(session, processes.iter().map(|process| process.traits == 0))?;
        let meet = |handed| {
            let mut group = Self::meet(comm.rank(), &processes, &session, handed);
            let lacks_files = group.traits.contains(Traits::LACKS_FILES);
            group.agree(comm)?;
            Ok((group, lacks_files))
        };
        let (mut group, lacks_files) = meet(Vec::new())?;
        if group.traits.contains(Traits::LACKS_FILES) {
            let own = session.arena().ok().map(|arena| &arena.file);
            (group, _) = meet(hand_over(comm, lacks_files, own, |rank| group.members[rank].is_on_this_host)?)?;
        }
        if group.may_need_ucx() {
            group.start_ucx(comm, &session)?;
        }
        let group = Arc::new(group);
        comm.cache(group.clone());
        Ok((group, session))
    }

    /// Collective. Joins what the ranks have found alone into the traits and the topology of all.
    fn agree(&mut self, comm: Comm) -> Result<()> {
        let own = Findings { traits: self.traits.bits(), lowest_neighbour: self.near[0].into() };
        let all = collective(comm.allgather(&own))?;
        self.traits = all.iter().map(|findings| Traits::from_bits_truncate(findings.traits)).collect();
        self.topology = if self.traits.contains(Traits::NO_SHARING) {
            Topology::apart(all.len() as u32)
        } else {
            Topology::new(&Vec::from_iter(all.iter().map(|findings| findings.lowest_neighbour as u32)))
        };
        Ok(())
    }

    /// Whether any window can use UCX. A created one is the first to need it, since its memory is private.
    fn may_need_ucx(&self) -> bool {
        Plan::new(self.traits, Flavor::Create, PartFlags::empty(), self.members.len()).uses_ucx
    }

    /// Collective. A rank on which UCX does not start fails only the windows that need it.
    fn start_ucx(&mut self, comm: Comm, session: &Session) -> Result<()> {
        let pool_ids = collective(comm.allgather(&session.connected_fabric().map_or(0, |fabric| fabric.id)))?;
        self.traits.set(Traits::LACKS_UCX, pool_ids.contains(&0));
        self.members.iter_mut().zip(pool_ids).for_each(|(member, pool_id)| member.pool_id = pool_id);
        Ok(())
    }

    /// The shared file of this rank or of a neighbour.
    pub fn file_of(&self, rank: u32) -> Option<&SharedFile> {
        match &self.members.get(rank as usize)?.neighbour {
            Some(neighbour) => Some(&neighbour.file),
            None => Arena::get().filter(|_| rank == self.rank).map(|arena| &arena.file),
        }
    }

    /// The rank whose file holds the location: mostly this one, but a shared window lies in the file of its rank 0.
    pub fn owner_of(&self, location: Location) -> Option<u32> {
        let mut ranks = [&self.rank].into_iter().chain(&self.near).copied();
        ranks.find(|&rank| self.file_of(rank).is_some_and(|file| file.holds(location)))
    }

    /// How many of the members are on this host, this rank included.
    pub fn ranks_on_this_host(&self) -> usize {
        self.members.iter().filter(|member| member.is_on_this_host).count()
    }

    /// Gives a window's memory huge pages, as far as the `setting` of its hints allows.
    pub fn use_huge_pages(&self, setting: Option<bool>, area: &Area, backing: Backing) {
        let ranks = || ompi_host::ranks_on_host().map_or_else(|| self.ranks_on_this_host(), |ranks| ranks as usize);
        if setting != Some(false) {
            huge_pages::back(area, backing, setting == Some(true), ranks);
        }
    }

    /// Makes sure that the neighbours, if there are any, can have their rings served while this rank computes.
    pub fn expect_rings(&self) {
        Arena::get().filter(|_| self.near.len() > 1).into_iter().for_each(helpers::serve_rings);
    }

    /// The next rank that is on another host.
    pub fn far_rank(&self) -> Option<usize> {
        let (rank, ranks) = (self.rank as usize, self.members.len());
        (rank..ranks).chain(0..rank).find(|&other| !self.members[other].is_on_this_host)
    }

    /// Local. No address is known and no endpoint opened by this.
    pub fn peers_on(self: &Arc<Self>, fabric: &Fabric) -> Arc<Peers> {
        let mut known = self.peers.lock();
        known.upgrade().unwrap_or_else(|| {
            let ranks = self.members.iter().map(|member| (member.pool_id, member.shares_proc));
            let peers = Arc::new(Peers::new(fabric, ranks));
            *known = Arc::downgrade(&peers);
            fabric.keep(Arc::<Self>::downgrade(self), peers.clone());
            peers
        })
    }

    /// The group as this rank alone finds it. It has no topology until the ranks agree.
    fn meet(rank: usize, processes: &[ProcessInfo], session: &Session, mut handed: Vec<SharedFile>) -> Self {
        let mut traits = Traits::from_bits_truncate(processes[rank].traits);
        let mut sharing_failure = session.arena().err().map(|error| error.to_string());
        Arena::get().into_iter().for_each(Neighbour::forget_ended);
        let member = |(other, process): (usize, &ProcessInfo)| {
            let is_on_this_host = process.host.is_same(&Host::own());
            let is_candidate = is_on_this_host && other != rank && process.arena.identity != 0;
            let found = is_candidate.then(|| {
                if !session.arena().is_ok_and(|arena| arena.provide_ring(process.arena.identity)) {
                    traits |= Traits::LACKS_RINGS;
                }
                Neighbour::find(&process.arena, &mut handed, session.settings.cross_memory)
            });
            let neighbour =
                found.and_then(|found| found.map_err(|error| sharing_failure = Some(error.to_string())).ok());
            traits |= match &neighbour {
                _ if !is_on_this_host => Traits::SPANS_HOSTS | Traits::HAS_STRANGERS,
                None if is_candidate => Traits::HAS_STRANGERS | Traits::LACKS_FILES,
                None if other != rank => Traits::HAS_STRANGERS,
                _ => Traits::empty(),
            };
            Member {
                process: process.process,
                pool_id: 0,
                is_on_this_host,
                shares_proc: process.host.shares_proc_with(&Host::own()),
                neighbour,
            }
        };
        let members: Box<[_]> = processes.iter().enumerate().map(member).collect();
        let near = (0..members.len()).filter(|&other| other == rank || members[other].neighbour.is_some());
        Self {
            rank: rank as u32,
            near: near.map(|other| other as u32).collect(),
            is_crowded: members.iter().filter(|member| member.is_on_this_host).count() > online_cores(),
            members,
            traits,
            topology: Topology::apart(0),
            sharing_failure,
            peers: Mutex::default(),
        }
    }
}
