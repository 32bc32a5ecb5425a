//! The quick runs of the simulator.

use osc_sim::faults::FAULTS;
use osc_sim::flood::FLOODS;
use osc_sim::full_hosts::{HostCost, HostReport};
use osc_sim::scale::{Cost, Report, TOUCHED};

#[test]
fn random_programs_keep_the_rules() {
    // One seed in 401 has room for an access larger than the credit, and only some of those make one.
    let (roomy, mixed) = ((1..5).map(|nth| nth * 401), osc_sim::FIRST_MIXED_SEED..osc_sim::FIRST_MIXED_SEED + 100);
    let with_gpus = osc_sim::FIRST_DEVICE_SEED..osc_sim::FIRST_DEVICE_SEED + 150;
    osc_sim::explore((1..401).chain(roomy).chain(mixed).chain(with_gpus));
    for (situation, times) in osc_sim::coverage::report() {
        assert!(times > 0, "the schedules had no {situation}");
    }
}

#[test]
fn a_flood_stays_within_its_bound() {
    for flood in FLOODS {
        assert!(flood.run(flood.operations(1)) <= flood.bound);
    }
}

#[test]
fn costs_on_1024_ranks_are_logarithmic() {
    let (report, rounds, touched) = (Report::measure(1024), 10, u64::from(TOUCHED));
    let is_within = |cost: Cost, messages: u64, steps: u64| cost.messages <= messages as f64 && cost.steps <= steps;
    assert!(is_within(report.idle_fence, rounds, rounds), "{report:?}");
    assert!(is_within(report.fence, rounds + 2 * touched, rounds + 2), "{report:?}");
    assert!(is_within(report.idle_lock_all, 4, 4), "{report:?}");
    assert!(is_within(report.lock_all, 2 * touched + 2, 4), "{report:?}");
    assert!(is_within(report.unlock_all, 2, 2), "{report:?}");
    // The switch visits the 32 leaders twice, and no other rank.
    assert!(report.lock_all_after_writers.is_some_and(|cost| cost.busiest <= 2 * 32 + 8), "{report:?}");
    assert!(is_within(report.free, rounds, rounds), "{report:?}");
    assert!(report.connections <= f64::from(TOUCHED + 1), "{report:?}");
    // A pointer in the table of links, a bit for its posts, and four for the status towards it.
    assert!(report.bytes_per_untouched_peer() <= 8.75, "{report:?}");
}

#[test]
fn lock_all_costs_a_rank_the_same_in_a_larger_job() {
    let (small, large) = (Report::measure(64).idle_lock_all, Report::measure(1024).idle_lock_all);
    assert_eq!(small.steps, large.steps);
    assert!(small.messages <= 4.0 && large.messages <= 4.0, "{small:?} {large:?}");
    // A leader gets two messages from each other rank of its group.
    assert_eq!((small.busiest, large.busiest), (2 * 7, 2 * 31));
}

#[test]
fn costs_on_full_hosts_are_logarithmic() {
    for (ranks_per_host, hosts) in [(4, 2), (17, 3), (40, 16)] {
        let report = HostReport::measure(ranks_per_host, hosts);
        let is_within = |cost: HostCost, lines: usize, messages: u32| {
            (1..=lines).contains(&cost.lines) && cost.messages == messages.into()
        };
        let rounds = hosts.next_power_of_two().ilog2();
        // A leader changes its count of barriers, two nodes of the tree, the host's two outcomes and the rounds' words.
        assert!(is_within(report.fence, 5 + (2 * rounds as usize).div_ceil(8) + 1, rounds), "{report:?}");
        assert!(is_within(report.lock_all, 3, 0) && is_within(report.unlock_all, 3, 0), "{report:?}");
        // A host's first rank applies the accumulate from the host before, besides its own.
        assert!(is_within(report.accumulate, 4, 2), "{report:?}");
    }
}

#[test]
fn every_planted_fault_still_applies() {
    FAULTS.iter().try_for_each(|fault| fault.check_applies()).unwrap();
}
