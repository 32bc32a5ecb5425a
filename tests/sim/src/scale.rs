//! What synchronisation and a window cost on many ranks, each on a host of its own, over the Message route.

use crate::cluster::{Cluster, Machine, STEP_NS, WindowSpec, now, simulate};
use crate::heap;
use crate::memory::{Memory, integer};
use osc_proto::memory::{Buffer, Place};
use osc_proto::sync::LockKind;
use osc_proto::window::Window;
use osc_proto::{Action, Operation, Result};
use std::cell::Cell;
use std::rc::Rc;

/// The targets to which each rank puts.
pub const TOUCHED: u32 = 4;
/// The memory of a window of this size is taken as the part that does not grow.
pub const BASELINE_RANKS: u32 = 256;

/// More ranks than this take too long to simulate while they all wait at the writers' gate.
const MOST_WRITERS: u32 = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Cost {
    /// Sent by one rank on average, replies included.
    pub messages: f64,
    /// The time of the slowest rank, where a message takes one step.
    pub steps: u64,
    /// The most messages that any one rank has received.
    pub busiest: u64,
}

#[derive(Debug)]
pub struct Report {
    pub ranks: u32,
    pub idle_fence: Cost,
    pub fence: Cost,
    /// `lock_all`, `flush_all` and `unlock_all`, with no operation.
    pub idle_lock_all: Cost,
    /// `lock_all`, the puts and `flush_all`.
    pub lock_all: Cost,
    pub unlock_all: Cost,
    /// `lock_all` and `unlock_all` on one rank, after each has filled its part under an exclusive lock.
    pub lock_all_after_writers: Option<Cost>,
    pub free: Cost,
    /// The targets for which a rank has asked its platform for a connection, before any exclusive lock.
    pub connections: f64,
    /// Of one rank: the heap and the state region, with the links to the touched targets.
    pub window_bytes: f64,
}

impl Report {
    pub fn measure(ranks: u32) -> Self {
        let specs = vec![WindowSpec::created(8 * TOUCHED as usize)];
        simulate(Machine::plain(ranks), specs, 0, |cluster| {
            let ones = Memory::holding(&1u64.to_le_bytes());
            let phase = |body: fn(&Window, &Buffer) -> Result<()>| {
                let (before, source) = (cluster.messages(), ones.buffer(&Place::default(), 8));
                let (finished, start, end) = (Cell::new(0), now(), Rc::new(Cell::new(0)));
                let latest = end.clone();
                (0..ranks).for_each(|rank| cluster.process(rank).handled.set(0));
                cluster.run(move |cluster, rank| {
                    body(&cluster.process(rank).window(0), &source).expect("the program is legal");
                    finished.update(|finished| finished + 1);
                    latest.set(now());
                    cluster.process(rank).serve_until(cluster, || finished.get() == ranks);
                });
                let messages = (cluster.messages() - before) as f64 / f64::from(ranks);
                let busiest = (0..ranks).map(|rank| cluster.process(rank).handled.get()).max().unwrap_or(0);
                Cost { messages, steps: (end.get() - start) / STEP_NS, busiest }
            };
            let idle_fence = phase(|window, _| window.barrier().fence(false));
            let fence = phase(|window, source| put(window, source).and_then(|()| window.barrier().fence(true)));
            check_puts(cluster);
            let idle_lock_all = phase(|window, _| {
                window.passive().lock_all(false).and(window.flushes().all(true)).and(window.passive().unlock_all())
            });
            let lock_all = phase(|window, source| {
                window.passive().lock_all(false).and(put(window, source)).and(window.flushes().all(true))
            });
            check_puts(cluster);
            let unlock_all = phase(|window, _| window.passive().unlock_all());
            let connections = cluster.connections.get() as f64 / f64::from(ranks);
            let lock_all_after_writers = (ranks <= MOST_WRITERS).then(|| {
                phase(|window, _| {
                    let (passive, rank) = (window.passive(), window.rank());
                    passive.lock(rank, LockKind::Exclusive, false).and(passive.unlock(rank))
                });
                phase(|window, _| match window.rank() {
                    1 => window.passive().lock_all(false).and(window.passive().unlock_all()),
                    _ => Ok(()),
                })
            });
            let free = phase(|window, _| window.barrier().close(|| ()));
            let heap = heap::freed_by(|| (0..ranks).for_each(|rank| release(cluster, rank)));
            let window_bytes = heap as f64 / f64::from(ranks) + cluster.site(0, 0).state_bytes() as f64;
            Self {
                ranks,
                idle_fence,
                fence,
                idle_lock_all,
                lock_all,
                unlock_all,
                lock_all_after_writers,
                free,
                connections,
                window_bytes,
            }
        })
    }

    /// What each further rank adds to a window that does not touch it.
    pub fn bytes_per_untouched_peer(&self) -> f64 {
        (self.window_bytes - Self::measure(BASELINE_RANKS).window_bytes) / f64::from(self.ranks - BASELINE_RANKS)
    }
}

fn put(window: &Window, source: &Buffer) -> Result<()> {
    (0..TOUCHED).try_for_each(|index| {
        let (target, result) = Default::default();
        let mut operation = Operation::new(Action::Put, target, 0..8, source.clone(), result);
        window.issue((window.rank() + 3 + 7 * index) % window.ranks(), 8 * i64::from(index), &mut operation)
    })
}

/// Also clears the windows for the next puts.
fn check_puts(cluster: &Cluster) {
    for memory in (0..cluster.machine.ranks()).map(|rank| &cluster.site(0, rank).memory) {
        assert!(memory.contents().chunks(8).all(|word| integer(word) == 1), "a put is missing");
        memory.write(0, &vec![0; memory.len()]);
    }
}

fn release(cluster: &Cluster, rank: u32) {
    cluster.process(rank).free(cluster, 0);
    cluster.process(rank).exit();
}
