//! The lines of stall reports.

use super::census::Census;
use super::notice::{Notice, kind};
use super::subject::Subject;
use crate::runtime::events::Polled;
use crate::runtime::roster::Process;
use osc_proto::sync::EpochStatus;
use osc_proto::transport::{Cause, Waiting};
use osc_report::{printable, quoted};
use std::collections::BTreeSet;

/// No line names more runs of ranks, or more steps of a cycle.
const MOST_ITEMS: usize = 12;

/// How each line starts.
pub fn opening(waited: u64, site: &str, window: &str) -> String {
    // Integer arithmetic cannot trigger the program's floating-point traps.
    let tenths = (waited + 50_000_000) / 100_000_000;
    format!("stalled for {}.{} s at {} on window {}", tenths / 10, tenths % 10, printable(site), quoted(window))
}

pub fn poll(polled: Polled, value: u64, reads: u64) -> String {
    match polled {
        Polled::Word { target, displacement } => format!(
            "polling the word at displacement {displacement} of rank {target}, which has been {value:#x} in {reads} reads"
        ),
        Polled::Counter(counter) => format!("polling its counter {counter}, which has been {value} in {reads} reads"),
        Polled::Exposure => {
            format!("polling for MPI_Win_complete, which has not come in {reads} calls of MPI_Win_test")
        }
    }
}

pub fn wait(waiting: &Waiting, subject: &Subject, census: &Census) -> String {
    let mut line = format!("waiting for {}", awaited(waiting, subject, census));
    if !census.fellows.is_empty() {
        line += &format!("; so {}", with_verb(&census.fellows, ["is", "are"], false));
    }
    // Once it is known who is in the way, other silent ranks do not matter, but for the owner of the lock.
    let is_owner = |rank| matches!(*subject, Subject::Lock(target) if target == rank);
    let matters = |&rank: &u32| census.blockers.is_empty() || census.blockers.contains(&rank) || is_owner(rank);
    let silent: BTreeSet<_> = census.silent.iter().copied().filter(matters).collect();
    if !silent.is_empty() {
        line += &format!("; {} not answer (outside MPI, or stopped)", with_verb(&silent, ["does", "do"], true));
    }
    line
}

fn awaited(waiting: &Waiting, subject: &Subject, census: &Census) -> String {
    let (is_known, blockers) = (!census.blockers.is_empty(), ranks(&census.blockers));
    let whom = waiting.rank.map_or("the ranks of the group".into(), |rank| format!("rank {rank}"));
    let (late, relayed) = if is_known { (&blockers, "") } else { (&whom, ", or from a rank that it waits for") };
    match (subject, waiting.cause) {
        (Subject::Lock(EpochStatus::ANY_TARGET), _) if is_known => {
            format!(
                "MPI_Win_lock_all, while {} an exclusive lock",
                with_verb(&census.blockers, ["holds", "hold"], true)
            )
        }
        (Subject::Lock(EpochStatus::ANY_TARGET), _) => "MPI_Win_lock_all, which exclusive locks keep out".into(),
        (Subject::Lock(target), _) if is_known => {
            let kind = if census.is_exclusive { "exclusively" } else { "shared" };
            format!("the lock of rank {target}, held {kind} by {blockers}")
        }
        (Subject::Lock(_), _) | (_, Cause::Lock) => format!("the lock of {whom}"),
        (_, Cause::AccumulateLock) => format!("the accumulate lock of {whom}"),
        (_, Cause::Completion) => format!("a flush: {whom} to grant its lock or to complete operations"),
        (_, Cause::Credit) => format!("{whom} to take earlier operations"),
        (_, Cause::RegionLog) => format!("the list of regions that {whom} has attached"),
        (_, Cause::Post) => format!("MPI_Win_post from {late}"),
        (_, Cause::Complete) => format!("MPI_Win_complete from {late}"),
        (_, Cause::Fence) => format!("MPI_Win_fence from {late}{relayed}"),
        (_, Cause::Free) => format!("MPI_Win_free from {late}{relayed}"),
        (_, Cause::SetCounters) => format!("MPIX_Win_set_num_notify from {late}{relayed}"),
        (_, Cause::Notification(counter, least)) => format!("its counter {counter} to reach {least}"),
        (_, Cause::Stream) if waiting.rank.is_some() => format!("a stream call of {whom}"),
        (_, Cause::Stream) => "its GPU's streams, which may wait for other ranks' stream calls".into(),
        (_, Cause::Closes) => "the ranks of its host to close the device memory that it detaches".into(),
        (_, Cause::Send) => format!("messages to {whom} to leave"),
    }
}

