//! Random MPI programs that are legal by construction, with the values that MPI's rules demand of them.
//!
//! A window's memory is divided into lanes. In each epoch a lane has one user, an origin or the target's own loads and
//! stores, so its contents are known beforehand. Lanes change hands at every synchronisation that allows it. What
//! ranks contend for, counters and a record under the window lock, is left to the model at run time.

mod access;
mod active;
mod lease;
mod map;
mod notified;
mod offers;
mod passive;
mod random;
mod scatter;
mod step;
mod writer;

pub use map::{COUNTERS, Map};
pub use step::{Access, Call, Count, Image, Step, Visit};

use crate::cluster::{Flavor, Machine, Timing, Transport, WindowSpec};
use fastrand::Rng;
use random::pick;
use std::fmt;
use writer::Writer;

/// From this seed on, every machine has two hosts and the mixed domain.
pub const FIRST_MIXED_SEED: u64 = 1_000_000_000;

/// From this one on, every process has a GPU.
pub const FIRST_DEVICE_SEED: u64 = 2_000_000_000;

pub struct Program {
    pub seed: u64,
    pub machine: Machine,
    pub specs: Vec<WindowSpec>,
    pub maps: Vec<Map>,
    /// For each rank, its steps and the window of each.
    pub scripts: Vec<Vec<(usize, Step)>>,
}

impl Program {
    pub fn generate(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let (lane_bytes, most_ranks, lanes, most_windows) = match seed % 401 {
            0 => (5 << 20, 3, 1, 1),
            1..5 => (600 << 10, 3, 2, 2),
            5..45 => (72 << 10, 4, 3, 2),
            _ => (4 << 10, 9, 4, 3),
        };
        let mut machine = machine(rng, most_ranks);
        if lanes == 1 && rng.u8(..4) != 0 {
            (machine.transport, machine.shared_memory) = (Transport::Message, false);
        }
        if seed >= FIRST_DEVICE_SEED {
            machine = machine_with_gpus(rng, most_ranks);
        } else if seed >= FIRST_MIXED_SEED {
            (machine.transport, machine.hosts) =
                (Transport::Mixed, (0..machine.ranks().max(2)).map(|rank| rank % 2).collect());
        }
        // An unlock waits for what other windows owe, and their targets may sleep where only their CPU reaches a device.
        let most_windows = if machine.has_gpus && !machine.progress_thread { 1 } else { most_windows };
        let map = |_| Map { record_bytes: pick(rng, [8, 64, 2048, 2048, 20_000]), lanes, lane_bytes };
        let maps: Vec<_> = (0..1 + seed % most_windows).map(map).collect();
        let specs: Vec<_> = maps.iter().map(|map| spec(rng, map.bytes(), machine.has_gpus)).collect();
        let write = |(&spec, &map)| Writer::new(rng.fork(), &machine, spec, map).write().into_iter();
        let mut windows: Vec<_> = specs.iter().zip(&maps).map(write).enumerate().collect();
        // All ranks go through the stages of all windows in one order, so no stage waits for a later one.
        let mut scripts: Vec<Vec<_>> = (0..machine.ranks()).map(|_| Vec::new()).collect();
        while !windows.is_empty() {
            let chosen = rng.usize(..windows.len());
            let (window, stages) = &mut windows[chosen];
            let Some(stage) = stages.next() else {
                drop(windows.swap_remove(chosen));
                continue;
            };
            for (script, steps) in scripts.iter_mut().zip(stage) {
                script.extend(steps.into_iter().map(|step| (*window, step)));
            }
        }
        Self { seed, machine, specs, maps, scripts }
    }
}

/// A GPU does most between neighbours, so half of these machines have one host.
pub fn machine_with_gpus(rng: &mut Rng, most_ranks: u32) -> Machine {
    let mut machine = Machine { has_gpus: true, shares_device_memory: rng.u8(..6) != 0, ..machine(rng, most_ranks) };
    if rng.bool() {
        machine.hosts.fill(0);
    }
    machine
}

fn machine(rng: &mut Rng, most_ranks: u32) -> Machine {
    use Transport::*;
    let ranks = pick(rng, [1, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 5, 6, 7, 8, 9]).min(most_ranks);
    let hosts = pick(rng, [1, 2, 2, 3, ranks]);
    let transport =
        pick(rng, [Message, Message, Message, Message, Rdma, RdmaEverywhere, Nic, Mixed, Mixed, Mixed, Mixed]);
    Machine {
        hosts: (0..ranks).map(|_| rng.u32(..hosts)).collect(),
        shared_memory: rng.u8(..5) != 0,
        cross_memory: rng.u8(..3) != 0,
        transport,
        has_several_adapters: rng.u8(..6) == 0,
        has_relaxed_order: rng.u8(..10) == 0,
        has_device_path: rng.u8(..10) == 0,
        has_gpus: false,
        shares_device_memory: false,
        offer_patience_trips: pick(rng, [0, 1, 4, 4, 4, 40]),
        memlock_failures: if transport != Nic && rng.u8(..10) == 0 { 20 } else { 0 },
        progress_thread: rng.u8(..5) == 0,
        message_bytes: pick(rng, [8 << 10, 8 << 10, 32 << 10, 256 << 10, 1 << 20]),
        timing: Timing::Random { latency: pick(rng, [500, 4000, 30_000]), turn: pick(rng, [300, 2000, 10_000]) },
        back_pressure: pick(rng, [0, 0, 20, 90]),
        reentry: pick(rng, [0, 0, 0, 20, 90]),
    }
}

fn spec(rng: &mut Rng, bytes: usize, has_gpus: bool) -> WindowSpec {
    let flavor = pick(rng, [Flavor::Allocate, Flavor::Create, Flavor::Dynamic]);
    let unit = if flavor == Flavor::Dynamic { 1 } else { pick(rng, [1, 4, 8, 24]) };
    WindowSpec {
        flavor,
        bytes,
        unit,
        single_intrinsic: rng.u8(..5) == 0,
        is_threaded: rng.bool(),
        has_lazy_locks: rng.u8(..4) == 0,
        is_on_device: has_gpus && flavor != Flavor::Allocate && rng.u8(..5) != 0,
    }
}

impl fmt::Display for Program {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{:?}\n{:?}\n{:?}", self.machine, self.specs, self.maps)?;
        for (rank, script) in self.scripts.iter().enumerate() {
            for (index, (window, step)) in script.iter().enumerate() {
                writeln!(out, "rank {rank} step {index} window {window}: {step:?}")?;
            }
        }
        Ok(())
    }
}
