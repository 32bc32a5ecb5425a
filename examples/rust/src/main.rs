//! Every rank adds to the same keys of a distributed hash table, then looks them all up and checks their counts.
//!
//! It insists on osc-ucx, unless it is given `--other-component`; then it insists on another.

mod table;
mod window;

use std::{env, num::NonZeroU64, process::ExitCode, time::Instant};

use mpi::{collective::SystemOperation, topology::SimpleCommunicator, traits::*};

use table::Table;

const KEYS: u64 = 100_000;

fn key(number: u64) -> NonZeroU64 {
    NonZeroU64::MIN.saturating_add(number * number)
}

/// Returns how many look-ups, on all ranks together, gave a wrong answer.
fn fill_and_check(world: &SimpleCommunicator, table: &Table) -> usize {
    let (rank, ranks) = (world.rank() as u64, world.size() as u64);
    for number in (0..KEYS).map(|step| (step + rank * KEYS / ranks) % KEYS) {
        table.add(key(number), number + 1);
    }
    world.barrier();

    let expected = |number| (number < KEYS).then_some((number + 1) * ranks);
    let wrong_here = (0..2 * KEYS).filter(|&number| table.count(key(number)) != expected(number)).count();
    let mut wrong = 0;
    world.all_reduce_into(&wrong_here, &mut wrong, SystemOperation::sum());
    wrong
}

fn main() -> ExitCode {
    let universe = mpi::initialize().expect("MPI is not yet initialised");
    let world = universe.world();
    let table = Table::new(&world, (2 * KEYS as usize).div_ceil(world.size() as usize));
    let version = table.window.osc_ucx_version();
    let component = version.as_ref().map_or("another component".into(), |version| format!("osc-ucx {version}"));
    if version.is_some() == env::args().any(|argument| argument == "--other-component") {
        eprintln!("the window is served by {component}, which is not what was asked for");
        return ExitCode::FAILURE;
    }

    let start = Instant::now();
    let wrong = fill_and_check(&world, &table);
    if world.rank() == 0 {
        let (ranks, seconds) = (world.size(), start.elapsed().as_secs_f64());
        println!("{KEYS} keys on {ranks} ranks, {wrong} wrong answers, on {component}: {seconds:.4} s");
    }
    if wrong == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
