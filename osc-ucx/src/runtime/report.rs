//! This rank's record for the report on the job, which `osc_ucx_report` turns on.
//!
//! Each window keeps a [ledger](super::ledger), which is added to the rank's [`totals`] when the window ends. At finalize the rank
//! appends those to the job's file, and the last rank to do so prints the report. Until then, [snapshots](super::snapshots) stand in for them.

use super::events::Listener;
use super::ledger::{self, Ledger, absence, totals};
use super::snapshots::Snapshots;
use ompi_host::params::Settings;
use ompi_host::{Win, progress};
use osc_report::Record;
use parking_lot::Mutex;
use std::io;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

struct Report {
    file: PathBuf,
    /// A record that has only the rank, the job, and the job's size if the launcher gives that.
    identity: Record,
    /// Some from the first window on.
    snapshots: Option<Snapshots>,
}

/// Some while the report is on.
static REPORT: Mutex<Option<Report>> = Mutex::new(None);

/// Runs in `MPI_Init`, since a rank with no window leaves a record too. A bad parameter is reported by the first window.
pub fn start() {
    let Some(file) = Settings::read().ok().and_then(|settings| settings.report_file) else { return };
    // The program may change its directory.
    let file = path::absolute(&file).unwrap_or(file);
    let ranks = ompi_host::job_size().unwrap_or(0);
    let identity = Record { rank: ompi_host::world_rank(), ranks, job: job(), ..Record::default() };
    *REPORT.lock() = Some(Report { file, identity, snapshots: None });
    progress::register(ledger::on_progress);
}

/// The listener for a new window, while the report is on.
pub fn listener(win: Win) -> Option<Arc<dyn Listener>> {
    REPORT.lock().as_ref().map(|_| Arc::new(Ledger::new(win)) as _)
}

/// A window has been made, so the rank has something to tell if the job is cut short.
pub fn keep_snapshots() {
    if let Some(Report { file, identity, snapshots: snapshots @ None }) = &mut *REPORT.lock() {
        let identity = identity.clone();
        *snapshots = Some(Snapshots::start(file, move || record(&identity)));
    }
}

/// Comes after the last window has ended. Calls no MPI function and waits for no peer.
pub fn finish() {
    let Some(Report { file, identity, snapshots }) = REPORT.lock().take() else { return };
    progress::unregister(ledger::on_progress);
    let snapshot = snapshots.map(Snapshots::stop);
    let record = record(&identity);
    totals::reset();
    absence::reset();
    // The report's arithmetic must neither trigger the program's traps nor raise its flags.
    let _environment = float_env::Environment::default().enter();
    let arrival = osc_report::append(&file, &record, snapshot.as_ref());
    if let Err(cause) = arrival.and_then(|arrival| announce(&file, &record, arrival)) {
        ompi_host::report(format_args!("cannot use osc_ucx_report_file {}: {cause}", file.display()));
    }
}

fn record(identity: &Record) -> Record {
    let totals = totals::record();
    let ranks = if identity.ranks == 0 { totals.ranks } else { identity.ranks };
    Record { rank: identity.rank, ranks, job: identity.job.clone(), away_ns: absence::away_ns(), ..totals }
}

/// The same on all ranks, and another each time that MPI is started again.
fn job() -> String {
    static STARTED: AtomicU32 = AtomicU32::new(0);
    // In a container, each run may get the same name from its launcher.
    let name = (ompi_host::job_name(), ompi_host::job_size(), ompi_host::launch_key(), STARTED.fetch_add(1, Relaxed));
    format!("{:016x}", crate::os::hash(name))
}

#[inline(never)]
fn announce(file: &Path, record: &Record, arrival: usize) -> io::Result<()> {
    let name = file.display();
    if arrival == record.ranks as usize {
        let run = osc_report::read(file, Some(&record.job))?;
        ompi_host::report(format_args!("the report from {name}:\n\n{}\n", osc_report::text(&run)));
    } else if arrival == 1 {
        // This is all that the user sees if a rank fails, or if the hosts do not share the file.
        ompi_host::report(format_args!("the report follows once every rank has written to {name}"));
    }
    Ok(())
}
