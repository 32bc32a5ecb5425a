//! Explains which component a job gets here, and what holds it back.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::AtomicBool;
use std::{env, fmt::Display, fs};

use anyhow::Result;

use crate::install::{self, Site};
use crate::ompi::{LAUNCHERS, Loading, OpenMpi, SELECTION};
use crate::options::Options;
use crate::probe::{Job, LoadedUcx, Report};
use crate::tool::{self, say};
use crate::ucx::Ucx;

/// Below this, registering the windows of a real job fails.
const AMPLE_MEMLOCK: u64 = 1 << 30;

struct Doctor {
    ompi: OpenMpi,
    launcher: PathBuf,
    findings: Vec<String>,
}

/// Succeeds if a job that asks for this component gets it, and it works.
pub fn run(options: &Options) -> Result<ExitCode> {
    let ompi = OpenMpi::find(options.ompi.as_deref(), &[])?;
    let launcher = preloading_launcher(&ompi).unwrap_or_else(|| ompi.launcher.clone());
    let mut doctor = Doctor { ompi, launcher, findings: Vec::new() };
    row("Open MPI", format_args!("{} in {}", doctor.ompi.version, doctor.ompi.prefix.display()));
    doctor.installs();
    let report = doctor.selection()?;
    doctor.default_selection(report.as_ref())?;
    let loaded = report.as_ref().and_then(|report| report.ucx.as_ref());
    doctor.ucx(loaded);
    doctor.memlock(loaded);
    if let Some(report) = &report {
        doctor.same_host(report);
    }
    let is_relevant = |name: &str| {
        ["UCX_", "MPI_UCX_", "OMPI_MCA_osc", "OMPI_MCA_opal_common_ucx"].iter().any(|start| name.starts_with(start))
    };
    for (name, value) in env::vars_os().filter(|(name, _)| is_relevant(&name.to_string_lossy())) {
        row("environment", format_args!("{}={}", name.display(), value.display()));
    }
    say(if doctor.findings.is_empty() { "\nNothing holds it back." } else { "\nWhat holds it back:" });
    doctor.findings.iter().for_each(|finding| say(format_args!("- {finding}")));
    Ok(if report.is_some_and(|report| report.version.is_some()) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The `mpirun` of an install for an Open MPI without dlopen: the one on PATH, else the one installed in place.
fn preloading_launcher(ompi: &OpenMpi) -> Option<PathBuf> {
    let in_place = ompi.launchers(&ompi.components)?.join("mpirun");
    let serves_it = |launcher: &PathBuf| {
        launcher.parent().is_some_and(|directory| directory.ends_with(LAUNCHERS))
            && launcher.with_file_name("ompi_info").canonicalize().ok() == Some(ompi.prefix.join("bin/ompi_info"))
    };
    tool::on_path("mpirun").into_iter().chain([in_place]).find(serves_it)
}

fn row(name: &str, value: impl Display) {
    say(format_args!("{name:<20} {value}"));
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

impl Doctor {
    fn probe(&self, variables: &[(&str, &str)]) -> Result<Result<Report>> {
        Ok(Job::new(&self.ompi, &self.launcher)?.with(variables.iter().copied()).run(&AtomicBool::new(false)))
    }

    fn installs(&mut self) {
        let own = install::own_base().filter(|base| *base != self.ompi.prefix);
        for base in own.into_iter().chain([self.ompi.prefix.clone()]) {
            let site = Site::new(base.clone(), None);
            let Ok(Some(manifest)) = site.manifest().inspect_err(|error| self.findings.push(format!("{error:#}")))
            else {
                continue;
            };
            row("installed", format_args!("in {}: {}", base.display(), manifest.about));
            if !manifest.finished {
                self.findings
                    .push(format!("The install in {} was interrupted: install again, or uninstall.", base.display()));
            } else if let Some(file) = site.altered(&manifest).first() {
                self.findings.push(format!(
                    "{} has changed since the install, as by an upgrade of Open MPI: install again.",
                    file.display()
                ));
            }
        }
    }

    /// What a job gets that asks for the component, and why.
    fn selection(&mut self) -> Result<Option<Report>> {
        let name = self.ompi.component_name();
        if self.ompi.loading == Loading::Beside {
            row("--mca osc ucx", "selects the stock osc/ucx, which this Open MPI has built in: use --mca osc ucxrs");
        }
        let outcome = self.probe(&[(SELECTION, name)])?;
        row(
            &format!("--mca osc {name}"),
            outcome.as_ref().map_or("fails".into(), |report| format!("selects {}", served_by(report))),
        );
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
        let outcome = self.probe(&[])?;
        row(
            "without that option",
            outcome.as_ref().map_or("fails".into(), |report| format!("selects {}", served_by(report))),
        );
        let name = self.ompi.component_name();
        // The preloading mpirun asks for it, unless the environment has a selection.
        let is_served = outcome.as_ref().is_ok_and(|report| report.version.is_some());
        if let Some(exclusion) = self.ompi.exclusion("osc", name).filter(|_| !is_served) {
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
                Ucx::find(&self.ompi).map_or_else(|error| error.to_string(), |ucx| format!("{ucx}, not loaded")),
            );
        };
        row("UCX", format_args!("{} ({})", loaded.version, loaded.library.display()));
        row("transports", loaded.transports.join(" "));
        let has = |names: &[&str]| has_transport(loaded, names);
        if loaded.transports.is_empty() {
            self.findings.push("UCX has no transport: check UCX_TLS and UCX_NET_DEVICES.".into());
        } else if !has(&["posix", "sysv", "xpmem"]) {
            self.findings.push(
                "UCX_TLS has no shared-memory transport, which turns off every same-host shortcut: add sm to it."
                    .into(),
            );
        }
        if has(RDMA) && !has(&["rc_", "dc_"]) {
            self.findings.push(
                "UCX has only datagram transports on the adapter, so every operation takes its target's CPU: allow rc \
                 or dc in UCX_TLS, if the adapter has them."
                    .into(),
            );
        }
        if fs::read_dir("/sys/class/infiniband").is_ok_and(|mut devices| devices.next().is_some()) && !has(RDMA) {
            self.findings.push("This host has an RDMA device that UCX does not use: check UCX_TLS, UCX_NET_DEVICES and that UCX has verbs support.".into());
        }
    }

    fn memlock(&mut self, loaded: Option<&LoadedUcx>) {
        let Some(limit) = rustix::process::getrlimit(rustix::process::Resource::Memlock).current else {
            return row("memlock limit", "unlimited");
        };
        let (size, matters) = (format!("{} KiB", limit / 1024), loaded.is_some_and(|ucx| has_transport(ucx, RDMA)));
        row(
            "memlock limit",
            format_args!("{size}{}", if matters { "" } else { ", which matters only with an RDMA device" }),
        );
        if matters && limit < AMPLE_MEMLOCK {
            self.findings.push(format!(
                "The memlock limit of {size} bounds the memory that RDMA can reach: set `ulimit -l unlimited` for jobs."
            ));
        }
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

const RDMA: &[&str] = &["rc_", "dc_", "ud_", "srd"];

fn has_transport(ucx: &LoadedUcx, starts: &[&str]) -> bool {
    ucx.transports.iter().any(|transport| starts.iter().any(|start| transport.starts_with(start)))
}

/// Tells this project's library from the stock one, by a symbol that only it has.
fn is_ours(library: &Path) -> bool {
    tool::has_symbol(library, "mca_hook_ucxrs_component")
}
