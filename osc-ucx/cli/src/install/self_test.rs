//! Checks that Open MPI selects the files just installed, and that they work.

use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};

use super::environment::Environment;
use super::plan::Plan;
use super::site::Site;
use crate::ompi::COMPONENT_PATH;
use crate::probe::Job;
use crate::tool;

pub fn run(plan: &Plan, site: &Site, interrupted: &AtomicBool) -> Result<()> {
    let library = site.real(plan.library()).canonicalize()?;
    let missing = tool::missing_libraries(&library);
    ensure!(
        missing.is_empty(),
        "the component cannot load here ({}); build it on this system with scripts/install",
        missing.join(", ")
    );
    let variables = if plan.is_in_place() && !site.is_staged() {
        vec![("OMPI_MCA_osc", "ucx".into())]
    } else {
        Environment::new(plan.ompi, &site.real(&plan.components)).variables()
    };
    // With shared memory on, two ranks of one host need not use UCX at all.
    for (way, shared_memory) in [("shared memory", "true"), ("UCX", "false")] {
        let report = Job::new(plan.ompi)?
            .without(&["OMPI_MCA_osc", COMPONENT_PATH])
            .with(variables.iter().map(|(name, value)| (*name, value.as_str())))
            .with([("OMPI_MCA_osc_ucx_shared_memory", shared_memory)])
            .run(interrupted)
            .with_context(|| format!("the self-test over {way} failed"))?;
        ensure!(
            report.version.is_some() && report.component.as_ref() == Some(&library),
            "the self-test failed: `--mca osc ucx` selected {} instead of {}; check mca_base_component_path and the \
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
