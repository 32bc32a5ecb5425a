//! Gets the component's library: the one named, the one in the archive, or one built from the checkout.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::check;
use crate::ompi::OpenMpi;
use crate::options::Options;
use crate::tool;
use crate::ucx::Ucx;

pub fn component(options: &Options, ompi: &OpenMpi, ucx: &Ucx) -> Result<Vec<u8>> {
    match (&options.library, &options.source) {
        (None, Some(source)) => build_component(source, ompi, ucx),
        _ => ready_made_component(options),
    }
}

pub fn ready_made_component(options: &Options) -> Result<Vec<u8>> {
    let library = match &options.library {
        Some(library) => library.clone(),
        None => env::current_exe()?.with_file_name("../lib/libosc_ucx.so"),
    };
    let cure = "install from a checkout or an archive, or set OSC_UCX_LIBRARY to a libosc_ucx.so";
    fs::read(&library).with_context(|| format!("{cure}: cannot read {}", library.display()))
}

/// The race checker's library. With a ready-made component, it is the one beside this command, if there is one.
pub fn checker(options: &Options, ompi: &OpenMpi) -> Result<Option<Vec<u8>>> {
    let (None, Some(source)) = (&options.library, &options.source) else {
        return Ok(check::library().ok().map(fs::read).transpose()?);
    };
    let target = source.join("target");
    let built = cargo(source, &target).args(["-p", "osc-check"]).env("OSC_UCX_WITH_OMPI", &ompi.prefix).status();
    ensure!(built.context("cannot run cargo")?.success(), "the build of the race checker failed");
    Ok(Some(fs::read(target.join("release/libosc_ucx_check.so"))?))
}

/// `scripts/install` holds the checkout's build lock meanwhile, since builds for different hosts write the same file.
fn build_component(source: &Path, ompi: &OpenMpi, ucx: &Ucx) -> Result<Vec<u8>> {
    ensure!(
        ucx.development.is_some() || !ucx.is_system(),
        "{ucx} has no headers; install its development package (libucx-dev, ucx-devel)"
    );
    tool::say(format_args!(
        "Building the component for Open MPI {}, which takes some minutes the first time.",
        ompi.version
    ));
    let target = source.join("target");
    let mut command = cargo(source, &target);
    command.args(["-p", "osc-ucx"]).env("OSC_UCX_WITH_OMPI", &ompi.prefix);
    match &ucx.development {
        Some(prefix) => _ = command.env("OSC_UCX_WITH_UCX", prefix),
        // A wheel has UCX's libraries alone.
        None => tool::say(format_args!("{ucx} has no headers, so those of pkg-config's UCX are used.")),
    }
    ensure!(
        command.status().context("cannot run cargo")?.success(),
        "the build failed; it needs a C compiler, libclang (libclang-dev) and Open MPI's headers (libopenmpi-dev)"
    );
    Ok(fs::read(target.join("release/libosc_ucx.so"))?)
}

/// Builds the UCX that the crate `ucx1-sys` carries.
pub fn bundled_ucx(options: &Options) -> Result<Ucx> {
    let source = options.source.as_ref().context("--with-ucx=bundled needs scripts/install in a checkout")?;
    let target = source.join("target/bundled-ucx");
    ensure!(!target.to_string_lossy().contains(' '), "UCX cannot be built in a path with spaces; move the checkout");
    tool::say("Building the bundled UCX, which takes some minutes the first time.");
    let mut command = cargo(&source.join("packaging/bundled-ucx"), &target);
    let messages = tool::output(command.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit()))
        .context("the bundled UCX needs autoconf, automake, libtool, make, a C++ compiler and libnuma-dev to build")?;
    let output_directory = |line: &str| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        message["package_id"].as_str()?.contains("ucx1-sys").then(|| message["out_dir"].as_str().map(PathBuf::from))?
    };
    Ucx::under(&messages.lines().find_map(output_directory).context("cargo did not build ucx1-sys")?)
}

fn cargo(package: &Path, target: &Path) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.current_dir(package).args(["build", "--release", "--target-dir"]).arg(target).stdin(Stdio::null());
    command
}
