//! A rank's record so far, as one line of the report's file that the rank writes again and again in the same place.
//!
//! Spaces pad the line, so that the record can grow. A line that is no longer needed becomes all spaces, its line break
//! too. It is then only the indentation of the next, and the file still has one line for each rank.

use crate::file::{add_line, open};
use crate::record::Record;
use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

/// A later snapshot will do as well, so none waits long for the file's lock.
const LOCK_TRIES: u32 = 20;
const LOCK_PAUSE: Duration = Duration::from_micros(500);

/// The line that a rank has written last, if any.
#[derive(Default)]
pub struct Snapshot {
    offset: u64,
    line: String,
}

impl Snapshot {
    /// Writes `record` over the last snapshot, or else to the end of the file.
    pub fn save(&mut self, path: &Path, record: &Record) -> io::Result<()> {
        let json = serde_json::to_string(record)?;
        let padded = |bytes: usize| format!("{json}{}\n", " ".repeat(bytes - json.len() - 1));
        let file = open(path)?;
        lock_briefly(&file)?;
        if let Some(in_place) = self.reopen(path)?.filter(|_| json.len() < self.line.len()) {
            self.line = padded(self.line.len());
            return in_place.write_all_at(self.line.as_bytes(), self.offset);
        }
        let line = padded(2 * json.len());
        let offset = add_line(&file, &line)?;
        let last = std::mem::replace(self, Self { offset, line });
        // In a file that was made anew, the same line may have got the same place.
        if last.offset == offset { Ok(()) } else { last.erase(path) }
    }

    /// The caller holds the file's lock, and has added a line after this one.
    pub(crate) fn erase(&self, path: &Path) -> io::Result<()> {
        let spaces = " ".repeat(self.line.len());
        self.reopen(path)?.map_or(Ok(()), |file| file.write_all_at(spaces.as_bytes(), self.offset))
    }

    /// The file, opened so that writes do not go to its end. None if it lacks the line, as when a user has replaced it.
    fn reopen(&self, path: &Path) -> io::Result<Option<File>> {
        if self.line.is_empty() {
            return Ok(None);
        }
        let file = File::options().read(true).write(true).open(path)?;
        let mut found = vec![0; self.line.len()];
        Ok((file.read_exact_at(&mut found, self.offset).is_ok() && found == self.line.as_bytes()).then_some(file))
    }
}

/// A file system that has no locks is used without.
fn lock_briefly(file: &File) -> io::Result<()> {
    for _ in 0..LOCK_TRIES {
        if !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            return Ok(());
        }
        std::thread::sleep(LOCK_PAUSE);
    }
    Err(io::ErrorKind::WouldBlock.into())
}
