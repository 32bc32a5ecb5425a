//! One rank of the cluster probe. Rank 0 prints each result at once, so that a later hang does not lose it.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::checks::{CHECKS, Check, Subject};
use super::contest::Contest;
use super::record::{Host, Link, Record, Tally, Task, target_of};
use super::turn::turns;
use super::{assumptions, link, speed, windows};
use crate::probe::mpi::Mpi;
use crate::probe::{report, transports};

pub fn run(libmpi: &Path, task: &str) -> Result<()> {
    let (task, mpi) = (serde_json::from_str(task)?, Mpi::init(libmpi)?);
    let hosts = mpi.gather(&describe_host(&mpi)?)?;
    // A window over ranks with different components would hang.
    let is_alike = hosts.iter().all(|host| host.served == hosts[0].served);
    let is_ours = hosts[0].served.is_ok();
    let is_spread =
        mpi.ranks > 1 && (0..mpi.ranks).all(|rank| hosts[rank].name != hosts[target_of(rank, mpi.ranks)].name);
    publish(&mpi, &Record::Hosts(hosts))?;
    match task {
        Task::Measure if is_alike && is_spread && !is_ours => measure(&mpi)?,
        Task::Examine(milliseconds) if is_alike && is_spread && is_ours => {
            examine(&mpi, Duration::from_millis(milliseconds))?
        }
        Task::Measure | Task::Examine(_) => (),
    }
    mpi.finalize()
}

fn publish(mpi: &Mpi, record: &Record) -> Result<()> {
    if mpi.rank == 0 { report::print(record) } else { Ok(()) }
}

fn describe_host(mpi: &Mpi) -> Result<Host> {
    let served = match mpi.own_window() {
        Ok(window) => {
            let version = window.version()?;
            window.free()?;
            version.ok_or("another component serves the windows".into())
        }
        Err(error) => Err(error.to_string()),
    };
    let checksum = |file: &Path| fs::read(file).map(|bytes| format!("{:.12x}", Sha256::digest(bytes)));
    let (system, library) = (rustix::system::uname(), mpi.library_version()?);
    let is_the_probes = |variable: &String| variable.starts_with("OMPI_MCA_opal_common_ucx_verbose=");
    let mut environment = report::environment();
    environment.retain(|variable| !is_the_probes(variable));
    environment.sort();
    Ok(Host {
        name: system.nodename().to_string_lossy().into(),
        served,
        file: report::mapped_component().and_then(|file| checksum(&file).ok().map(|sum| (file, sum))),
        ompi: library.split(',').next().unwrap_or_default().trim_start_matches("Open MPI v").into(),
        ucx: transports::loaded_ucx()?,
        system: format!("Linux {} on {}", system.release().to_string_lossy(), system.machine().to_string_lossy()),
        memlock_limit: report::memlock_limit(),
        adapters: report::adapters(),
        environment,
    })
}

fn measure(mpi: &Mpi) -> Result<()> {
    publish(mpi, &Record::Speeds(mpi.gather(&speed::measure(mpi)?)?))
}

fn examine(mpi: &Mpi, duration: Duration) -> Result<()> {
    // As large as any below, since memory that cannot be registered changes the route.
    let window = mpi.allocate_window(speed::LARGE_WORDS, None)?;
    let own = link::open(&window, target_of(mpi.rank, mpi.ranks))?;
    let links = mpi.gather(&own)?;
    publish(mpi, &Record::Links(links.clone()))?;
    window.free()?;
    measure(mpi)?;
    for check in CHECKS.iter().filter(|check| links.iter().any(|link| check.matters_on(link))) {
        publish(mpi, &Record::Begun(check.claim.into()))?;
        let tallies = stress(mpi, check, &links, duration)?;
        let has_failed = tallies.iter().any(|tally| tally.faults != 0);
        publish(mpi, &Record::Checked(tallies))?;
        if has_failed {
            break;
        }
    }
    Ok(())
}

/// Each pair's faults, and the rounds of its side that has made fewer.
fn stress(mpi: &Mpi, check: &Check, links: &[Link], duration: Duration) -> Result<Vec<Tally>> {
    let (mut as_origin, mut as_target) = (Tally::default(), Tally::default());
    for pair in turns(mpi.rank, mpi.ranks) {
        let pair = pair.filter(|pair| check.matters_on(&links[pair.origin]));
        let window = match check.subject {
            Subject::Blocks | Subject::Accumulates | Subject::Locks => mpi.allocate_window(windows::WORDS, None),
            _ => mpi.allocate_window(assumptions::WORDS, Some(c"acc_single_intrinsic")),
        }?;
        let play = || (check.play)(&Contest { mpi, window: &window, pair, duration });
        let tally = if check.subject == Subject::Locks { play() } else { window.unlocked(play) }?;
        window.free()?;
        match pair {
            Some(pair) if pair.origin == mpi.rank => as_origin = tally,
            Some(_) => as_target = tally,
            None => (),
        }
    }
    let sides = mpi.gather(&(as_origin, as_target))?;
    let of_pair = |origin: usize| {
        let (origin, target) = (sides[origin].0, sides[target_of(origin, mpi.ranks)].1);
        Tally { rounds: origin.rounds.min(target.rounds), faults: origin.faults + target.faults }
    };
    Ok((0..mpi.ranks).map(of_pair).collect())
}
