//! Tells whether the component leaves windows to one of Open MPI's own, which has a fabric that UCX does not drive.

use anyhow::Result;

use super::output::row;
use crate::probe::{Job, TIME_LIMIT};

/// How the component's verbose line about this begins.
const LEFT: &str = "windows that span hosts are left to ";

/// Runs `job`, which has the user's own selection. Prints a row and returns a finding if the component steps aside.
pub fn examine(job: Job, component_name: &str) -> Result<Option<String>> {
    let job = job.with([("OMPI_MCA_opal_common_ucx_verbose", "1")]);
    let ending = job.run_for(TIME_LIMIT)?;
    let Some((_, explanation)) = ending.messages.iter().find_map(|line| line.split_once(LEFT)) else { return Ok(None) };
    row("across hosts", format_args!("osc-ucx steps aside for {explanation}"));
    Ok(Some(format!(
        "Windows that span hosts are left to {explanation}. Those within one host stay with osc-ucx. To have it serve \
         all, as notified access needs, pass --mca osc {component_name}."
    )))
}
