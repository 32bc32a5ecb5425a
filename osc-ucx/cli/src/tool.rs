//! Running other programs, printing, and signals.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::{env, fs, os::unix::fs::MetadataExt};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From here on a signal only shows in [`is_interrupted`], so that a change is finished or undone.
pub fn defer_signals() -> Result<()> {
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&INTERRUPTED))?;
    }
    Ok(())
}

pub fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// Prints a line. A closed pipe must not stop an install halfway.
pub fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{line}");
}

/// The standard output of a command that succeeds.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {program}"))?;
    ensure!(
        output.status.success(),
        "{program} failed ({}): {}",
        output.status,
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// Keeps from the command those of this process's variables whose names start with any of `starts`.
pub fn remove_variables(command: &mut Command, starts: &[&str]) {
    for (name, _) in env::vars_os() {
        if starts.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
            command.env_remove(name);
        }
    }
}

pub fn on_path(program: &str) -> Option<PathBuf> {
    let is_program = |file: &PathBuf| file.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0);
    env::split_paths(&env::var_os("PATH")?).map(|directory| directory.join(program)).find(is_program)
}

/// Whether a library defines or uses the symbol.
pub fn has_symbol(library: &Path, name: &str) -> bool {
    fs::read(library).is_ok_and(|bytes| bytes.windows(name.len()).any(|window| window == name.as_bytes()))
}

fn ldd(file: &Path) -> String {
    let output = Command::new("ldd").arg(file).env("LC_ALL", "C").output();
    output.map(|output| String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into()).unwrap_or_default()
}

/// The real path of the library that `file` loads, given the start of its name.
pub fn linked_library(file: &Path, name: &str) -> Option<PathBuf> {
    let listing = ldd(file);
    let (_, place) = listing.lines().find(|line| line.trim_start().starts_with(name))?.split_once(" => ")?;
    Path::new(place.rsplit_once(" (0x")?.0).canonicalize().ok()
}

/// What keeps a component from loading. libmpi is not among it, since the program has loaded that.
pub fn missing_libraries(component: &Path) -> Vec<String> {
    let is_missing = |line: &&str| line.contains("not found") && !line.contains("libmpi.so");
    ldd(component).lines().filter(is_missing).map(|line| line.trim().into()).collect()
}
