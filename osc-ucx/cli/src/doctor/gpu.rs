//! Checks and times the paths between two ranks' GPUs, on a host that has NVIDIA's driver.

use anyhow::Result;

use super::output::row;
use crate::ompi::SELECTION;
use crate::probe::gpu::{self, Driver, GET_BYTES, GETS, GpuReport, LARGE_BYTES};
use crate::probe::{Job, TIME_LIMIT, excerpt};

/// Prints its rows, and returns what holds GPUs back. An error inside says that a job on them fails.
pub fn examine(job: Job, component: &str) -> Result<Result<Vec<String>, String>> {
    let Some(driver) = Driver::load() else { return Ok(Ok(Vec::new())) };
    if let Err(cause) = driver.count_gpus() {
        row("GPU", format_args!("NVIDIA's driver is installed, but {cause}"));
        return Ok(Ok(Vec::new()));
    }
    let job = job.with([(SELECTION, component), (gpu::VARIABLE, "1"), ("OMPI_MCA_osc_ucx_verbose", "1")]);
    let mut ending = job.run_for(TIME_LIMIT)?;
    let (None, Some(record)) = (&ending.failure, ending.records.first()) else {
        row("GPU", "fails");
        ending.messages.retain(|line| !line.contains("atomic domain"));
        return Ok(Err(format!("A two-rank job on the GPU fails:\n{}", excerpt(&ending.messages))));
    };
    let report: GpuReport = serde_json::from_str(record)?;
    let speed = |seconds: f64| format!("{:.1} GB/s", LARGE_BYTES as f64 / seconds / 1e9);
    let (mebibytes, own) = (LARGE_BYTES >> 20, speed(report.own_copy));
    row("GPU", format_args!("{}; every value is right", report.names.join(" and ")));
    row("GPU put", format_args!("{} for {mebibytes} MiB; a copy within one rank has {own}", speed(report.put)));
    row("GPU accumulate", format_args!("{} for {mebibytes} MiB", speed(report.accumulate)));
    row("GPU gets", format_args!("{:.1} ms for {GETS} of {GET_BYTES} B", 1e3 * report.gets));
    row(
        "GPU epoch",
        format_args!("{:.1} us, and {:.1} us on a stream", 1e6 * report.epoch, 1e6 * report.epoch_on_stream),
    );

    let line_with = |text: &str| ending.messages.iter().find_map(|line| line.find(text).map(|at| &line[at..]));
    let unshared = line_with("route ring").or(line_with("route message")).or(line_with("route rdma"));
    let unshared =
        unshared.map(|why| format!("Ranks cannot open each other's device memory, so the host copies it: {why}."));
    let kernels = line_with("the GPU runs no kernels").map(|why| format!("Update NVIDIA's driver: {why}."));
    Ok(Ok(unshared.into_iter().chain(kernels).collect()))
}
