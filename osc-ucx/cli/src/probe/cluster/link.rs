//! Learns the route to a target from the line that the component prints on first use.

use std::io;

use anyhow::{Context, Result};
use rustix::stdio::dup2_stderr;

use super::record::Link;
use crate::probe::job::contents;
use crate::probe::mpi::Window;

/// The window must not have reached `target` yet, and the job needs `opal_common_ucx_verbose=1`.
pub fn open(window: &Window, target: usize) -> Result<Link> {
    let (log, errors) = (tempfile::tempfile()?, rustix::io::dup(io::stderr())?);
    // The message of a fatal error would be lost in the file.
    window.return_errors()?;
    dup2_stderr(&log)?;
    let outcome = window.unlocked(|| window.get_word(target, 0));
    dup2_stderr(errors)?;
    let log = contents(log)?;
    eprint!("{log}");
    outcome?;
    log.lines().find_map(|line| parse(line, target)).context("the component has not named its route")
}

fn parse(line: &str, target: usize) -> Option<Link> {
    let (route, rest) = line.split_once(&format!(", target {target}: route "))?.1.split_once(", atomic domain ")?;
    let (domain, reason) = rest.split_once(": ")?;
    Some(Link { route: route.into(), domain: domain.into(), reason: reason.into() })
}
