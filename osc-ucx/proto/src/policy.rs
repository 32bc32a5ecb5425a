//! Every decision about how a window's targets are reached, with its reason.
//!
//! A [`Plan`] holds what all ranks must decide alike, so it depends only on what they have told each other. From the
//! plan and the facts about one [`Target`], [`Plan::choose`] picks that target's route. Nothing here has side effects.

use crate::memory::Backing;
use crate::sync::Exclusion;
use crate::{Error, Result, Tuning, error};
use std::borrow::Cow;

/// Which call has made a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// `MPI_Win_create`.
    Create,
    /// `MPI_Win_allocate`.
    Allocate,
    /// `MPI_Win_create_dynamic`.
    Dynamic,
    /// `MPI_Win_allocate_shared`.
    Shared,
}

bitflags::bitflags! {
    /// What is true of some rank of a communicator. It then counts for all.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Traits: u64 {
        /// Its component has started.
        const STARTED = 1;
        /// Its settings rule out shared memory.
        const NO_SHARING = 1 << 1;
        /// It has `osc_ucx_route=message`.
        const FORCES_MESSAGE = 1 << 2;
        /// It has `osc_ucx_route=rdma`.
        const FORCES_RDMA = 1 << 3;
        /// It has `osc_ucx_atomic_domain=cpu`.
        const FORCES_CPU = 1 << 4;
        /// It has `osc_ucx_atomic_domain=nic`.
        const FORCES_NIC = 1 << 5;
        /// Another rank is on another host.
        const SPANS_HOSTS = 1 << 6;
        /// Another rank is no neighbour: one whose shared memory it can map.
        const HAS_STRANGERS = 1 << 7;
        /// It has not got the shared file of another rank on its host.
        const LACKS_FILES = 1 << 9;
        /// UCX does not start there, or has no transport to other processes.
        const LACKS_UCX = 1 << 10;
        /// It has no room for a neighbour's ring.
        const LACKS_RINGS = 1 << 11;
        /// It has `osc_ucx_atomic_domain=mixed`.
        const FORCES_MIXED = 1 << 12;
    }
}

bitflags::bitflags! {
    /// What a rank says about its part of a window.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct PartFlags: u16 {
        /// Clear after a failure.
        const READY = 1;
        /// Its memory is a device's.
        const ON_DEVICE = 1 << 1;
        /// It has asked for the progress thread.
        const ASYNC_PROGRESS = 1 << 2;
        /// It has not promised `acc_single_intrinsic`.
        const ANY_ACCUMULATE = 1 << 3;
        /// It allows a gap between the parts of a shared window.
        const NONCONTIGUOUS = 1 << 4;
        /// The memory of an allocated window had no room in the shared file.
        const PRIVATE_MEMORY = 1 << 5;
        /// It has `osc_ucx_eager_locks=false`.
        const LAZY_LOCKS = 1 << 6;
        /// Its state region ends with stripe locks.
        const STRIPED = 1 << 7;
        /// Its aligned integers of 4 and 8 bytes are changed only by CPU atomics.
        const ATOMIC_INTEGERS = 1 << 8;
        /// It has `osc_ucx_async_progress=false`.
        const NO_HELPERS = 1 << 9;
    }
}

impl PartFlags {
    /// The backing of such a part of a window of fixed size.
    pub fn backing(self, flavor: Flavor) -> Backing {
        match flavor {
            _ if self.contains(Self::ON_DEVICE) => Backing::Device,
            Flavor::Allocate | Flavor::Shared if !self.contains(Self::PRIVATE_MEMORY) => Backing::Shared,
            _ => Backing::Private,
        }
    }

    /// How the accumulates on such a part of `size` bytes exclude each other. Stripe locks follow the `other_words`.
    pub fn exclusion(self, size: u64, other_words: usize) -> Exclusion {
        match () {
            () if self.contains(Self::ATOMIC_INTEGERS) => Exclusion::ATOMIC_INTEGERS,
            () if self.contains(Self::STRIPED) => Exclusion::striped(size, other_words),
            () => Exclusion::ONE_LOCK,
        }
    }
}

/// Who changes lock words. The atomics of a CPU and of an adapter are not atomic against each other, so each word has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    /// CPUs of the target's host.
    Cpu,
    /// The target's network adapter.
    Nic,
    /// The adapter takes window locks. The accumulate lock has a word for each, so either may apply an accumulate.
    Mixed,
}

