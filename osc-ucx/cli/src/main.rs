//! The `osc-ucx` command. It links neither Open MPI nor UCX, so that it runs where they are missing or broken.
//!
//! The crate is internal to osc-ucx: only the command line is meant to be used.
#![deny(missing_docs)]

mod check;
mod doctor;
mod install;
mod ompi;
mod options;
mod probe;
mod python;
mod query;
mod report;
mod tool;
mod ucx;
mod version;

use std::env;
use std::process::ExitCode;

use anyhow::Result;

use options::{Action, Options};
use version::VERSION;

fn main() -> ExitCode {
    let options = match Options::parse(env::args_os().skip(1), |name| env::var_os(name)) {
        Ok(options) => options,
        Err(error) => {
            eprintln!("osc-ucx: {error}; see --help");
            return ExitCode::from(2);
        }
    };
    run(&options).unwrap_or_else(|error| {
        eprintln!("osc-ucx: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(options: &Options) -> Result<ExitCode> {
    match &options.action {
        Action::Report(request) => report::run(request)?,
        Action::Check(request) => return check::run(request),
        Action::Help => tool::say(include_str!("usage.txt").trim_end()),
        Action::Version => tool::say(format_args!("osc-ucx {VERSION}")),
        Action::Install => install::install(options)?,
        Action::Uninstall => install::uninstall(options)?,
        Action::Files(base) => install::write_files(base, options)?,
        Action::Query => query::run(options.ompi.as_deref())?,
        Action::Doctor => return doctor::run(options),
        Action::Rank(libmpi, None) if env::var_os(probe::gpu::VARIABLE).is_some() => probe::gpu::run(libmpi)?,
        Action::Rank(libmpi, None) => probe::rank::run(libmpi)?,
        Action::Rank(libmpi, Some(task)) => probe::cluster::rank::run(libmpi, task)?,
    }
    Ok(ExitCode::SUCCESS)
}
