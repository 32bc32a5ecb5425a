//! Prints what the jobs have found, in a space that does not grow with the number of hosts.

use super::jobs::Results;
use crate::doctor::output::{grouped_rows, row, some_of};
use crate::doctor::transports::memlock_text;
use crate::probe::cluster::checks::CHECKS;
use crate::probe::cluster::record::{Host, Tally};
use crate::probe::cluster::speed::OPERATIONS;
use crate::tool::say;

pub fn hosts(hosts: &[Host]) {
    let names: Vec<_> = hosts.iter().map(|host| host.name.clone()).collect();
    let rows = |name, fact: fn(&Host) -> String| grouped_rows(name, names.iter().cloned().zip(hosts.iter().map(fact)));
    row("hosts", format_args!("{}: {}", hosts.len(), some_of(&names)));
    rows("osc-ucx", |host| match (&host.served, &host.file) {
        (Ok(version), Some((file, checksum))) => format!("{version} ({}, SHA-256 {checksum})", file.display()),
        (Ok(text) | Err(text), _) => text.clone(),
    });
    rows("libmpi", |host| host.ompi.clone());
    rows("UCX", |host| {
        host.ucx.as_ref().map_or("not loaded".into(), |ucx| format!("{} ({})", ucx.version, ucx.library.display()))
    });
    rows("transports", |host| or_none(host.ucx.as_ref().map_or(&[], |ucx| &ucx.transports)));
    rows("RDMA devices", |host| or_none(&host.adapters));
    rows("system", |host| host.system.clone());
    rows("memlock limit", |host| memlock_text(host.memlock_limit));
    rows("environment", |host| or_none(&host.environment));
}

fn or_none(words: &[String]) -> String {
    if words.is_empty() { "none".into() } else { words.join(" ") }
}

pub fn links(results: &Results) {
    let links = || results.links.iter().enumerate().map(|(origin, link)| (results.pair(origin), link));
    grouped_rows("route", links().map(|(pair, link)| (pair, format!("{} ({})", link.route, link.reason))));
    grouped_rows("atomic domain", links().map(|(pair, link)| (pair, link.domain.clone())));
}

pub fn speeds(results: &Results, stock: &Result<Vec<Vec<f64>>, String>) {
    let line =
        |[name, ours, stock, slowest]: [&str; 4]| say(format_args!("{name:<20} {ours:>11} {stock:>11}   {slowest}"));
    say("");
    line(["median of the pairs", "osc-ucx", "stock", "slowest pair of osc-ucx"]);
    for (column, (name, words, _)) in OPERATIONS.into_iter().enumerate() {
        let figure = |seconds: f64| match words {
            1 => format!("{:.1} us", seconds * 1e6),
            _ => format!("{:.0} MB/s", 8.0 * words as f64 / seconds / 1e6),
        };
        let median = |speeds: &[Vec<f64>]| figure(quickest_first(speeds, column)[(speeds.len() - 1) / 2].1);
        let (origin, seconds) = quickest_first(&results.speeds, column)[results.speeds.len() - 1];
        let slowest = format!("{}, {}", figure(seconds), results.pair(origin));
        line([name, &median(&results.speeds), &stock.as_deref().map_or("-".into(), median), &slowest]);
    }
    if let Err(reason) = stock {
        say(format_args!("The stock component has no figures: {reason}"));
    }
}

/// Each origin with its seconds.
fn quickest_first(speeds: &[Vec<f64>], column: usize) -> Vec<(usize, f64)> {
    let mut pairs: Vec<_> = speeds.iter().map(|seconds| seconds[column]).enumerate().collect();
    pairs.sort_by(|(_, one), (_, other)| one.total_cmp(other));
    pairs
}

pub fn checks(results: &Results) {
    say("");
    for check in &CHECKS {
        let outcome = match results.checked.iter().find(|(done, _)| done.claim == check.claim) {
            Some((_, tallies)) => outcome(results, tallies),
            None if results.unfinished.is_some_and(|begun| begun.claim == check.claim) => {
                "FAILED: the job ended here".into()
            }
            None if results.links.iter().any(|link| check.matters_on(link)) => "not run".into(),
            None => "not relied on with this route and domain".into(),
        };
        say(format_args!("{:<42} {outcome}", check.claim));
    }
}

fn outcome(results: &Results, tallies: &[Tally]) -> String {
    let total = |of: fn(&Tally) -> u64| tallies.iter().map(of).sum::<u64>();
    let faulty = (0..tallies.len()).filter(|&origin| tallies[origin].faults != 0);
    match (total(|tally| tally.rounds), total(|tally| tally.faults)) {
        (rounds, 0) => format!("ok in {rounds} rounds"),
        (_, faults) => {
            let pairs: Vec<_> = faulty.map(|origin| results.pair(origin)).collect();
            format!("FAILED {faults} times: {}", some_of(&pairs))
        }
    }
}
