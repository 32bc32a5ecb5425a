//! What is simulated: hosts, transports, their timing, and the windows on them.

use osc_proto::policy::{Domain, Flavor, PartFlags, Plan, Proximity, RouteKind, Target, Traits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Message,
    /// Between hosts, in the Cpu domain.
    Rdma,
    /// Also in place of rings, for which there is no room.
    RdmaEverywhere,
    /// With hardware atomics, on one host too.
    Nic,
    /// With hardware atomics, and nothing forced: InfiniBand as users get it.
    Mixed,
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
    pub has_several_adapters: bool,
    /// Memory is registered so that a put may pass an earlier one.
    pub has_relaxed_order: bool,
    /// Adapters reach the memory of fixed windows by a path of its own, as they reach a GPU's.
    pub has_device_path: bool,
    pub has_gpus: bool,
    /// Neighbours can open the device memory of fixed windows.
    pub shares_device_memory: bool,
    pub offer_patience_trips: u64,
    /// The percentage of attached regions that cannot be registered.
    pub memlock_failures: u8,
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
    /// `osc_ucx_eager_locks=false`.
    pub has_lazy_locks: bool,
    pub is_on_device: bool,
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
            has_several_adapters: false,
            has_relaxed_order: false,
            has_device_path: false,
            has_gpus: false,
            shares_device_memory: false,
            offer_patience_trips: 4,
            memlock_failures: 0,
            message_bytes: 256 << 10,
            timing: Timing::Lockstep,
            back_pressure: 0,
            reentry: 0,
        }
    }

    pub fn ranks(&self) -> u32 {
        self.hosts.len() as u32
    }

    /// What the ranks would tell each other, given to the component's own policy.
    pub fn plan(&self, spec: WindowSpec) -> Plan {
        let mut traits = match self.transport {
            Transport::Message | Transport::Rdma | Transport::Mixed => Traits::empty(),
            Transport::RdmaEverywhere => Traits::LACKS_RINGS,
            Transport::Nic => Traits::FORCES_NIC | Traits::LACKS_RINGS,
        };
        traits.set(Traits::SPANS_HOSTS | Traits::HAS_STRANGERS, self.hosts.iter().any(|&host| host != self.hosts[0]));
        traits.set(Traits::NO_SHARING, !self.shared_memory);
        let mut any = spec.flags();
        any.set(PartFlags::ASYNC_PROGRESS, self.progress_thread);
        any.set(PartFlags::NO_HELPERS, !self.progress_thread);
        any.set(PartFlags::LAZY_LOCKS, spec.has_lazy_locks);
        any.set(PartFlags::ANY_ACCUMULATE, !spec.single_intrinsic);
        let plan = Plan::new(traits, spec.flavor, any, self.hosts.len());
        if plan.uses_ucx {
            plan.on_fabric(self.has_rdma(), matches!(self.transport, Transport::Nic | Transport::Mixed))
        } else {
            plan
        }
    }

    pub fn has_rdma(&self) -> bool {
        self.transport != Transport::Message
    }

    pub fn are_on_one_host(&self, one: u32, other: u32) -> bool {
        self.hosts[one as usize] == self.hosts[other as usize]
    }

    /// What `origin` knows of `target`.
    pub fn target(&self, spec: WindowSpec, origin: u32, target: u32) -> Target {
        let proximity = match self.are_on_one_host(origin, target) {
            _ if origin == target => Proximity::Own,
            true => Proximity::Neighbour { has_cross_memory: self.cross_memory },
            false => Proximity::OtherHost,
        };
        let size = if spec.flavor == Flavor::Dynamic { 0 } else { spec.bytes as u64 };
        let is_closed = spec.flags().contains(PartFlags::ON_DEVICE) && !self.shares_device_memory;
        let mapping_failure = is_closed.then(|| "its device memory cannot be shared".into());
        Target { proximity, backing: spec.flags().backing(spec.flavor), size, mapping_failure }
    }

    pub fn route(&self, spec: WindowSpec, origin: u32, target: u32) -> RouteKind {
        let choice = self.plan(spec).choose(&self.target(spec, origin, target), || Ok(self.has_rdma()));
        choice.expect("every target has a route").route
    }

    /// Whether passive epochs on `target` must finish while it stays out of MPI.
    pub fn spares(&self, spec: WindowSpec, target: u32) -> bool {
        (0..self.ranks()).all(|origin| match self.route(spec, origin, target) {
            RouteKind::Own | RouteKind::Mapped => true,
            RouteKind::Ring => self.cross_memory && !spec.is_on_device || self.progress_thread,
            RouteKind::Message | RouteKind::Rdma => {
                let is_registered = self.memlock_failures == 0 || spec.flavor != Flavor::Dynamic;
                self.progress_thread || self.plan(spec).domain != Domain::Cpu && is_registered
            }
        })
    }
}

impl WindowSpec {
    fn flags(self) -> PartFlags {
        let is_on_device = self.is_on_device && self.flavor != Flavor::Dynamic;
        if is_on_device { PartFlags::READY | PartFlags::ON_DEVICE } else { PartFlags::READY }
    }

    pub fn created(bytes: usize) -> Self {
        Self {
            flavor: Flavor::Create,
            bytes,
            unit: 1,
            single_intrinsic: false,
            is_threaded: false,
            has_lazy_locks: false,
            is_on_device: false,
        }
    }
}