/// A way to a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RouteKind {
    /// Loads and stores in the caller's own window.
    Own,
    /// Loads and stores in a neighbour's memory.
    Mapped,
    /// Batches in shared memory that a neighbour applies, or cross-memory attach.
    Ring,
    /// Batches in active messages.
    Message,
    /// Native put and get.
    Rdma,
}

/// Which targets a lazy `MPI_Win_lock_all` locks before it returns. The rest are locked on first use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockedAtOnce {
    /// Only the caller.
    Own,
    /// Also its neighbours, whose memory it may load and store.
    Neighbours,
    /// Every rank.
    All,
}

/// How near a target is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Proximity {
    /// It is the caller.
    Own,
    /// Its shared memory can be mapped.
    Neighbour {
        /// Whether cross-memory attach reaches it.
        has_cross_memory: bool,
    },
    /// It is on this host, but is no neighbour, for this reason.
    SameHost(Cow<'static, str>),
    /// It is on another host.
    OtherHost,
}

/// What is known of one target.
#[derive(Clone, Debug)]
pub struct Target {
    /// How near it is.
    pub proximity: Proximity,
    /// What its part of the window consists of. A dynamic window counts as private: its ring route maps
    /// the regions that are shared.
    pub backing: Backing,
    /// The size of its part.
    pub size: u64,
    /// Why its memory could not be mapped, after a try.
    pub mapping_failure: Option<String>,
}

impl Target {
    /// Notes that a route could not be opened, so that the next choice is another. Gives the error back if none is left.
    pub fn rule_out(&mut self, route: RouteKind, cause: Error) -> Result<()> {
        match route {
            RouteKind::Mapped => {
                (self.backing, self.mapping_failure) = (self.backing.max(Backing::Private), Some(cause.to_string()))
            }
            RouteKind::Ring => self.proximity = Proximity::SameHost(cause.to_string().into()),
            RouteKind::Own | RouteKind::Message | RouteKind::Rdma => return Err(cause),
        }
        Ok(())
    }
}

/// How one target is reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    /// The way of its data and its signals.
    pub route: RouteKind,

    /// Why, for the user.
    pub reason: Cow<'static, str>,
}

/// What all ranks of a window have decided alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    traits: Traits,
    any: PartFlags,
    /// Which call has made the window.
    pub flavor: Flavor,
    /// Neighbours map each other's state regions, and window memory that is shared.
    pub shares_memory: bool,
    /// They reach the rest of each other's memory through rings.
    pub uses_rings: bool,
    /// Some target is reached through UCX.
    pub uses_ucx: bool,
    /// Memory is registered, and keys are exchanged.
    pub is_native: bool,
    /// Who changes lock words.
    pub domain: Domain,
    /// Why, for the user.
    pub domain_reason: &'static str,
}

impl Plan {
    /// `any` is the union of all ranks' flags. With none, it tells what is certain before the ranks have met.
    pub fn new(traits: Traits, flavor: Flavor, any: PartFlags, ranks: usize) -> Self {
        let shares_memory = flavor == Flavor::Shared || !traits.contains(Traits::NO_SHARING);
        let prefers_ucx = any.backing(flavor) != Backing::Shared && traits.contains(Traits::LACKS_RINGS);
        let uses_rings = shares_memory && (!prefers_ucx || traits.contains(Traits::LACKS_UCX));
        Self {
            traits,
            any,
            flavor,
            shares_memory,
            uses_rings,
            uses_ucx: ranks > 1 && flavor != Flavor::Shared && (!uses_rings || traits.contains(Traits::HAS_STRANGERS)),
            is_native: false,
            domain: Domain::Cpu,
            domain_reason: "all ranks share memory",
        }
    }

    /// Completes the plan of a window that uses UCX, from what the transports of all ranks can do.
    pub fn on_fabric(self, rdma: bool, hardware_atomics: bool) -> Self {
        let traits = self.traits;
        let is_native = traits.contains(Traits::FORCES_RDMA) || rdma && !traits.contains(Traits::FORCES_MESSAGE);
        let (domain, domain_reason) = match () {
            () if traits.contains(Traits::FORCES_NIC) => (Domain::Nic, "osc_ucx_atomic_domain forces it"),
            () if traits.contains(Traits::FORCES_CPU) => (Domain::Cpu, "osc_ucx_atomic_domain forces it"),
            () if traits.contains(Traits::FORCES_MIXED) => (Domain::Mixed, "osc_ucx_atomic_domain forces it"),
            () if !traits.contains(Traits::SPANS_HOSTS) => (Domain::Cpu, "all ranks are on one host"),
            () if !is_native || !hardware_atomics => (Domain::Cpu, "no transport with hardware atomics is in use"),
            () => (Domain::Mixed, "the window spans hosts, and the fabric has hardware atomics"),
        };
        Self { is_native, domain, domain_reason, ..self }
    }

