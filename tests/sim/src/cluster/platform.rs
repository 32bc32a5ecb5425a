//! The services of one window on one virtual process.

use super::nic::{KeyRange, Peer, Pin};
use super::state::{MOST_SKIPPED_POLLS, cluster};
use super::{Flavor, Timing};
use crate::coverage::Seen;
use crate::memory::{Memory, integer};
use osc_proto::channel::RingSender;
use osc_proto::memory::{Area, Location, NativeWords, ReadWords, Registration, SharedWords};
use osc_proto::platform::{Part, Platform};
use osc_proto::policy::{Choice, RouteKind, Target};
use osc_proto::sync::{Exclusion, State, Topology};
use osc_proto::transport::{NativeAccess, Waiter, Waiting};
use osc_proto::{Result, error};
use std::sync::{Arc, OnceLock};

const MOST_WINDOWS: u32 = 8;
/// The percentage of attached regions that neighbours can map.
const SHARED_REGIONS: u8 = 40;
/// The percentage of ranks that cannot map their leader's state region, where messages can stand in.
const UNMAPPED_LEADERS: u8 = 20;
/// In this file of a rank, an offset is the number of a set of counters.
const COUNTERS_FILE: u64 = 1;
/// Keys differ in length, and are long enough to fill a region log soon.
const LONGEST_KEY_PADDING: u64 = 300;

/// Ranks number a window differently, so that a message with the wrong rank's number shows.
fn window_id(rank: u32, index: usize) -> u32 {
    (rank + 1) * MOST_WINDOWS + index as u32
}

pub(super) fn window_index(rank: u32, id: u32) -> usize {
    assert_eq!(id / MOST_WINDOWS, rank + 1, "a message carries another rank's number for its window");
    (id % MOST_WINDOWS) as usize
}

pub(super) struct Services {
    window: usize,
    rank: u32,
    neighbours: OnceLock<Vec<u32>>,
    topology: Arc<Topology>,
}

impl Services {
    pub fn new(window: usize, rank: u32) -> Self {
        Self { window, rank, neighbours: OnceLock::new(), topology: cluster().topology.clone() }
    }
}

impl Waiter for Services {
    fn relax(&self, waiting: &mut Waiting) {
        let cluster = cluster();
        cluster.process(self.rank).relax(&cluster, waiting);
    }

    fn waited(&self, _: &Waiting) {
        cluster().process(self.rank).waits_for.set(None);
    }

    fn poll(&self) -> u32 {
        let cluster = cluster();
        if !cluster.has_started.get() {
            return 0;
        }
        cluster.process(self.rank).progress(&cluster);
        cluster.below(MOST_SKIPPED_POLLS + 1) as u32
    }
}

impl Platform for Services {
    fn neighbours(&self) -> &[u32] {
        self.neighbours.get_or_init(|| (0..cluster().machine.ranks()).filter(|&rank| self.is_neighbour(rank)).collect())
    }

    fn is_neighbour(&self, rank: u32) -> bool {
        cluster().machine.are_on_one_host(self.rank, rank)
    }

    fn topology(&self) -> &Topology {
        &self.topology
    }

    fn part(&self, rank: u32) -> Part {
        let cluster = cluster();
        let (site, spec) = (cluster.site(self.window, rank), cluster.specs[self.window]);
        let (address, size) =
            if spec.flavor == Flavor::Dynamic { (0, 0) } else { (site.memory.address(), spec.bytes as u64) };
        Part { window: window_id(rank, self.window), address, size, unit: spec.unit.into() }
    }

    fn exclusion(&self, rank: u32) -> Exclusion {
        cluster().site(self.window, rank).exclusion
    }

    fn target(&self, rank: u32) -> Target {
        let cluster = cluster();
        cluster.machine.target(cluster.specs[self.window], self.rank, rank)
    }

    fn has_rdma(&self, _: u32) -> Result<bool> {
        Ok(cluster().machine.has_rdma())
    }

    fn map_state(&self, rank: u32) -> Result<State> {
        let cluster = cluster();
        // Streams have no way round such a failure.
        let is_random = matches!(cluster.machine.timing, Timing::Random { .. }) && !cluster.machine.has_gpus;
        if is_random && cluster.machine.plan(cluster.specs[self.window]).uses_ucx && cluster.chance(UNMAPPED_LEADERS) {
            Seen::UnmappedLeader.note();
            return Err(error!(NoMemory, "the process has too many mappings"));
        }
        Seen::HostMember.note();
        Ok(cluster.site(self.window, rank).state())
    }

