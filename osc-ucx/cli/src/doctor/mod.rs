//! `osc-ucx doctor`: checks this host, or the hosts of a cluster.

mod cluster;
mod fabric;
mod gpu;
mod host;
mod output;
mod setup;
mod transports;

use std::process::ExitCode;

use anyhow::Result;

use crate::options::Options;

pub fn run(options: &Options) -> Result<ExitCode> {
    let setup = setup::Setup::find(options.ompi.as_deref())?;
    match &options.cluster {
        Some(cluster) => cluster::run(&setup, cluster),
        None => host::run(&setup),
    }
}
