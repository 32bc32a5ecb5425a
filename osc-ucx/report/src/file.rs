//! The file in which the ranks meet.
//!
//! No rank waits for another to get there, so one that has failed or has no window holds nobody up. Each numbers its
//! line, one higher than the last of its job, and so the last rank knows that it is the last.

use crate::reading::{is_final_record, parse};
use crate::record::Record;
use crate::run::Run;
use crate::snapshot::Snapshot;
use serde::Serialize;
use std::fs::{self, File, TryLockError};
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

/// Adds a rank's final record to the file, and removes its `snapshot`. Returns how many of its job are now there.
pub fn append(path: &Path, record: &Record, snapshot: Option<&Snapshot>) -> io::Result<usize> {
    let file = open(path)?;
    lock(&file, std::thread::sleep)?;
    let earlier = last_arrival(&tail(&file)?, &record.job).map_or_else(|| count(&file, &record.job), Ok)?;
    // In a container, each run may get the same name.
    let arrival = 1 + earlier.checked_rem(record.ranks as usize).unwrap_or(earlier);
    add_line(&file, &(serde_json::to_string(&Line { record, arrival })? + "\n"))?;
    snapshot.map_or(Ok(()), |snapshot| snapshot.erase(path))?;
    Ok(arrival)
}

pub(crate) fn open(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).append(true).create(true).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

fn tail(file: &File) -> io::Result<Vec<u8>> {
    let length = file.metadata()?.len();
    let mut tail = vec![0; length.min(TAIL_BYTES) as usize];
    file.read_exact_at(&mut tail, length.saturating_sub(TAIL_BYTES))?;
    Ok(tail)
}

/// Returns where the line starts.
pub(crate) fn add_line(mut file: &File, line: &str) -> io::Result<u64> {
    // A rank that was killed may have left half a line.
    let start = if tail(file)?.last().is_none_or(|&last| last == b'\n') { "" } else { "\n" };
    file.write_all(format!("{start}{line}").as_bytes())?;
    Ok(file.stream_position()? - line.len() as u64)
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

fn count(mut file: &File, job: &str) -> io::Result<usize> {
    file.rewind()?;
    BufReader::new(file)
        .split(b'\n')
        .try_fold(0, |records, line| Ok(records + usize::from(is_final_record(&line?, job))))
}

/// The run of `job` in a file that ranks have written, or else the one that wrote last.
pub fn read(path: &Path, job: Option<&str>) -> io::Result<Run> {
    parse(&String::from_utf8_lossy(&fs::read(path)?), job)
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
