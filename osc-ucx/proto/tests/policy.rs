//! The decisions of the policy, case by case.

use osc_proto::error;
use osc_proto::memory::Backing;
use osc_proto::policy::{Domain, Flavor, PartFlags, Plan, Proximity, RouteKind, Target, Traits};

const CLUSTER: Traits = Traits::SPANS_HOSTS.union(Traits::HAS_STRANGERS);
const NEIGHBOUR: Proximity = Proximity::Neighbour { has_cross_memory: true };

fn on_fabric(traits: Traits, any: PartFlags, rdma: bool, hardware_atomics: bool) -> (bool, Domain) {
    let plan = Plan::new(traits, Flavor::Create, any, 4).on_fabric(rdma, hardware_atomics);
    (plan.is_native, plan.domain)
}

#[test]
fn the_mixed_domain_needs_hosts_and_hardware_atomics() {
    assert_eq!(on_fabric(CLUSTER, PartFlags::READY, true, true), (true, Domain::Mixed));
    assert_eq!(on_fabric(CLUSTER | Traits::FORCES_NIC, PartFlags::READY, true, true), (true, Domain::Nic));
    assert_eq!(on_fabric(CLUSTER, PartFlags::READY, true, false), (true, Domain::Cpu));
    assert_eq!(on_fabric(CLUSTER, PartFlags::ASYNC_PROGRESS, true, true), (true, Domain::Mixed));
    assert_eq!(on_fabric(Traits::NO_SHARING, PartFlags::READY, true, true), (true, Domain::Cpu));
    assert_eq!(on_fabric(CLUSTER, PartFlags::READY, false, false), (false, Domain::Cpu));
    assert_eq!(on_fabric(CLUSTER | Traits::FORCES_MESSAGE, PartFlags::READY, true, true), (false, Domain::Cpu));
    assert_eq!(on_fabric(CLUSTER | Traits::FORCES_CPU, PartFlags::READY, true, true), (true, Domain::Cpu));
}

#[test]
fn one_host_needs_no_ucx() {
    let uses_ucx = |traits, flavor, any| Plan::new(traits, flavor, any, 2).uses_ucx;
    assert!(!uses_ucx(Traits::empty(), Flavor::Create, PartFlags::ASYNC_PROGRESS | PartFlags::ON_DEVICE));
    assert!(!uses_ucx(Traits::empty(), Flavor::Allocate, PartFlags::ASYNC_PROGRESS | PartFlags::PRIVATE_MEMORY));
    assert!(!uses_ucx(Traits::NO_SHARING, Flavor::Shared, PartFlags::READY));
}

#[test]
fn ucx_stands_in_for_rings_that_have_no_room() {
    let uses_ucx = |flavor, any| Plan::new(Traits::LACKS_RINGS, flavor, any, 2).uses_ucx;
    assert!(uses_ucx(Flavor::Create, PartFlags::READY));
    assert!(uses_ucx(Flavor::Allocate, PartFlags::PRIVATE_MEMORY));
    assert!(!uses_ucx(Flavor::Allocate, PartFlags::READY));
}

#[test]
fn a_route_that_fails_gives_way_to_the_next() {
    let plan = Plan::new(CLUSTER, Flavor::Allocate, PartFlags::READY, 4).on_fabric(false, false);
    let mut target = Target { proximity: NEIGHBOUR, backing: Backing::Shared, size: 4096, mapping_failure: None };
    let mut tried = Vec::new();
    loop {
        let choice = plan.choose(&target, || Ok(false)).unwrap();
        tried.push((choice.route, choice.reason.contains("no room")));
        if target.rule_out(choice.route, error!(NoMemory, "no room")).is_err() {
            break;
        }
    }
    assert_eq!(tried, [(RouteKind::Mapped, false), (RouteKind::Ring, true), (RouteKind::Message, true)]);
}

#[test]
fn a_shared_window_is_mapped_or_fails() {
    let plan = Plan::new(Traits::empty(), Flavor::Shared, PartFlags::READY, 2);
    let mut target = Target { proximity: NEIGHBOUR, backing: Backing::Shared, size: 4096, mapping_failure: None };
    target.rule_out(RouteKind::Mapped, error!(NoMemory, "no room")).unwrap();
    assert!(plan.choose(&target, || Ok(false)).unwrap_err().to_string().contains("no room"));
}

#[test]
fn in_the_mixed_domain_a_neighbour_gets_a_ring_unless_that_could_wait_or_miss_the_adapter() {
    let plan = Plan::new(CLUSTER, Flavor::Create, PartFlags::ANY_ACCUMULATE, 4).on_fabric(true, true);
    let route = |has_cross_memory, size| {
        let proximity = Proximity::Neighbour { has_cross_memory };
        let choice =
            plan.choose(&Target { proximity, backing: Backing::Private, size, mapping_failure: None }, || Ok(true));
        choice.unwrap().route
    };
    assert_eq!(route(true, 513), RouteKind::Ring);
    assert_eq!(route(true, 512), RouteKind::Rdma);
    assert_eq!(route(false, 513), RouteKind::Rdma);
    assert_eq!([0, 1, 512, 513].map(|size| plan.uses_intrinsics(size)), [false, true, true, false]);
}
