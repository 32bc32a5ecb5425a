//! This rank's record for the report on the job, which `osc_ucx_report` turns on.
//!
//! Each window keeps a [ledger](super::ledger), which is added to the rank's [`totals`] when the window ends. At finalize the rank
//! appends those to the job's file, and the last rank to do so prints the report.

use super::events::Listener;
use super::ledger::{Ledger, absence, totals};
use ompi_host::Win;
use ompi_host::params::Settings;
use osc_report::Record;
use parking_lot::Mutex;
use std::io;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Some while the report is on.
static FILE: Mutex<Option<PathBuf>> = Mutex::new(None);

/// Runs in `MPI_Init`, since a rank with no window leaves a record too. A bad parameter is reported by the first window.
pub fn start() {
    let Some(file) = Settings::read().ok().and_then(|settings| settings.report_file) else { return };
    // The program may change its directory.
    *FILE.lock() = Some(path::absolute(&file).unwrap_or(file));
    absence::start();
}

/// The listener for a new window, while the report is on.
pub fn listener(win: Win) -> Option<Arc<dyn Listener>> {
    FILE.lock().as_ref().map(|_| Arc::new(Ledger::new(win)) as _)
}

/// Comes after the last window has ended. Calls no MPI function and waits for no peer.
pub fn finish() {
    let Some(file) = FILE.lock().take() else { return };
    let mut record = Record { rank: ompi_host::world_rank(), away_ns: absence::stop(), job: job(), ..totals::take() };
    record.ranks = ompi_host::job_size().unwrap_or(record.ranks);
    // The report's arithmetic must neither trigger the program's traps nor raise its flags.
    let _environment = float_env::Environment::default().enter();
    if let Err(cause) = deliver(&file, &record) {
        ompi_host::report(format_args!("cannot use osc_ucx_report_file {}: {cause}", file.display()));
    }
}

/// The same on all ranks, and another each time that MPI is started again.
fn job() -> String {
    static FINISHED: AtomicU32 = AtomicU32::new(0);
    // In a container, each run may get the same name from its launcher.
    let name = (ompi_host::job_name(), ompi_host::job_size(), ompi_host::launch_key(), FINISHED.fetch_add(1, Relaxed));
    format!("{:016x}", crate::os::hash(name))
}

#[inline(never)]
fn deliver(file: &Path, record: &Record) -> io::Result<()> {
    let (arrival, name) = (osc_report::append(file, record)?, file.display());
    if arrival == record.ranks as usize {
        let run = osc_report::read(file, Some(&record.job))?;
        ompi_host::report(format_args!("the report from {name}:\n\n{}\n", osc_report::text(&run)));
    } else if arrival == 1 {
        // This is all that the user sees if a rank fails, or if the hosts do not share the file.
        ompi_host::report(format_args!("the report follows once every rank has written to {name}"));
    }
    Ok(())
}
