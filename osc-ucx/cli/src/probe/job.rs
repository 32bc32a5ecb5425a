//! Starts a probe with mpirun, and collects what it prints.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

use super::cluster::record::Task;
use super::report::{MARKER, Report};
use crate::ompi::{COMPONENT_PATH, LONG_COMPONENT_PATH, OpenMpi};
use crate::tool;

/// How long a job may take that runs no stress test.
pub const TIME_LIMIT: Duration = Duration::from_secs(90);
const ON_THIS_HOST: [&str; 7] = ["-n", "2", "--host", "localhost:2", "--oversubscribe", "--bind-to", "none"];
const SCHEDULERS: [&str; 3] = ["SLURM_", "PBS_", "LSB_"];
const AS_ROOT: [(&str, &str); 2] = [("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")];

pub struct Job(Command);

pub struct Ending {
    /// The JSON that the ranks have printed, also if the job failed later.
    pub records: Vec<String>,
    /// All other output.
    pub messages: Vec<String>,
    /// How mpirun has ended, unless it succeeded.
    pub failure: Option<String>,
}

impl Job {
    /// A job on this host alone, whatever allocation the caller is in.
    pub fn new(ompi: &OpenMpi, launcher: &Path) -> Result<Self> {
        Ok(Self::with_every_transport(ompi, launcher)?.with([("OMPI_MCA_btl", "self,vader")]))
    }

    /// The same, but Open MPI also starts the transports that it has for other hosts.
    pub fn with_every_transport(ompi: &OpenMpi, launcher: &Path) -> Result<Self> {
        let job = Self::placed(ompi, launcher, &ON_THIS_HOST.map(String::from), None)?.without(&SCHEDULERS);
        Ok(job.with([("OMPI_MCA_mpi_yield_when_idle", "1")]))
    }

    /// A job wherever mpirun's `arguments` put it. With a `task` it is the cluster probe, and else that of one host.
    pub fn placed(ompi: &OpenMpi, launcher: &Path, arguments: &[String], task: Option<Task>) -> Result<Self> {
        let mut command = Command::new(launcher);
        command.args(arguments).arg(env::current_exe()?).arg("rank").arg(&ompi.libmpi);
        command.args(task.as_ref().map(serde_json::to_string).transpose()?);
        Ok(Self(command).with(AS_ROOT))
    }

    /// The component path that `launcher` by itself puts in the environment of its ranks.
    pub fn imposed_component_path(launcher: &Path) -> Option<String> {
        let mut command = Command::new(launcher);
        command.args(ON_THIS_HOST).args(["printenv", COMPONENT_PATH]);
        let job = Self(command).with(AS_ROOT).without(&SCHEDULERS).without(&[COMPONENT_PATH, LONG_COMPONENT_PATH]);
        let mut ending = job.run_for(TIME_LIMIT).ok()?;
        ending.messages.pop().filter(|_| ending.failure.is_none())
    }

    pub fn with<'a>(mut self, variables: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        self.0.envs(variables);
        self
    }

    /// Leaves out the caller's variables whose names start with any of `starts`.
    pub fn without(mut self, starts: &[&str]) -> Self {
        tool::remove_variables(&mut self.0, starts);
        self
    }

    pub fn run(self) -> Result<Report> {
        let ending = self.run_for(TIME_LIMIT)?;
        match (ending.failure, ending.records.first()) {
            (None, Some(report)) => Ok(serde_json::from_str(report)?),
            (failure, _) => {
                bail!("{}:\n{}", failure.as_deref().unwrap_or("no rank has reported"), excerpt(&ending.messages))
            }
        }
    }

    pub fn run_for(mut self, limit: Duration) -> Result<Ending> {
        // In one file, another rank's warning could land inside a long record.
        let log = || tempfile::tempfile().context("cannot create a temporary file");
        let (output, errors) = (log()?, log()?);
        self.0.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(errors.try_clone()?);
        let mut child = self.0.spawn().with_context(|| format!("cannot run {}", self.0.get_program().display()))?;
        let status = wait(&mut child, limit, tool::is_interrupted)?;
        if status.is_none() {
            end(&mut child)?;
        }
        let failure = match status {
            _ if tool::is_interrupted() => bail!("it was interrupted"),
            Some(status) => (!status.success()).then(|| format!("mpirun ended with {status}")),
            None => Some(format!("mpirun did not end within {} s", limit.as_secs())),
        };
        let mut ending = Ending { records: Vec::new(), messages: Vec::new(), failure };
        for line in [contents(errors)?, contents(output)?].iter().flat_map(|text| text.lines()) {
            match line.split_once(MARKER) {
                Some((_, record)) => ending.records.push(record.into()),
                None if line.trim_matches(['-', ' ', '\0']).is_empty() => (),
                None => ending.messages.push(line.trim_matches('\0').into()),
            }
        }
        Ok(ending)
    }
}

pub(super) fn contents(mut file: File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn wait(child: &mut Child, limit: Duration, gives_up: fn() -> bool) -> Result<Option<ExitStatus>> {
    let start = Instant::now();
    while start.elapsed() < limit && !gives_up() && child.try_wait()?.is_none() {
        thread::sleep(Duration::from_millis(20));
    }
    Ok(child.try_wait()?)
}

/// Asks first, so that mpirun ends its ranks.
fn end(child: &mut Child) -> Result<()> {
    let _ = kill_process(Pid::from_child(child), Signal::TERM);
    if wait(child, Duration::from_secs(5), || false)?.is_none() {
        child.kill()?;
        child.wait()?;
    }
    Ok(())
}

/// The first of a job's messages, indented.
pub fn excerpt(messages: &[String]) -> String {
    messages.iter().take(20).map(|line| format!("    {line}")).collect::<Vec<_>>().join("\n")
}
