//! Checks that Open MPI selects the files just installed, and that they work.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::agent;
use super::plan::Plan;
use super::site::Site;
use crate::ompi::{COMPONENT_PATH, LONG_COMPONENT_PATH, Loading, SELECTION};
use crate::probe::Job;
use crate::tool;

pub fn run(plan: &Plan, site: &Site) -> Result<()> {
    let outcome = run_jobs(plan, site);
    let uses_default_path = plan.is_in_place() && site.destdir.is_none() && plan.ompi.loading != Loading::Preload;
    if outcome.is_err() && uses_default_path && !tool::is_interrupted() {
        check_ranks_search_components(plan)?;
    }
    outcome
}

/// Debian 13's mpirun hands PMIx's component path to the ranks, which `ompi_info` does not show.
fn check_ranks_search_components(plan: &Plan) -> Result<()> {
    let is_components = |entry: PathBuf| entry.canonicalize().is_ok_and(|found| found == plan.components);
    match Job::imposed_component_path(&plan.ompi.launcher) {
        Some(path) if !env::split_paths(&path).any(is_components) => bail!(
            "this mpirun gives its ranks the component path {path}, so they load nothing from {}; install with \
             --prefix or from the Debian package, or remove mca_base_component_path from the file that sets it, \
             such as pmix-mca-params.conf",
            plan.components.display()
        ),
        _ => Ok(()),
    }
}

fn run_jobs(plan: &Plan, site: &Site) -> Result<()> {
    let library = site.real(plan.library()).canonicalize()?;
    let missing = tool::missing_libraries(&library);
    ensure!(
        missing.is_empty(),
        "the component cannot load here ({}); build it on this system with scripts/install",
        missing.join(", ")
    );
    let (components, name) = (site.real(&plan.components), plan.ompi.component_name());
    let path = format!("{}:{}", components.display(), plan.ompi.portable_component_path());
    let needs_path = !plan.is_in_place() || site.destdir.is_some();
    let agent = (plan.ompi.loading == Loading::Preload).then(|| agent::command(&components));
    // With shared memory on, two ranks of one host need not use UCX at all.
    for (way, shared_memory) in [("shared memory", "true"), ("UCX", "false")] {
        tool::say(format_args!("Testing it with two ranks over {way}."));
        let report = Job::new(plan.ompi, &plan.ompi.launcher)?
            .without(&[SELECTION, COMPONENT_PATH, LONG_COMPONENT_PATH])
            .with([(SELECTION, name)])
            .with(needs_path.then_some((LONG_COMPONENT_PATH, path.as_str())))
            .with(agent.as_deref().map(|agent| (plan.ompi.agent_variable(), agent)))
            .with([("OMPI_MCA_osc_ucx_shared_memory", shared_memory)])
            .run()
            .with_context(|| format!("the self-test over {way} failed"))?;
        ensure!(
            report.version.is_some() && report.component.as_ref() == Some(&library),
            "the self-test failed: `--mca osc {name}` selected {} instead of {}; check mca_base_component_path and the \
             osc and hook settings in Open MPI's parameter files",
            report
                .component
                .filter(|found| *found != library)
                .map_or("another component".into(), |found| found.display().to_string()),
            library.display()
        );
    }
    Ok(())
}
