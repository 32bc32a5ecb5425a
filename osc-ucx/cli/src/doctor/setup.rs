//! The Open MPI under examination, its installs, and how its jobs get either component.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::output::row;
use crate::install::{self, Site};
use crate::ompi::{LAUNCHERS, LONG_COMPONENT_PATH, Loading, OpenMpi, SELECTION};
use crate::tool;

/// Where the Debian package keeps the stock component.
const DIVERTED: &str = "/usr/lib/osc-ucx-stock";

pub struct Setup {
    pub ompi: OpenMpi,
    /// The mpirun whose jobs can get this component.
    pub launcher: PathBuf,
}

impl Setup {
    pub fn find(prefix: Option<&Path>) -> Result<Self> {
        let mut ompi = OpenMpi::find(prefix, &[])?;
        if ompi.component_path().iter().any(|directory| directory.join("mca_osc_ucxrs.so").exists()) {
            ompi.keep_stock_file();
        }
        Ok(Self { launcher: preloading_launcher(&ompi).unwrap_or_else(|| ompi.launcher.clone()), ompi })
    }

    /// Prints the Open MPI and its installs, and returns what is wrong with those.
    pub fn describe(&self) -> Vec<String> {
        row("Open MPI", format_args!("{} in {}", self.ompi.version, self.ompi.prefix.display()));
        let own = install::own_base().filter(|base| *base != self.ompi.prefix);
        own.into_iter().chain([self.ompi.prefix.clone()]).filter_map(|base| describe_install(&base)).collect()
    }

    /// The variables with which Open MPI's own mpirun runs the stock component. None if it has none.
    pub fn stock_variables(&self) -> Option<Vec<(String, String)>> {
        let (ompi, own) = (&self.ompi, self.ompi.components.display());
        let path = if ompi.major == 4 && matches!(ompi.loading, Loading::Replace | Loading::Alias) {
            let places = [ompi.components.clone(), ompi.prefix.join(install::SAVED), DIVERTED.into()];
            let is_stock = |file: PathBuf| file.exists() && !is_ours(&file);
            format!("{}:{own}", places.iter().find(|place| is_stock(place.join("mca_osc_ucx.so")))?.display())
        } else {
            own.to_string()
        };
        let fixed = [
            (SELECTION, "ucx"),
            (LONG_COMPONENT_PATH, &path),
            ("OMPI_MCA_hook", "^ucxrs"),
            (crate::python::SWITCH, "off"),
            // Without these it declines every transport but InfiniBand's.
            ("OMPI_MCA_opal_common_ucx_tls", "any"),
            ("OMPI_MCA_opal_common_ucx_devices", "any"),
        ];
        let no_agent = (ompi.loading == Loading::Preload).then(|| (ompi.agent_variable(), ""));
        Some(fixed.into_iter().chain(no_agent).map(|(name, value)| (name.into(), value.into())).collect())
    }
}

fn describe_install(base: &Path) -> Option<String> {
    let site = Site::new(base.into(), None);
    let manifest = match site.manifest() {
        Ok(manifest) => manifest?,
        Err(error) => return Some(format!("{error:#}")),
    };
    row("installed", format_args!("in {}: {}", base.display(), manifest.about));
    if !manifest.finished {
        return Some(format!("The install in {} was interrupted: install again, or uninstall.", base.display()));
    }
    let file = site.altered(&manifest).first()?.display().to_string();
    Some(format!("{file} has changed since the install, as by an upgrade of Open MPI: install again."))
}

/// The `mpirun` of an install for an Open MPI without dlopen: the one on PATH, else the one installed in place.
fn preloading_launcher(ompi: &OpenMpi) -> Option<PathBuf> {
    let in_place = ompi.launchers(&ompi.components)?.join("mpirun");
    let serves_it = |launcher: &PathBuf| {
        launcher.parent().is_some_and(|directory| directory.ends_with(LAUNCHERS))
            && launcher.with_file_name("ompi_info").canonicalize().ok() == Some(ompi.prefix.join("bin/ompi_info"))
    };
    tool::on_path("mpirun").into_iter().chain([in_place]).find(serves_it)
}

/// Tells this project's library from the stock one, by a symbol that only it has.
pub fn is_ours(library: &Path) -> bool {
    tool::has_symbol(library, "mca_hook_ucxrs_component")
}

/// Whether Slurm, PBS, LSF or Grid Engine has given the caller hosts.
pub fn is_in_allocation() -> bool {
    ["SLURM_JOB_NODELIST", "PBS_NODEFILE", "LSB_MCPU_HOSTS", "PE_HOSTFILE"]
        .iter()
        .any(|name| env::var_os(name).is_some())
}
