//! Names that look like this component's parameters, but that Open MPI would pass over in silence.

use super::registry;
use super::table::{COMMON, OSC};
use std::collections::BTreeSet;
use std::{env, fs};

/// What every parameter and every info key of this component starts with.
pub const PREFIX: &str = "osc_ucx_";

/// The full name of each parameter.
pub fn names() -> impl Iterator<Item = String> {
    OSC.iter().chain(COMMON).map(|parameter| format!("{PREFIX}{}", parameter.name.to_string_lossy()))
}

/// Those that the user has set, in the environment or in a parameter file. `--mca` sets a variable.
pub fn unknown_names() -> BTreeSet<String> {
    let variables = env::vars_os().filter_map(|(name, _)| Some(name.to_str()?.strip_prefix("OMPI_MCA_")?.to_string()));
    let files: Vec<_> = registry::parameter_files().iter().filter_map(|path| fs::read(path).ok()).collect();
    let in_files = files.iter().flat_map(|file| file.split(|&byte| byte == b'\n')).filter_map(name_in_line);
    // The stock component of a later Open MPI may have parameters of its own.
    let is_unknown = |name: &String| name.starts_with(PREFIX) && registry::index_of(name).is_none();
    variables.chain(in_files).filter(is_unknown).collect()
}

fn name_in_line(line: &[u8]) -> Option<String> {
    Some(str::from_utf8(line).ok()?.split_once('=')?.0.trim().into())
}
