//! The file in which the ranks meet.
//!
//! No rank waits for another to get there, so one that has failed or has no window holds nobody up. Each numbers its
//! line, one higher than the last of its job, and so the last rank knows that it is the last.

use crate::record::Record;
use crate::run::Run;
use crate::summary::Summary;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

/// After this long with no new line, the holder of the file's lock is taken to have stopped.
const LOCK_PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// Enough for the job and the arrival.
const TAIL_BYTES: u64 = 128;

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    record: &'a Record,
    arrival: usize,
}

/// What tells a record from any other line.
#[derive(Deserialize)]
struct Label {
    job: String,
    #[serde(rename = "rank")]
    _rank: u32,
}

/// Adds a record to the file. Returns how many records of its job are now there.
pub fn append(path: &Path, record: &Record) -> io::Result<usize> {
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    lock(&file, std::thread::sleep)?;
    let length = file.metadata()?.len();
    let mut tail = vec![0; length.min(TAIL_BYTES) as usize];
    file.read_exact_at(&mut tail, length.saturating_sub(TAIL_BYTES))?;
    let earlier = last_arrival(&tail, &record.job).map_or_else(|| count(&file, &record.job), Ok)?;
    // In a container, each run may get the same name.
    let arrival = 1 + earlier.checked_rem(record.ranks as usize).unwrap_or(earlier);
    // A rank that was killed may have left half a line.
    let start = if tail.last().is_none_or(|&last| last == b'\n') { "" } else { "\n" };
    file.write_all(format!("{start}{}\n", serde_json::to_string(&Line { record, arrival })?).as_bytes())?;
    Ok(arrival)
}

/// Without the lock the record is still written, but two ranks may take the same number.
fn lock(file: &File, mut sleep: impl FnMut(Duration)) -> io::Result<()> {
    let (mut length, mut waited, mut pause) = (0, Duration::ZERO, Duration::from_micros(100));
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && waited < LOCK_PATIENCE {
        sleep(pause);
        let before = std::mem::replace(&mut length, file.metadata()?.len());
        waited = if length > before { Duration::ZERO } else { waited + pause };
        pause = (2 * pause).min(LONGEST_PAUSE);
    }
    Ok(())
}

/// The number of the file's last line, if that is of the job.
fn last_arrival(tail: &[u8], job: &str) -> Option<usize> {
    let tail = String::from_utf8_lossy(tail);
    let (_, rest) = tail.rsplit_once(&format!("\"job\":\"{job}\",\"arrival\":"))?;
    rest.strip_suffix("}\n")?.parse::<u32>().ok().map(|arrival| arrival as usize)
}

fn count(file: &File, job: &str) -> io::Result<usize> {
    let mut records = 0;
    for_each_line(file, |line| records += usize::from(job_of(line).as_deref() == Some(job)))?;
    Ok(records)
}

fn job_of(line: &[u8]) -> Option<String> {
    serde_json::from_slice::<Label>(line).ok().map(|label| label.job)
}

fn for_each_line(mut file: &File, mut take: impl FnMut(&[u8])) -> io::Result<()> {
    file.rewind()?;
    BufReader::new(file).split(b'\n').try_for_each(|line| line.map(|line| take(&line)))
}

/// The run of `job`, or else the one that wrote last. Lines that are no records are passed over.
///
/// A file with no records may have the lines of `osc_ucx_summary=json`.
pub fn read(path: &Path, job: Option<&str>) -> io::Result<Run> {
    let (file, mut job, mut records) = (File::open(path)?, job.map(String::from), BTreeMap::new());
    if job.is_none() {
        for_each_line(&file, |line| job = job_of(line).or(job.take()))?;
    }
    for_each_line(&file, |line| {
        let record = match &job {
            Some(job) => serde_json::from_slice::<Record>(line).ok().filter(|record| record.job == *job),
            None => serde_json::from_slice::<Summary>(line).ok().map(Record::from),
        };
        let Some(record) = record else { return };
        // A rank's second line starts another run.
        if records.contains_key(&record.rank) {
            records.clear();
        }
        records.insert(record.rank, record);
    })?;
    if records.is_empty() {
        return Err(io::Error::other("it has no line from osc_ucx_report or from osc_ucx_summary=json"));
    }
    Ok(Run::new(records.into_values().collect()))
}

#[test]
fn patience_lasts_while_the_file_grows() {
    let mut holder = tempfile::NamedTempFile::new().unwrap();
    holder.as_file().lock().unwrap();
    let (busy, mut waited) = (3 * LOCK_PATIENCE, Duration::ZERO);
    let file = File::open(holder.path()).unwrap();
    let sleep = |pause| {
        waited += pause;
        if waited < busy {
            holder.write_all(b"\n").unwrap();
        }
    };
    lock(&file, sleep).unwrap();
    assert!(waited.abs_diff(busy + LOCK_PATIENCE) <= LONGEST_PAUSE, "{waited:?}");
}