    /// The plan of a window whose memory some rank could not register. None if a parameter rules messages out.
    pub fn without_registration(self) -> Option<Self> {
        let domain_reason = "a rank could not register its memory";
        let plan = Self { is_native: false, domain: Domain::Cpu, domain_reason, ..self };
        (!self.traits.contains(Traits::FORCES_RDMA)).then_some(plan)
    }

    /// Whether the domain was chosen because adapters do the atomics. One that is forced also runs where CPUs do.
    pub fn counts_on_hardware_atomics(&self) -> bool {
        self.domain == Domain::Mixed && !self.traits.contains(Traits::FORCES_MIXED)
    }

    /// Whether [`Self::on_fabric`] can choose the mixed domain, which needs a larger state region.
    pub fn may_be_mixed(&self) -> bool {
        self.uses_ucx && self.on_fabric(true, true).domain == Domain::Mixed
    }

    /// Whether the aligned 4- and 8-byte integers of a part of this size are changed by the adapter's atomics. They
    /// exclude nothing else, so all origins must agree, whatever the operation and the count.
    pub fn uses_intrinsics(&self, size: u64) -> bool {
        match self.domain {
            Domain::Cpu => false,
            Domain::Nic => self.is_single_intrinsic(),
            Domain::Mixed => self.is_single_intrinsic() || (1..=Tuning::SMALL_PART_BYTES).contains(&size),
        }
    }

    /// What the owner of a part that neighbours map chooses for its accumulates. It chooses before the ranks have met,
    /// so it takes CPU atomics only where no adapter can ever change the part's integers.
    pub fn choose_exclusion(&self, size: u64, is_single_intrinsic: bool) -> PartFlags {
        let holds_counters = size != 0 && (is_single_intrinsic || size <= Tuning::SMALL_PART_BYTES);
        match () {
            () if holds_counters && self.on_fabric(true, true).domain == Domain::Cpu => PartFlags::ATOMIC_INTEGERS,
            () if size >= Tuning::SMALLEST_STRIPED_BYTES => PartFlags::STRIPED,
            () => PartFlags::empty(),
        }
    }

    /// Whether the window's memory is attached region by region.
    #[inline]
    pub fn is_dynamic(&self) -> bool {
        self.flavor == Flavor::Dynamic
    }

    /// Whether some rank's part is device memory.
    pub fn has_device_memory(&self) -> bool {
        self.any.contains(PartFlags::ON_DEVICE)
    }

    /// Whether every rank has promised `acc_single_intrinsic`.
    pub fn is_single_intrinsic(&self) -> bool {
        !self.any.contains(PartFlags::ANY_ACCUMULATE)
    }

