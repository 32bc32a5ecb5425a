//! What a fence, a lock_all and an accumulate cost where many ranks share each host, and hosts exchange messages.

use crate::cluster::{Cluster, Flavor, Machine, STEP_NS, WindowSpec, pause, simulate};
use crate::memory::{Memory, integer};
use osc_data::{Element, Op, Reduction};
use osc_proto::memory::Place;
use osc_proto::window::Window;
use osc_proto::{Action, Operation, Result};
use std::cell::Cell;
use std::collections::BTreeSet;

const LINE_BYTES: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct HostCost {
    /// The most cache lines of state regions and window memory that one rank of the first host has changed. Memory is
    /// compared whenever a rank waits or ends its call, so a write that it undoes before then is not counted.
    pub lines: usize,
    /// The most messages that the ranks of any one host have sent together, replies included.
    pub messages: u64,
}

#[derive(Debug)]
pub struct HostReport {
    pub fence: HostCost,
    pub lock_all: HostCost,
    /// Each rank adds to the next and flushes, so one accumulate leaves each host.
    pub accumulate: HostCost,
    pub unlock_all: HostCost,
}

impl HostReport {
    pub fn measure(ranks_per_host: u32, hosts: u32) -> Self {
        let ranks = ranks_per_host * hosts;
        let placement = (0..ranks).map(|rank| rank / ranks_per_host).collect();
        let machine = Machine { hosts: placement, shared_memory: true, ..Machine::plain(ranks) };
        let specs = vec![WindowSpec { flavor: Flavor::Allocate, ..WindowSpec::created(8) }];
        simulate(machine, specs, 0, |cluster| {
            let entered = Cell::new(0);
            let fence = cost(cluster, ranks_per_host, move |window| {
                // Ranks come in a mixed order, so that one which leaves too early shows.
                pause(STEP_NS * u64::from(window.rank() % 23 % 3));
                entered.update(|entered| entered + 1);
                window.barrier().fence(true)?;
                assert_eq!(entered.get(), ranks, "a rank has left a fence before all have entered it");
                Ok(())
            });
            let lock_all = cost(cluster, ranks_per_host, |window| window.passive().lock_all(false));
            let one = Memory::holding(&1u64.to_le_bytes());
            let accumulate = cost(cluster, ranks_per_host, move |window| add_to_next(window, &one));
            let is_exact = (0..ranks).all(|rank| integer(&cluster.site(0, rank).memory.contents()) == 1);
            assert!(is_exact, "an accumulate is missing");
            let unlock_all = cost(cluster, ranks_per_host, |window| window.passive().unlock_all());
            cluster.run(|cluster, rank| {
                cluster.process(rank).window(0).barrier().close(|| ()).expect("the program is legal");
                cluster.process(rank).free(cluster, 0);
            });
            Self { fence, lock_all, accumulate, unlock_all }
        })
    }
}

fn add_to_next(window: &Window, source: &Memory) -> Result<()> {
    let action = Action::Accumulate(Reduction::new(Op::Sum, Element::U64).expect("integers have a sum"));
    let (target, result) = Default::default();
    let mut operation = Operation::new(action, target, 0..8, source.buffer(&Place::default(), 8), result);
    let next = (window.rank() + 1) % window.ranks();
    window.issue(next, 0, &mut operation)?;
    window.flushes().one(next, true)
}

/// Makes `call` on every rank.
fn cost(cluster: &Cluster, ranks_per_host: u32, call: impl Fn(&Window) -> Result<()> + 'static) -> HostCost {
    let ranks = cluster.machine.ranks();
    let sites = (0..ranks_per_host).map(|rank| cluster.site(0, rank));
    let mut watched: Vec<_> = sites.flat_map(|site| [&site.state, &site.memory]).map(Watched::new).collect();
    let mut lines_by_rank = vec![BTreeSet::new(); ranks_per_host as usize];
    let finished = Cell::new(0);
    let body = move |cluster: &Cluster, rank| {
        call(&cluster.process(rank).window(0)).expect("the program is legal");
        finished.update(|finished| finished + 1);
        cluster.process(rank).serve_until(cluster, || finished.get() == ranks);
    };
    let sent_before = sent_by_hosts(cluster, ranks_per_host);
    cluster.run_watched(body, |rank| {
        if let Some(lines) = lines_by_rank.get_mut(rank as usize) {
            lines.extend(watched.iter_mut().flat_map(Watched::take_changed_lines));
        }
    });
    let sent = sent_by_hosts(cluster, ranks_per_host).into_iter().zip(sent_before).map(|(now, before)| now - before);
    HostCost { lines: lines_by_rank.iter().map(BTreeSet::len).max().unwrap_or(0), messages: sent.max().unwrap_or(0) }
}

fn sent_by_hosts(cluster: &Cluster, ranks_per_host: u32) -> Vec<u64> {
    cluster.sent.chunks(ranks_per_host as usize).map(|host| host.iter().map(Cell::get).sum()).collect()
}

/// This is some memory, with its contents at the last look.
struct Watched<'a> {
    memory: &'a Memory,
    seen: Vec<u8>,
}

impl<'a> Watched<'a> {
    fn new(memory: &'a Memory) -> Self {
        Self { memory, seen: memory.contents() }
    }

    /// Returns an address in each line that has changed since the last look. Lines count from the start of the memory,
    /// which the component aligns.
    fn take_changed_lines(&mut self) -> Vec<u64> {
        let before = std::mem::replace(&mut self.seen, self.memory.contents());
        if before == self.seen {
            return Vec::new();
        }
        let lines = before.chunks(LINE_BYTES).zip(self.seen.chunks(LINE_BYTES));
        let addresses = (self.memory.address()..).step_by(LINE_BYTES);
        addresses.zip(lines).filter(|(_, (old, new))| old != new).map(|(address, _)| address).collect()
    }
}