    fn map_memory(&self, rank: u32) -> Result<(State, Area)> {
        let cluster = cluster();
        let site = cluster.site(self.window, rank);
        Ok((site.state(), site.memory.area()))
    }

    fn map_region(&self, Location { file: [rank, file], offset }: Location, bytes: u64) -> Result<Area> {
        let cluster = cluster();
        let site = cluster.site(self.window, rank as u32);
        if file == COUNTERS_FILE {
            return Ok(site.counters.borrow()[offset as usize].owned_area());
        }
        Seen::MappedRegion.note();
        Ok(site.memory.area().part(offset, bytes))
    }

    fn map_device(&self, location: Location, bytes: u64) -> Result<Area> {
        self.map_region(location, bytes)
    }

    fn has_helpers(&self) -> bool {
        cluster().machine.progress_thread
    }

    fn wake_stream_helper(&self) -> bool {
        cluster().wake_stream_helper(self.rank, self.window)
    }

    fn open_ring(&self, rank: u32) -> Result<(State, Arc<RingSender>)> {
        let cluster = cluster();
        Ok((self.map_memory(rank)?.0, cluster.process(self.rank).ring_to(&cluster, rank)))
    }

    fn open_native(&self, rank: u32) -> Result<NativeAccess> {
        let (cluster, peer) = (cluster(), Peer::new(self.window, rank));
        let (site, is_fixed) = (cluster.site(self.window, rank), cluster.specs[self.window].flavor != Flavor::Dynamic);
        let contact = cluster.process(self.rank).contacts.borrow_mut().entry(rank).or_default().clone();
        Ok(NativeAccess {
            data: is_fixed.then(|| peer.reach(KeyRange::of(&site.memory))),
            state: NativeWords { memory: peer.reach(KeyRange::of(&site.state)), address: site.state.address(), rank },
            peer: Box::new(peer),
            contact,
            has_several_adapters: cluster.machine.has_several_adapters,
        })
    }

    fn explain(&self, _: u32, choice: &Choice) {
        cluster().connections.update(|connections| connections + u64::from(choice.route != RouteKind::Own));
    }

    fn register(&self, area: Area) -> Result<Registration> {
        let cluster = cluster();
        let offset = area.address().wrapping_sub(cluster.site(self.window, self.rank).memory.address());
        let location = cluster.chance(SHARED_REGIONS).then_some(Location { file: [self.rank.into(), 0], offset });
        if cluster.chance(cluster.machine.memlock_failures) {
            Seen::Unregistered.note();
            return Ok(Registration { location, area, ..Registration::default() });
        }
        let (mut key, pin) = Pin::new(area.address(), area.bytes());
        key.resize(key.len() + cluster.below(LONGEST_KEY_PADDING) as usize, 0);
        Ok(Registration { key, handle: Some(Box::new(pin)), location, area })
    }

    fn allocate_counters(&self, words: usize) -> Result<Registration> {
        let (cluster, memory) = (cluster(), Memory::zeroed(8 * words));
        let mut all = cluster.site(self.window, self.rank).counters.borrow_mut();
        let location = Some(Location { file: [self.rank.into(), COUNTERS_FILE], offset: all.len() as u64 });
        let ((key, pin), area) = (Pin::new(memory.address(), memory.len() as u64), memory.owned_area());
        all.push(memory);
        Ok(Registration { key, handle: Some(Box::new(pin)), location, area })
    }

    fn allocate_log(&self, words: usize) -> Result<(SharedWords, Vec<u8>)> {
        let (cluster, log) = (cluster(), Memory::zeroed(8 * words));
        let mut logs = cluster.site(self.window, self.rank).logs.borrow_mut();
        let found = (log.words(), logs.len().to_le_bytes().to_vec());
        logs.push(log);
        Ok(found)
    }

    fn open_log(&self, rank: u32, locator: &[u8]) -> Result<Box<dyn ReadWords>> {
        Seen::LogOpened.note();
        let cluster = cluster();
        let log = &cluster.site(self.window, rank).logs.borrow()[integer(locator) as usize];
        if cluster.machine.route(cluster.specs[self.window], self.rank, rank) != RouteKind::Rdma {
            return Ok(Box::new(log.words()));
        }
        let memory = Peer::new(self.window, rank).reach(KeyRange::of(log));
        Ok(Box::new(NativeWords { memory, address: log.address(), rank }))
    }
}
