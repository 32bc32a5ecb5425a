//! What a rank finds out about its own process and host.

use std::path::PathBuf;
use std::{env, fs};

use serde::{Deserialize, Serialize};

/// What follows it in a line of the job's output is JSON for the command.
pub const MARKER: &str = "osc-ucx-report ";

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

pub fn print(record: &impl Serialize) -> anyhow::Result<()> {
    crate::tool::say(format_args!("{MARKER}{}", serde_json::to_string(record)?));
    Ok(())
}

pub fn mapped_component() -> Option<PathBuf> {
    mapped_file(&["libosc_ucx.so", "mca_osc_ucxrs.so", "mca_osc_ucx.so"])
}

/// The mapped file whose name has the earliest of these starts.
pub fn mapped_file(starts: &[&str]) -> Option<PathBuf> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let files: Vec<&str> = maps.lines().filter_map(|line| line.get(line.find('/')?..)).collect();
    let is_named = |file: &str, start: &str| file.rsplit('/').next().is_some_and(|name| name.starts_with(start));
    starts.iter().find_map(|start| files.iter().find(|file| is_named(file, start))).map(PathBuf::from)
}

/// The variables that bear on the component, as `NAME=VALUE`.
pub fn environment() -> Vec<String> {
    let starts = ["UCX_", "MPI_UCX_", "OMPI_MCA_osc", "OMPI_MCA_opal_common_ucx"];
    let all = env::vars_os().map(|(name, value)| format!("{}={}", name.display(), value.display()));
    all.filter(|variable| starts.iter().any(|start| variable.starts_with(start))).collect()
}

/// In bytes; None if there is no limit.
pub fn memlock_limit() -> Option<u64> {
    rustix::process::getrlimit(rustix::process::Resource::Memlock).current
}

/// The host's RDMA devices, each with its model and firmware where the driver gives them.
pub fn adapters() -> Vec<String> {
    let describe = |device: fs::DirEntry| {
        let facts = ["hca_type", "fw_ver"].map(|file| fs::read_to_string(device.path().join(file)).unwrap_or_default());
        format!(
            "{}({})",
            device.file_name().display(),
            facts.join(" ").split_whitespace().collect::<Vec<_>>().join(",")
        )
    };
    let mut all: Vec<_> = fs::read_dir("/sys/class/infiniband").into_iter().flatten().flatten().map(describe).collect();
    all.sort();
    all
}
