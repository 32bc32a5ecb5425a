//! A two-rank job that uses windows, checks the values, and reports what served it.

#[allow(unsafe_code)]
mod mpi;
#[allow(unsafe_code)]
pub mod rank;
#[allow(unsafe_code)]
mod transports;

use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use crate::ompi::OpenMpi;

const MARKER: &str = "osc-ucx-report ";
const TIME_LIMIT: Duration = Duration::from_secs(90);

#[derive(Serialize, Deserialize)]
pub struct Report {
    /// The window's `osc_ucx_version`, which only this project's component sets.
    pub version: Option<String>,
    pub window_name: String,
    /// The osc/ucx file that is mapped, ours or the stock one.
    pub component: Option<PathBuf>,
    pub ucx: Option<LoadedUcx>,
    /// Why one rank cannot read the other's memory.
    pub cross_memory_error: Option<String>,
    /// Why one rank cannot open the other's shared memory.
    pub shared_memory_error: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct LoadedUcx {
    pub version: String,
    pub library: PathBuf,
    /// As `transport/device`.
    pub transports: Vec<String>,
}

pub struct Job(Command);

impl Job {
    /// A job on this host alone, whatever allocation the caller is in.
    pub fn new(ompi: &OpenMpi, launcher: &Path) -> Result<Self> {
        let mut command = Command::new(launcher);
        command.args(["-n", "2", "--host", "localhost:2", "--oversubscribe", "--bind-to", "none"]);
        command.arg(env::current_exe()?).arg("rank").arg(&ompi.libmpi);
        let job = Self(command).without(&["SLURM_", "PBS_", "LSB_"]);
        Ok(job.with([
            ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
            ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
            ("OMPI_MCA_btl", "self,vader"),
            ("OMPI_MCA_mpi_yield_when_idle", "1"),
        ]))
    }

    pub fn with<'a>(mut self, variables: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        self.0.envs(variables);
        self
    }

    /// Leaves out the caller's variables whose names start with any of `starts`.
    pub fn without(mut self, starts: &[&str]) -> Self {
        for (name, _) in env::vars_os() {
            if starts.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
                self.0.env_remove(name);
            }
        }
        self
    }

    pub fn run(mut self, interrupted: &AtomicBool) -> Result<Report> {
        let mut log = tempfile::tempfile().context("cannot create a temporary file")?;
        self.0.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
        let mut child = self.0.spawn().with_context(|| format!("cannot run {}", self.0.get_program().display()))?;
        let status = wait(&mut child, TIME_LIMIT, interrupted)?;
        if status.is_none() {
            end(&mut child)?;
        }
        let mut text = Vec::new();
        log.rewind()?;
        log.read_to_end(&mut text)?;
        let text = String::from_utf8_lossy(&text);
        match (status, text.lines().find_map(|line| Some(line.split_once(MARKER)?.1))) {
            _ if interrupted.load(Ordering::Relaxed) => bail!("it was interrupted"),
            (Some(status), Some(report)) if status.success() => Ok(serde_json::from_str(report)?),
            (Some(status), _) => bail!("mpirun ended with {status}:\n{}", excerpt(&text)),
            (None, _) => bail!("mpirun did not end within {} s:\n{}", TIME_LIMIT.as_secs(), excerpt(&text)),
        }
    }
}

fn wait(child: &mut Child, limit: Duration, interrupted: &AtomicBool) -> Result<Option<ExitStatus>> {
    let start = Instant::now();
    while start.elapsed() < limit && !interrupted.load(Ordering::Relaxed) && child.try_wait()?.is_none() {
        thread::sleep(Duration::from_millis(20));
    }
    Ok(child.try_wait()?)
}

/// Asks first, so that mpirun ends its ranks.
fn end(child: &mut Child) -> Result<()> {
    let _ = kill_process(Pid::from_child(child), Signal::TERM);
    if wait(child, Duration::from_secs(5), &AtomicBool::new(false))?.is_none() {
        child.kill()?;
        child.wait()?;
    }
    Ok(())
}

fn excerpt(log: &str) -> String {
    let lines =
        log.lines().map(|line| line.trim_matches('\0')).filter(|line| !line.trim_matches(['-', ' ']).is_empty());
    lines.take(20).map(|line| format!("    {line}")).collect::<Vec<_>>().join("\n")
}
