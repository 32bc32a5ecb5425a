//! What is simulated: hosts, transports, their timing, and the windows on them.

use osc_proto::window::Domain;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Message,
    /// Between hosts, in the Cpu domain.
    Rdma,
    /// Also in place of rings.
    RdmaEverywhere,
    Nic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Allocate,
    Create,
    Dynamic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Own,
    Mapped,
    Ring,
    Message,
    Rdma,
}

#[derive(Clone, Copy, Debug)]
pub enum Timing {
    /// Every message takes one step, and every waiting rank looks once a step.
    Lockstep,
    /// Delays are random, up to about this many nanoseconds and now and then far more.
    Random { latency: u64, turn: u64 },
}

#[derive(Clone, Debug)]
pub struct Machine {
    /// The host of each rank.
    pub hosts: Vec<u32>,
    pub shared_memory: bool,
    pub cross_memory: bool,
    pub transport: Transport,
    pub progress_thread: bool,
    pub message_bytes: usize,
    pub timing: Timing,
    /// The percentage of messages that leave only when their sender makes progress.
    pub back_pressure: u8,
    /// The percentage of sends inside which handlers run.
    pub reentry: u8,
}

#[derive(Clone, Copy, Debug)]
pub struct WindowSpec {
    pub flavor: Flavor,
    pub bytes: usize,
    pub unit: u32,
    pub single_intrinsic: bool,
    pub is_threaded: bool,
}

impl Machine {
    /// One rank to a host, and nothing random.
    pub fn plain(ranks: u32) -> Self {
        Self {
            hosts: (0..ranks).collect(),
            shared_memory: false,
            cross_memory: false,
            transport: Transport::Message,
            progress_thread: false,
            message_bytes: 256 << 10,
            timing: Timing::Lockstep,
            back_pressure: 0,
            reentry: 0,
        }
    }

    pub fn ranks(&self) -> u32 {
        self.hosts.len() as u32
    }

    pub fn domain(&self) -> Domain {
        if self.transport == Transport::Nic { Domain::Nic } else { Domain::Cpu }
    }

    pub fn are_neighbours(&self, one: u32, other: u32) -> bool {
        one == other || self.shared_memory && self.hosts[one as usize] == self.hosts[other as usize]
    }

    pub fn route(&self, flavor: Flavor, origin: u32, target: u32) -> Route {
        match (self.are_neighbours(origin, target), self.transport) {
            _ if origin == target => Route::Own,
            (true, _) if flavor == Flavor::Allocate => Route::Mapped,
            (true, Transport::Message | Transport::Rdma) => Route::Ring,
            (false, Transport::Message) => Route::Message,
            _ => Route::Rdma,
        }
    }

    /// Whether passive epochs on `target` must finish while it stays out of MPI.
    pub fn spares(&self, flavor: Flavor, target: u32) -> bool {
        (0..self.ranks()).all(|origin| match self.route(flavor, origin, target) {
            Route::Own | Route::Mapped => true,
            Route::Ring => self.cross_memory,
            Route::Message | Route::Rdma => self.progress_thread || self.transport == Transport::Nic,
        })
    }
}

impl WindowSpec {
    pub fn created(bytes: usize) -> Self {
        Self { flavor: Flavor::Create, bytes, unit: 1, single_intrinsic: false, is_threaded: false }
    }
}
