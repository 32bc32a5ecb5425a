//! The services of one window on one virtual process.

use super::nic::{Area, Peer};
use super::{Flavor, MOST_SKIPPED_POLLS, Route, Transport, cluster};
use crate::coverage::Seen;
use crate::memory::{Memory, integer};
use osc_proto::memory::SharedWords;
use osc_proto::platform::{Connection, NativeAccess, Path, Platform, ReadWords, Registration, Waiting};
use osc_proto::sync::State;
use osc_proto::{NativeWords, Result};
use std::sync::OnceLock;

const MOST_WINDOWS: u32 = 8;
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
    locked_at_once: OnceLock<Vec<u32>>,
}

impl Services {
    pub fn new(window: usize, rank: u32) -> Self {
        Self { window, rank, locked_at_once: OnceLock::new() }
    }

    fn route(&self, target: u32) -> Route {
        let cluster = cluster();
        cluster.machine.route(cluster.specs[self.window].flavor, self.rank, target)
    }

    fn native_access(&self, rank: u32) -> NativeAccess {
        let (cluster, peer) = (cluster(), Peer::new(self.rank, self.window, rank));
        let (site, is_fixed) = (cluster.site(self.window, rank), cluster.specs[self.window].flavor != Flavor::Dynamic);
        NativeAccess {
            data: is_fixed.then(|| peer.reach(Area::of(&site.memory))),
            state: peer.reach(Area::of(&site.state)),
            state_address: site.state.address(),
            peer: Box::new(peer),
        }
    }
}

impl Platform for Services {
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

    fn is_neighbour(&self, rank: u32) -> bool {
        cluster().machine.are_neighbours(self.rank, rank)
    }

    fn locked_at_once(&self) -> &[u32] {
        self.locked_at_once.get_or_init(|| {
            let machine = &cluster().machine;
            match machine.transport {
                Transport::Nic => vec![self.rank],
                Transport::Rdma | Transport::RdmaEverywhere if !machine.progress_thread => {
                    (0..machine.ranks()).collect()
                }
                _ if !machine.shared_memory => vec![self.rank],
                _ => (0..machine.ranks()).filter(|&rank| self.is_neighbour(rank)).collect(),
            }
        })
    }

    fn window_id(&self, rank: u32) -> u32 {
        window_id(rank, self.window)
    }

    fn connect(&self, rank: u32) -> Result<Connection> {
        let (cluster, route) = (cluster(), self.route(rank));
        let (site, spec) = (cluster.site(self.window, rank), cluster.specs[self.window]);
        let is_fixed = spec.flavor != Flavor::Dynamic;
        let is_native = route == Route::Rdma || cluster.machine.transport == Transport::Nic;
        cluster.connections.set(cluster.connections.get() + u64::from(route != Route::Own));
        Ok(Connection {
            address: if is_fixed { site.memory.address() } else { 0 },
            size: if is_fixed { spec.bytes as u64 } else { 0 },
            unit: spec.unit,
            on_device: false,
            state: (!matches!(route, Route::Message | Route::Rdma)).then(|| State::new(site.state.words())),
            path: match route {
                Route::Own => Path::Own,
                Route::Mapped => Path::Mapped(site.memory.mapping()),
                Route::Ring => Path::Ring(cluster.process(self.rank).ring_to(&cluster, rank)),
                Route::Message => Path::Message,
                Route::Rdma => Path::Rdma,
            },
            native: is_native.then(|| self.native_access(rank)),
        })
    }

    fn register(&self, base: u64, bytes: u64) -> Result<Registration> {
        let mut key = Area { address: base, bytes }.key();
        key.resize(key.len() + cluster().below(LONGEST_KEY_PADDING) as usize, 0);
        Ok(Registration { key, ..Registration::default() })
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
        if self.route(rank) != Route::Rdma {
            return Ok(Box::new(log.words()));
        }
        let memory = Peer::new(self.rank, self.window, rank).reach(Area::of(log));
        Ok(Box::new(NativeWords { memory, address: log.address() }))
    }
}
