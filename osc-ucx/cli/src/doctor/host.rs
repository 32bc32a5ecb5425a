//! Explains which component a job gets here, and what holds it back.

use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use anyhow::Result;

use super::output::row;
use super::setup::{self, Setup, is_ours};
use super::{fabric, gpu, transports};
use crate::install;
use crate::ompi::{Loading, OpenMpi, SELECTION};
use crate::probe::Job;
use crate::probe::report::{self, LoadedUcx, Report};
use crate::tool::{self, say};
use crate::ucx::Ucx;

struct Doctor<'a> {
    ompi: &'a OpenMpi,
    launcher: &'a Path,
    findings: Vec<String>,
}

/// Succeeds if a job that asks for this component gets it, and it works.
pub fn run(setup: &Setup) -> Result<ExitCode> {
    let mut doctor = Doctor { ompi: &setup.ompi, launcher: &setup.launcher, findings: setup.describe() };
    let report = doctor.selection()?;
    doctor.default_selection(report.as_ref())?;
    let job = Job::with_every_transport(&setup.ompi, &setup.launcher)?;
    doctor.findings.extend(fabric::examine(job, setup.ompi.component_name())?);
    let loaded = report.as_ref().and_then(|report| report.ucx.as_ref());
    doctor.ucx(loaded);
    doctor.memlock(loaded);
    if let Some(report) = &report {
        doctor.same_host(report);
    }
    let mut works = report.is_some_and(|report| report.version.is_some());
    if works {
        let outcome = gpu::examine(Job::new(&setup.ompi, &setup.launcher)?, setup.ompi.component_name())?;
        works = outcome.is_ok();
        doctor.findings.extend(outcome.unwrap_or_else(|failure| vec![failure]));
    }
    report::environment().iter().for_each(|variable| row("environment", variable));
    if setup::is_in_allocation() {
        row("batch allocation", "only this host is checked; `osc-ucx doctor --cluster` checks all of its hosts");
    }
    say(if doctor.findings.is_empty() { "\nNothing holds it back." } else { "\nWhat holds it back:" });
    doctor.findings.iter().for_each(|finding| say(format_args!("- {finding}")));
    Ok(if works { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn served_by(report: &Report) -> String {
    // This component's file may be loaded though the stock one serves.
    let file = report.component.as_ref().filter(|file| is_ours(file) == report.version.is_some());
    let file = file.map_or("built into libmpi".into(), |file| file.display().to_string());
    match &report.version {
        Some(version) => format!("osc-ucx {version} ({file})"),
        None if report.window_name.starts_with("ucx") => format!("the stock osc/ucx ({file})"),
        None if report.window_name.is_empty() => "another component".into(),
        None => format!("another component, whose window is named '{}'", report.window_name),
    }
}

impl Doctor<'_> {
    /// Runs a job with these variables, and prints a row that says who served it.
    fn probe(&self, title: &str, variables: &[(&str, &str)]) -> Result<Result<Report>> {
        let outcome = Job::new(self.ompi, self.launcher)?.with(variables.iter().copied()).run();
        row(title, outcome.as_ref().map_or("fails".into(), |report| format!("selects {}", served_by(report))));
        Ok(outcome)
    }

    /// What a job gets that asks for the component, and why.
    fn selection(&mut self) -> Result<Option<Report>> {
        let name = self.ompi.component_name();
        if self.ompi.loading == Loading::Beside {
            row("--mca osc ucx", "selects the stock osc/ucx, which this Open MPI has built in: use --mca osc ucxrs");
        }
        let outcome = self.probe(&format!("--mca osc {name}"), &[(SELECTION, name)])?;
        match &outcome {
            Ok(Report { version: Some(_), .. }) => row("because", self.why_loaded()),
            _ => self.findings.extend(self.why_not_loaded()),
        }
        Ok(outcome
            .inspect_err(|error| self.findings.push(format!("A two-rank job with --mca osc {name} fails: {error:#}")))
            .ok())
    }

    fn why_loaded(&self) -> String {
        match self.ompi.loading {
            _ if crate::python::component().is_some() => {
                "the Python package loads it into programs that use mpi4py".into()
            }
            Loading::Replace | Loading::Beside => {
                format!("it is the first {} in the component path", self.ompi.component_file())
            }
            Loading::Alias => "its hook makes ucx an alias of ucxrs, and the stock component then declines".into(),
            Loading::Preload if self.launcher == self.ompi.launcher => "it is preloaded".into(),
            Loading::Preload => format!("{} preloads it; Open MPI's own mpirun does not", self.launcher.display()),
        }
    }

    fn why_not_loaded(&self) -> Option<String> {
        let script = install::own_base().map(|base| base.join("env.sh")).filter(|script| script.exists());
        let cure = script.map_or("install it, or source the env.sh of its prefix".into(), |script| {
            format!("source {}", script.display())
        });
        if self.ompi.loading == Loading::Preload {
            return (self.launcher == self.ompi.launcher).then(|| {
                format!("This Open MPI loads no components, and its mpirun does not preload osc-ucx: {cure}.")
            });
        }
        let (path, name) = (self.ompi.component_path(), self.ompi.component_file());
        let found: Vec<_> = path.iter().map(|directory| directory.join(name)).filter(|file| file.exists()).collect();
        let Some(ours) = found.iter().find(|file| is_ours(file)) else {
            let path = env::join_paths(path).unwrap_or_default();
            return Some(format!("osc-ucx is not in the component path ({}): {cure}.", path.display()));
        };
        if *ours != found[0] {
            return Some(format!(
                "{} comes before {} in the component path: put the latter first.",
                found[0].display(),
                ours.display()
            ));
        }
        let missing = tool::missing_libraries(ours);
        if !missing.is_empty() {
            return Some(format!("{} cannot load ({}): install again.", ours.display(), missing.join(", ")));
        }
        let exclusion = self.ompi.exclusion("hook", "ucxrs").filter(|_| self.ompi.loading == Loading::Alias)?;
        Some(format!(
            "{exclusion} leaves out the hook that makes ucx select it: allow ucxrs there, or use --mca osc ucxrs."
        ))
    }

    fn default_selection(&mut self, asked: Option<&Report>) -> Result<()> {
        let outcome = self.probe("without that option", &[])?;
        let name = self.ompi.component_name();
        let is_served = outcome.as_ref().is_ok_and(|report| report.version.is_some());
        if let Some(exclusion) = self.ompi.own_exclusion().filter(|_| !is_served) {
            self.findings.push(format!(
                "{exclusion} excludes it from jobs that do not ask for it: pass --mca osc {name}, or edit that setting."
            ));
        } else if asked.is_some_and(|report| report.version.is_some())
            && outcome.is_ok_and(|report| report.version.is_none())
        {
            self.findings.push(format!(
                "Another component outbids it: pass --mca osc {name}, or set osc_ucx_priority to 60 or more."
            ));
        }
        Ok(())
    }

    fn ucx(&mut self, loaded: Option<&LoadedUcx>) {
        let Some(loaded) = loaded else {
            return row(
                "UCX",
                Ucx::find(self.ompi).map_or_else(|error| error.to_string(), |ucx| format!("{ucx}, not loaded")),
            );
        };
        row("UCX", format_args!("{} ({})", loaded.version, loaded.library.display()));
        row("transports", loaded.transports.join(" "));
        self.findings.extend(transports::findings(loaded, !report::adapters().is_empty()));
    }

    fn memlock(&mut self, loaded: Option<&LoadedUcx>) {
        let (limit, matters) = (report::memlock_limit(), loaded.is_some_and(transports::has_rdma));
        let remark = if matters || limit.is_none() { "" } else { ", which matters only with an RDMA device" };
        row("memlock limit", format_args!("{}{remark}", transports::memlock_text(limit)));
        self.findings.extend(transports::memlock_finding(limit).filter(|_| matters));
    }

    fn same_host(&mut self, report: &Report) {
        row("shared memory", report.shared_memory_error.as_deref().unwrap_or("works"));
        row("cross-memory attach", report.cross_memory_error.as_deref().unwrap_or("works"));
        if report.shared_memory_error.is_some() {
            self.findings.push("Ranks cannot open each other's /proc/PID/fd, so they talk through UCX: run them as one user in one PID namespace.".into());
        }
        if report.cross_memory_error.is_some() {
            let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
            let cure = match scope.trim() {
                "" | "0" => {
                    "allow process_vm_readv in the container's seccomp profile, or give it CAP_SYS_PTRACE".into()
                }
                scope => format!("kernel.yama.ptrace_scope is {scope}; set it to 0"),
            };
            self.findings.push(format!(
                "Cross-memory attach is forbidden, so a target that computes is interrupted to serve created and \
                 dynamic windows: {cure}."
            ));
        }
    }
}
