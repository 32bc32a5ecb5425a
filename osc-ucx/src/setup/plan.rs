//! The decisions about a window that all ranks must share. Each is a function of what all ranks have told each other.

use super::group::Traits;
use ompi_host::component::Flavor;
use osc_proto::window::Domain;

bitflags::bitflags! {
    /// What one rank says about its part of a window.
    #[derive(Clone, Copy)]
    pub struct Marks: u16 {
        /// Clear after a failure.
        const READY = 1;
        const ON_DEVICE = 1 << 1;
        const ASYNC_PROGRESS = 1 << 2;
        const SINGLE_INTRINSIC = 1 << 3;
        const NONCONTIGUOUS = 1 << 4;
        /// The memory of an allocated window had no room in the shared file.
        const PRIVATE_MEMORY = 1 << 5;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    /// Neighbours map each other's state, and window memory where the component allocated it.
    pub shares_memory: bool,
    pub uses_rings: bool,
    pub uses_ucx: bool,
    /// Memory is registered, and keys are exchanged.
    pub is_native: bool,
    pub forces_rdma: bool,
    pub domain: Domain,
    pub domain_reason: &'static str,
}

/// Known before the ranks have met for a window, since it decides where memory comes from.
pub fn shares_memory(traits: Traits, flavor: Flavor) -> bool {
    flavor == Flavor::Shared || !traits.contains(Traits::NO_SHORTCUTS)
}

impl Plan {
    /// `any` is the union of all ranks' marks.
    pub fn new(traits: Traits, flavor: Flavor, any: Marks, ranks: usize) -> Self {
        let shares_memory = shares_memory(traits, flavor);
        // Only a message wakes the progress thread, which a ring needs where its origin cannot stand in for the target.
        let has_private_memory = flavor != Flavor::Allocate || any.contains(Marks::PRIVATE_MEMORY);
        let needs_waking = any.contains(Marks::ASYNC_PROGRESS)
            && has_private_memory
            && (traits.contains(Traits::LACKS_CROSS_MEMORY) || any.contains(Marks::ON_DEVICE));
        let prefers_ucx = needs_waking || has_private_memory && traits.contains(Traits::LACKS_RINGS);
        let uses_rings = shares_memory && (!prefers_ucx || traits.contains(Traits::LACKS_UCX));
        Self {
            shares_memory,
            uses_rings,
            uses_ucx: ranks > 1 && flavor != Flavor::Shared && (!uses_rings || traits.contains(Traits::HAS_STRANGERS)),
            is_native: false,
            forces_rdma: false,
            domain: Domain::Cpu,
            domain_reason: "all ranks share memory",
        }
    }

    pub fn domain_name(&self) -> &'static str {
        if self.domain == Domain::Nic { "nic" } else { "cpu" }
    }

    /// Completes the plan of a window that uses UCX, from what the transports of all ranks can do.
    pub fn on_fabric(self, traits: Traits, any: Marks, rdma: bool, hardware_atomics: bool) -> Self {
        let forces_rdma = traits.contains(Traits::FORCES_RDMA);
        let is_native = forces_rdma || rdma && !traits.contains(Traits::FORCES_MESSAGE);
        let (domain, domain_reason) = match () {
            () if traits.contains(Traits::FORCES_NIC) => (Domain::Nic, "osc_ucx_atomic_domain forces it"),
            () if traits.contains(Traits::FORCES_CPU) => (Domain::Cpu, "osc_ucx_atomic_domain forces it"),
            () if !traits.contains(Traits::SPANS_HOSTS) => (Domain::Cpu, "all ranks are on one host"),
            () if !is_native || !hardware_atomics => (Domain::Cpu, "no transport with hardware atomics is in use"),
            () if any.contains(Marks::ASYNC_PROGRESS) => (Domain::Cpu, "a progress thread runs"),
            () => (Domain::Nic, "the window spans hosts, the fabric has hardware atomics, and no progress thread runs"),
        };
        Self { is_native, forces_rdma, domain, domain_reason, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLUSTER: Traits = Traits::SPANS_HOSTS.union(Traits::HAS_STRANGERS);

    fn on_fabric(traits: Traits, any: Marks, rdma: bool, hardware_atomics: bool) -> (bool, Domain) {
        let plan = Plan::new(traits, Flavor::Create, any, 4).on_fabric(traits, any, rdma, hardware_atomics);
        (plan.is_native, plan.domain)
    }

    #[test]
    fn the_nic_domain_needs_hosts_hardware_atomics_and_no_thread() {
        assert_eq!(on_fabric(CLUSTER, Marks::READY, true, true), (true, Domain::Nic));
        assert_eq!(on_fabric(CLUSTER, Marks::READY, true, false), (true, Domain::Cpu));
        assert_eq!(on_fabric(CLUSTER, Marks::ASYNC_PROGRESS, true, true), (true, Domain::Cpu));
        assert_eq!(on_fabric(Traits::NO_SHORTCUTS, Marks::READY, true, true), (true, Domain::Cpu));
        assert_eq!(on_fabric(CLUSTER, Marks::READY, false, false), (false, Domain::Cpu));
        assert_eq!(on_fabric(CLUSTER | Traits::FORCES_MESSAGE, Marks::READY, true, true), (false, Domain::Cpu));
        assert_eq!(on_fabric(CLUSTER | Traits::FORCES_CPU, Marks::READY, true, true), (true, Domain::Cpu));
    }

    #[test]
    fn one_host_needs_ucx_only_to_wake_a_thread() {
        let uses_ucx = |traits, flavor, any| Plan::new(traits, flavor, any, 2).uses_ucx;
        assert!(!uses_ucx(Traits::empty(), Flavor::Create, Marks::ASYNC_PROGRESS));
        assert!(!uses_ucx(Traits::LACKS_CROSS_MEMORY, Flavor::Create, Marks::READY));
        assert!(uses_ucx(Traits::LACKS_CROSS_MEMORY, Flavor::Create, Marks::ASYNC_PROGRESS));
        assert!(!uses_ucx(Traits::NO_SHORTCUTS, Flavor::Shared, Marks::READY));
        assert!(!uses_ucx(Traits::LACKS_CROSS_MEMORY, Flavor::Allocate, Marks::ASYNC_PROGRESS));
        assert!(uses_ucx(Traits::LACKS_CROSS_MEMORY, Flavor::Allocate, Marks::ASYNC_PROGRESS | Marks::PRIVATE_MEMORY));
    }

    #[test]
    fn ucx_stands_in_for_rings_that_have_no_room() {
        let uses_ucx = |flavor, any| Plan::new(Traits::LACKS_RINGS, flavor, any, 2).uses_ucx;
        assert!(uses_ucx(Flavor::Create, Marks::READY));
        assert!(uses_ucx(Flavor::Allocate, Marks::PRIVATE_MEMORY));
        assert!(!uses_ucx(Flavor::Allocate, Marks::READY));
    }
}
