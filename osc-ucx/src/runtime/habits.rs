//! Whether a habit is tolerated, and the warning that the job then gets once for each kind.
//!
//! A process looks at each kind once. The first on its host to do so passes the warning to rank 0 of the window, and
//! that one prints it unless its own host has had it.

use ompi_host::params::Rules;
use osc_proto::Habit;
use parking_lot::Mutex;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// One bit for each kind that this process has dealt with.
static SEEN: AtomicU32 = AtomicU32::new(0);
static CLAIMS: Mutex<Vec<UnixDatagram>> = Mutex::new(Vec::new());

/// `errors_are_fatal` says that the program has left the default error handler in place.
pub fn are_tolerated(rules: Rules, errors_are_fatal: impl FnOnce() -> bool) -> bool {
    match rules {
        Rules::Auto => errors_are_fatal(),
        Rules::Strict => false,
        Rules::Tolerant => true,
    }
}

/// True for the first caller of this job on this host.
///
/// The claim is a name in the abstract socket namespace, which only one process can bind and which goes with it.
pub fn claim_warning(habit: Habit) -> bool {
    let bit = 1 << habit as u32;
    if SEEN.load(Relaxed) & bit != 0 || SEEN.fetch_or(bit, Relaxed) & bit != 0 {
        return false;
    }
    let Some(job) = ompi_host::job_name() else { return true };
    let mut hasher = DefaultHasher::new();
    job.hash(&mut hasher);
    let name = SocketAddr::from_abstract_name(format!("osc-ucx.{:x}.{habit:?}", hasher.finish()));
    match name.and_then(|name| UnixDatagram::bind_addr(&name)) {
        Ok(claim) => {
            CLAIMS.lock().push(claim);
            true
        }
        Err(cause) => cause.kind() != ErrorKind::AddrInUse,
    }
}

/// The line for this process's first call of that kind, at `place`.
pub fn warning(habit: Habit, place: &str) -> String {
    let (rank, deed, treatment) = (ompi_host::world_rank(), habit.deed(), habit.treatment());
    format!(
        "warning: {place}: rank {rank} {deed}, which MPI forbids; {treatment}. \
         This is said once, and osc_ucx_rules=strict makes it an error"
    )
}

/// Prints a warning that another host has passed on. Returns false if `number` names no habit.
pub fn receive_warning(number: u32, line: &[u8]) -> bool {
    let Some(&habit) = Habit::ALL.get(number as usize) else { return false };
    if claim_warning(habit) {
        ompi_host::report(String::from_utf8_lossy(line));
    }
    true
}
