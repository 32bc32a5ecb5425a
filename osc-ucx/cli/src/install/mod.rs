//! Installing and uninstalling.

mod agent;
mod build;
mod environment;
mod file;
mod manual;
mod plan;
mod portable;
mod quoting;
mod self_test;
mod site;

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};

use crate::ompi::{self, Loading, OpenMpi, SELECTION};
use crate::options::{Options, UcxChoice};
use crate::tool::{defer_signals, say};
use crate::ucx::{self, Ucx};
use plan::Plan;
pub use portable::write as write_files;
pub use quoting::shell_word;
pub use site::{SAVED, Site};

pub fn install(options: &Options) -> Result<()> {
    // What other users' jobs get does not depend on the installer's own selection.
    let mut ompi = OpenMpi::find(options.ompi.as_deref(), &[SELECTION])?;
    if options.prefix.is_some() {
        ompi.keep_stock_file();
    }
    let chosen = match &options.ucx {
        UcxChoice::Find => Some(Ucx::find(&ompi)?),
        UcxChoice::Under(prefix) => Some(Ucx::under(prefix)?),
        UcxChoice::Bundled => None,
    };
    ucx::check_agrees(chosen.as_ref(), &ompi)?;
    let mut plan = Plan::new(&ompi, options.prefix.as_deref())?;
    let site = Site::new(plan.base.clone(), options.destdir.clone());
    site.check_writable(&plan.components)?;

    let ucx = chosen.map_or_else(|| build::bundled_ucx(options), Ok)?;
    plan.add_ucx(&ucx, options.ucx == UcxChoice::Bundled)?;
    plan.add_product(&build::component(options, &ompi, &ucx)?)?;
    match build::checker(options, &ompi)? {
        Some(library) => plan.add_checker(library),
        None => say("This command has no libosc_ucx_check.so beside it, so the install will lack `osc-ucx check`."),
    }
    let about = ompi.title();
    say(format_args!("Installing {about}, with {ucx}"));

    defer_signals()?;
    let mut change = site.begin()?;
    let previous = change.installed();
    let outcome = change.replace(&about, &plan.files).and_then(|()| self_test::run(&plan, &site));
    if let Err(error) = outcome.and_then(|()| change.finish()) {
        say("Putting back what was there before.");
        let undone = match previous {
            Some((about, files)) => change.replace(&about, &files).and_then(|()| change.finish()),
            None => change.remove(),
        };
        undone.with_context(|| format!("{error:#}\nRolling back failed too; run --uninstall once this is cured"))?;
        return Err(anyhow!("{error:#}\nThe install was rolled back."));
    }
    say("The two-rank self-test passed.");
    explain_use(&plan, options);
    Ok(())
}

pub fn uninstall(options: &Options) -> Result<()> {
    let own = || own_base().filter(|_| options.ompi.is_none() && options.destdir.is_none());
    let base = options.prefix.clone().or_else(own).map_or_else(|| ompi::locate(options.ompi.as_deref()), Ok)?;
    let site = Site::new(base.clone(), options.destdir.clone());
    ensure!(
        site.real(site::STATE).is_dir(),
        "nothing is installed in {}; give the --prefix or --with-ompi of the install",
        site.real(&base).display()
    );
    site.check_writable(&base)?;
    defer_signals()?;
    site.begin()?.remove()?;
    say(format_args!("Removed osc-ucx from {}.", site.real(&base).display()));
    Ok(())
}

/// The install that this program belongs to.
pub fn own_base() -> Option<PathBuf> {
    let base = env::current_exe().ok()?.ancestors().nth(2)?.to_owned();
    base.join(site::MANIFEST).exists().then_some(base)
}

fn explain_use(plan: &Plan, options: &Options) {
    let quoted = |path: PathBuf| shell_word(&path.to_string_lossy());
    let (ompi, name) = (plan.ompi, plan.ompi.component_name());
    if let Some(destdir) = &options.destdir {
        say(format_args!("The files are under {}.", destdir.display()));
    } else if options.prefix.is_some() {
        say(format_args!("To use it:  . {}", quoted(plan.base.join(plan::SCRIPT))));
        say(format_args!("       or:  module use {} && module load osc-ucx", quoted(plan.base.join(plan::MODULES))));
    } else if let Some(launchers) = ompi.launchers(&plan.components) {
        say(format_args!("To use it:  {} ...", quoted(launchers.join("mpirun"))));
    } else {
        say(format_args!("To use it:  mpirun --mca osc {name} ..."));
        if let Some(exclusion) = ompi.own_exclusion() {
            say(format_args!(
                "Jobs without that option do not get it, because of {exclusion}; edit that to make it the default."
            ));
        }
    }
    match ompi.loading {
        Loading::Beside => {
            say("This Open MPI has the stock component built in, and `--mca osc ucx` still selects that. \
             `--mca osc ucxrs` selects osc-ucx.")
        }
        Loading::Preload => say(format_args!(
            "This Open MPI loads no components, so osc-ucx is preloaded, and without the above its own mpirun still \
             runs the stock one. With another launcher, start each rank as: {} PROGRAM",
            quoted(plan.components.join(plan::PRELOAD))
        )),
        Loading::Replace | Loading::Alias => (),
    }
}