/// Ranks here are the job's, since the windows may differ.
pub fn deadlock(mut cycle: Vec<(Process, Notice)>, is_final: bool) -> String {
    let lowest = (0..cycle.len()).min_by_key(|&index| cycle[index].0.rank).unwrap_or(0);
    cycle.rotate_left(lowest);
    let members = ranks(&cycle.iter().map(|(process, _)| process.rank).collect());
    let proviso = if is_final { "" } else { ", unless another of their threads ends it" };
    let mut steps: Vec<_> = cycle.iter().take(MOST_ITEMS).map(|(process, notice)| step(*process, notice)).collect();
    steps.extend((cycle.len() > MOST_ITEMS).then(|| format!("and so on, for {} more", cycle.len() - MOST_ITEMS)));
    format!("deadlock of {members} of the job{proviso}:\n    {}", steps.join("\n    "))
}

fn step(process: Process, notice: &Notice) -> String {
    let next = notice.edge.process.rank;
    let what = match notice.kind {
        kind::LOCK if notice.subject == EpochStatus::ANY_TARGET => {
            format!("MPI_Win_lock_all, while rank {next} holds an exclusive lock")
        }
        kind::LOCK => format!("the lock of rank {}, held by rank {next}", notice.lock_owner),
        kind::FENCE => format!("MPI_Win_fence from rank {next}"),
        kind::FREE => format!("MPI_Win_free from rank {next}"),
        kind::POST => format!("MPI_Win_post from rank {next}"),
        _ => format!("MPI_Win_complete from rank {next}"),
    };
    let (site, window) = (printable(&notice.site()), quoted(&notice.window_name()));
    format!("rank {} waits at {site} on window {window} for {what}", process.rank)
}

fn with_verb(set: &BTreeSet<u32>, [one, many]: [&str; 2], is_verb_last: bool) -> String {
    let verb = if set.len() == 1 { one } else { many };
    if is_verb_last { format!("{} {verb}", ranks(set)) } else { format!("{verb} {}", ranks(set)) }
}

/// As in "rank 3" and "ranks 0-2, 7".
fn ranks(set: &BTreeSet<u32>) -> String {
    let all: Vec<_> = set.iter().copied().collect();
    let runs: Vec<_> = all.chunk_by(|&a, &b| a + 1 == b).collect();
    let (named, rest) = runs.split_at(runs.len().min(MOST_ITEMS));
    let name = |run: &&[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let (list, more) = (named.iter().map(name).collect::<Vec<_>>().join(", "), rest.concat().len());
    match (all.len(), more) {
        (1, _) => format!("rank {list}"),
        (_, 0) => format!("ranks {list}"),
        _ => format!("ranks {list} and {more} more"),
    }
}

#[test]
fn any_set_of_ranks_fits_a_line() {
    assert_eq!(ranks(&[3].into()), "rank 3");
    assert_eq!(ranks(&[0, 1, 2, 7].into()), "ranks 0-2, 7");
    assert!(ranks(&(0..1000).step_by(2).collect()).ends_with(" 20, 22 and 488 more"));
}

#[test]
fn a_silent_owner_is_named_beside_the_holders() {
    let census = Census { blockers: [2].into(), silent: [1, 3].into(), ..Census::default() };
    let line = wait(&Waiting::new(Cause::Lock, Some(1)), &Subject::Lock(1), &census);
    assert!(line.contains("held shared by rank 2; rank 1 does not answer"), "{line}");
}

#[test]
fn a_name_cannot_steer_the_terminal() {
    let line = opening(0, "\rb.c:1", "a\n\x1b[2J");
    assert!(line.contains(r"at \rb.c:1 on window 'a\n\u{1b}[2J'"), "{line}");
}