    /// The domain, as `osc_ucx_atomic_domain` names it.
    pub fn domain_name(&self) -> &'static str {
        match self.domain {
            Domain::Cpu => "cpu",
            Domain::Nic => "nic",
            Domain::Mixed => "mixed",
        }
    }

    /// Whether `MPI_Win_lock_all` passes a gate instead of locking each rank. With gates, a writer may have to take a
    /// guard out of its lock, which a request that rides with its operations cannot do.
    pub fn has_gates(&self) -> bool {
        !self.any.contains(PartFlags::LAZY_LOCKS)
    }

    /// Whether some rank's CPU may have to change its lock words for others, on their messages.
    pub fn has_lock_messages(&self) -> bool {
        self.uses_ucx && self.domain == Domain::Cpu
    }

    /// Whether a rank may take shared locks under a lease. Getting one needs the rank's leader, and ending it needs the
    /// rank, although the program has locked neither. So their lock words must be in reach while they compute.
    pub fn allows_leases(&self) -> bool {
        self.has_gates() && !(self.locks_may_need_cpu() && self.any.contains(PartFlags::NO_HELPERS))
    }

    /// Whether other ranks may need a rank's CPU to reach its lock words: for their messages, or to stand in for an adapter.
    pub fn locks_may_need_cpu(&self) -> bool {
        self.uses_ucx && !self.counts_on_hardware_atomics()
    }

    /// Which locks a lazy `MPI_Win_lock_all` does not put off.
    pub fn locked_at_once(&self) -> LockedAtOnce {
        match self.domain {
            // A lock that was put off would make the first native operation wait for the target's CPU.
            Domain::Cpu if self.is_native && !self.any.contains(PartFlags::ASYNC_PROGRESS) => LockedAtOnce::All,
            Domain::Cpu | Domain::Mixed if self.shares_memory => LockedAtOnce::Neighbours,
            Domain::Cpu | Domain::Nic | Domain::Mixed => LockedAtOnce::Own,
        }
    }

    /// The route to `target`. `has_rdma` tells whether UCX has an RDMA transport to it; asking opens an endpoint.
    pub fn choose(&self, target: &Target, has_rdma: impl FnOnce() -> Result<bool>) -> Result<Choice> {
        let (route, reason) = match &target.proximity {
            Proximity::Own => (RouteKind::Own, "this process".into()),
            Proximity::OtherHost => self.over_ucx("another host", has_rdma)?,
            _ if !self.shares_memory => {
                self.over_ucx("UCX_TLS or osc_ucx_shared_memory rules out shared memory", has_rdma)?
            }
            Proximity::SameHost(obstacle) => self.over_ucx(obstacle, has_rdma)?,
            Proximity::Neighbour { .. } if target.backing == Backing::Shared => {
                (RouteKind::Mapped, "same host, and its memory is shared".into())
            }
            Proximity::Neighbour { .. } if target.backing == Backing::Device && target.mapping_failure.is_none() => {
                (RouteKind::Mapped, "same host, and this rank's GPU reaches its device memory".into())
            }
            // The program loads and stores the parts of a shared window, so no other route will do.
            Proximity::Neighbour { .. } if self.flavor == Flavor::Shared => {
                return Err(error!(NoMemory, "{}", target.mapping_failure.as_deref().unwrap_or("it cannot be mapped")));
            }
            Proximity::Neighbour { has_cross_memory } if self.allows_ring(target, *has_cross_memory) => {
                let obstacle = target.mapping_failure.as_deref().unwrap_or(match self.flavor {
                    Flavor::Create => "the program's own memory cannot be mapped",
                    Flavor::Dynamic => "only regions in shared memory from MPI can be mapped",
                    Flavor::Allocate | Flavor::Shared => {
                        "the file size limit (ulimit -f) has left no room to share its memory"
                    }
                });
                let with = if *has_cross_memory { "with" } else { "without" };
                (RouteKind::Ring, format!("same host, but {obstacle}; {with} cross-memory attach").into())
            }
            Proximity::Neighbour { .. } if self.traits.contains(Traits::LACKS_RINGS) => {
                self.over_ucx("same host, but the file size limit (ulimit -f) has left no room for a ring", has_rdma)?
            }
            Proximity::Neighbour { .. } if self.uses_intrinsics(target.size) => {
                self.over_ucx("same host, but its integers are changed by the adapter", has_rdma)?
            }
            Proximity::Neighbour { .. } => {
                self.over_ucx("same host, but a ring would wait for the target", has_rdma)?
            }
        };
        Ok(Choice { route, reason })
    }

    fn allows_ring(&self, target: &Target, has_cross_memory: bool) -> bool {
        let needs_no_target = has_cross_memory && is_open_to_cross_memory(target.backing);
        match self.domain {
            Domain::Cpu => self.uses_rings,
            Domain::Nic => false,
            Domain::Mixed => self.uses_rings && needs_no_target && !self.uses_intrinsics(target.size),
        }
    }

    /// `obstacle` is what has ruled out shared memory.
    fn over_ucx(
        &self,
        obstacle: &str,
        has_rdma: impl FnOnce() -> Result<bool>,
    ) -> Result<(RouteKind, Cow<'static, str>)> {
        let (route, reason) = match () {
            () if !self.uses_ucx => return Err(error!(NoMemory, "{obstacle}")),
            () if self.traits.contains(Traits::FORCES_RDMA) => {
                return Ok((RouteKind::Rdma, "an MCA parameter forces it".into()));
            }
            () if self.traits.contains(Traits::FORCES_MESSAGE) => {
                return Ok((RouteKind::Message, "osc_ucx_route forces it".into()));
            }
            () if self.domain != Domain::Cpu => (RouteKind::Rdma, "its locks are taken by the adapter"),
            () if self.is_native && has_rdma()? => (RouteKind::Rdma, "UCX has an RDMA transport to it"),
            () => (RouteKind::Message, "UCX has no RDMA transport to it"),
        };
        Ok((route, format!("{obstacle}; {reason}").into()))
    }
}

/// Whether a neighbour may copy to and from such memory in its owner's stead.
#[inline]
pub fn is_open_to_cross_memory(backing: Backing) -> bool {
    backing <= Backing::Private
}
