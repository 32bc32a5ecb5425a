//! Tells the user what has been found, once in the whole job, and tells the `osc-ucx check` command how far the rank
//! got.

use std::fmt::Display;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{env, sync::LazyLock};

use osc_race::launch::{FOUND, STATUS_VARIABLE, SUPPRESSIONS_VARIABLE};
use osc_race::{Finding, Limit, Suppressions, hash_of};

use crate::board::Board;

/// Whether `osc-ucx check` has started this process. Otherwise the library does nothing.
pub fn is_wanted() -> bool {
    static IS_WANTED: LazyLock<bool> = LazyLock::new(|| env::var_os(STATUS_VARIABLE).is_some());
    *IS_WANTED
}

pub fn leave_mark(mark: char) {
    let file = env::var_os(STATUS_VARIABLE).unwrap_or_default();
    if let Err(error) = OpenOptions::new().append(true).open(&file).and_then(|mut file| write!(file, "{mark}")) {
        say(format_args!("cannot write to {}, so the exit status may be wrong: {error}", file.display()));
    }
}

/// One write keeps the lines of different ranks apart.
pub fn say(message: impl Display) {
    _ = io::stderr().write_all(format!("osc-ucx check: {message}\n").as_bytes());
}

pub struct News {
    suppressions: Suppressions,
    told: AtomicU64,
    suppressed: AtomicU64,
}

impl News {
    pub fn new() -> Self {
        // The command has refused a file with a bad rule.
        let suppressions = env::var(SUPPRESSIONS_VARIABLE).unwrap_or_default().parse().unwrap_or_default();
        Self { suppressions, told: 0.into(), suppressed: 0.into() }
    }

    pub fn tell(&self, board: &Board, (findings, limits): (Vec<Finding>, Vec<Limit>)) {
        for finding in findings.iter().filter(|finding| board.claim(finding.identity())) {
            if self.suppressions.cover(finding.sites()) {
                self.suppressed.fetch_add(1, Relaxed);
                continue;
            }
            say(finding);
            if self.told.fetch_add(1, Relaxed) == 0 {
                leave_mark(FOUND);
            }
        }
        for limit in limits.iter().filter(|limit| board.claim(hash_of(limit.to_string()))) {
            say(format_args!("not checked: {limit}"));
        }
    }

    /// How many findings this rank has told, and how many it has suppressed.
    pub fn counts(&self) -> [u64; 2] {
        [self.told.load(Relaxed), self.suppressed.load(Relaxed)]
    }
}

/// The last lines of a job.
pub fn sum_up(ranks: u32, operations: u64, [told, suppressed]: [u64; 2], sees_loads: bool) {
    if !sees_loads {
        say(
            "not checked: loads, stores and the order among threads. For those, build with `osc-ucx check --cflags` and `--libs`",
        );
    }
    let counted = |count: u64, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let (findings, operations) = (counted(told, "finding"), counted(operations, "operation"));
    let besides = if suppressed == 0 { String::new() } else { format!(", and {suppressed} suppressed") };
    say(format_args!("{findings} in {operations} of {}{besides}", counted(ranks.into(), "rank")));
}
