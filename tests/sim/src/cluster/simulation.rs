//! The start and the end of a simulation.

use super::machine::{Machine, WindowSpec};
use super::scheduler::Scheduler;
use super::state::{CLUSTER, Cluster, MOST_SKIPPED_POLLS, Process, Site};
use fastrand::Rng;
use osc_proto::sync::Topology;
use parking_lot::Mutex;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

/// Builds a cluster with its windows, and hands it to `drive`, which must free them all.
pub fn simulate<T>(machine: Machine, specs: Vec<WindowSpec>, seed: u64, drive: impl FnOnce(&Cluster) -> T) -> T {
    // The protocol counts calls between polls in a static, which a second simulation would disturb.
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock();
    let ranks = machine.ranks();
    let sites = |spec: &WindowSpec| {
        let plan = machine.plan(*spec);
        (0..ranks).map(|_| Site::new(&machine, *spec, &plan)).collect()
    };
    let cluster = Rc::new(Cluster {
        sites: specs.iter().map(sites).collect(),
        processes: (0..ranks).map(Process::new).collect(),
        scheduler: Scheduler::new(ranks),
        rng: RefCell::new(Rng::with_seed(seed)),
        pins: RefCell::default(),
        has_started: Cell::new(false),
        sent: vec![Cell::new(0); ranks as usize],
        connections: Cell::new(0),
        topology: Arc::new(topology(&machine)),
        machine,
        specs,
    });
    CLUSTER.set(Some(cluster.clone()));
    cluster.processes.iter().for_each(|process| process.create_windows(&cluster));
    // Runs down what an earlier simulation has left of that count.
    for window in 0..cluster.specs.len() {
        (0..MOST_SKIPPED_POLLS).for_each(|_| cluster.process(0).window(window).tick());
    }
    cluster.has_started.set(true);
    let outcome = drive(&cluster);
    cluster.processes.iter().for_each(Process::exit);
    for site in cluster.sites.iter().flatten() {
        assert!(site.memory.is_poisoned() && site.state.is_poisoned(), "a window was written after it was freed");
    }
    CLUSTER.set(None);
    outcome
}

fn topology(machine: &Machine) -> Topology {
    if !machine.shared_memory {
        return Topology::apart(machine.ranks());
    }
    let mut lowest_ranks = BTreeMap::new();
    let lowest_neighbours = (0..).zip(&machine.hosts).map(|(rank, host)| *lowest_ranks.entry(host).or_insert(rank));
    Topology::new(&Vec::from_iter(lowest_neighbours))
}
