//! Finds an Open MPI, and asks it about itself.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::tool;
use crate::version::VERSION;

pub const COMPONENT_PATH: &str = "OMPI_MCA_mca_base_component_path";
const CURE: &str = "give --with-ompi the prefix of Open MPI 4.1 or 5.0, which holds bin/ompi_info";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Line {
    V4_1,
    V5_0,
}

pub struct OpenMpi {
    pub prefix: PathBuf,
    pub version: String,
    pub line: Line,
    pub launcher: PathBuf,
    pub libmpi: PathBuf,
    /// The directory of its own components.
    pub components: PathBuf,
    facts: String,
}

/// The prefix that the user named, or else that of the `mpirun` on PATH.
pub fn locate(given: Option<&Path>) -> Result<PathBuf> {
    let bin = match given {
        Some(prefix) if !prefix.is_dir() => bail!("--with-ompi: {} is not a directory; {CURE}", prefix.display()),
        Some(prefix) => prefix.join("bin"),
        None => {
            let launcher = tool::on_path("mpirun").or_else(|| tool::on_path("ompi_info"));
            let launcher = launcher.with_context(|| format!("there is no mpirun on PATH; load Open MPI, or {CURE}"))?;
            launcher.canonicalize()?.with_file_name("")
        }
    };
    let prefix = bin.parent().unwrap_or(&bin);
    let Ok(info) = bin.join("ompi_info").canonicalize() else {
        let is_mpich = ["mpichversion", "mpiexec.hydra"].iter().any(|program| bin.join(program).exists());
        let what = if is_mpich { "holds MPICH, which cannot load Open MPI components" } else { "holds no Open MPI" };
        bail!("{} {what}; {CURE}", prefix.display());
    };
    Ok(info.ancestors().nth(2).unwrap_or(prefix).into())
}

impl OpenMpi {
    /// Describes the Open MPI as it is configured, leaving out any component path in the environment.
    pub fn find(given: Option<&Path>) -> Result<Self> {
        let prefix = locate(given)?;
        let info = prefix.join("bin/ompi_info");
        let facts = tool::output(Command::new(&info).args(["--parsable", "--all"]).env_remove(COMPONENT_PATH))?;
        let fact = |name: &str| {
            field(&facts, name).with_context(|| format!("{} does not report {name}; {CURE}", info.display()))
        };
        let version = fact("ompi:version:full")?.to_owned();
        let line = match version.split('.').collect::<Vec<_>>()[..] {
            ["4", "1", ..] => Line::V4_1,
            ["5", "0", ..] => Line::V5_0,
            _ => bail!("Open MPI {version} in {} is not supported; {CURE}", prefix.display()),
        };
        ensure!(
            fact("option:dlopen")? == "yes",
            "the Open MPI in {} was built with --disable-dlopen and loads no components; rebuild it without that",
            prefix.display()
        );
        let libmpi = tool::linked_library(&info, "libmpi.so").ok_or_else(|| {
            anyhow!("the Open MPI in {} has no shared libmpi; rebuild it with --enable-shared", prefix.display())
        })?;
        // Debian's plain name follows an alternative, which can be MPICH.
        let launcher = Some(prefix.join("bin/mpirun.openmpi")).filter(|file| file.exists());
        let launcher = launcher.unwrap_or_else(|| prefix.join("bin/mpirun"));
        let components = Path::new(fact("path:pkglibdir")?);
        let components = components.canonicalize().unwrap_or_else(|_| components.into());
        Ok(Self { prefix, version, line, launcher, libmpi, components, facts })
    }

    /// Names an install for this Open MPI.
    pub fn title(&self) -> String {
        format!("osc-ucx {} for Open MPI {} in {}", VERSION, self.version, self.prefix.display())
    }

    /// The file name under which it loads the component.
    pub fn component_file(&self) -> &'static str {
        if self.line == Line::V4_1 { "mca_osc_ucx.so" } else { "mca_osc_ucxrs.so" }
    }

    /// The value of a framework's own parameter, and where it was set.
    pub fn setting(&self, framework: &str, name: &str) -> (&str, &str) {
        let get =
            |part: &str| field(&self.facts, &format!("mca:{framework}:base:param:{name}:{part}")).unwrap_or_default();
        (get("value"), get("source"))
    }

    /// If the configuration keeps the framework from opening the component, the setting that does so.
    pub fn exclusion(&self, framework: &str, component: &str) -> Option<String> {
        let (selection, source) = self.setting(framework, framework);
        let source = source.strip_prefix("file (").and_then(|file| file.strip_suffix(')')).unwrap_or(source);
        excludes(selection, component).then(|| format!("`{framework} = {selection}` ({source})"))
    }

    /// The libucp that libmpi itself links, so that every job has it loaded.
    pub fn built_in_ucx(&self) -> Option<PathBuf> {
        tool::linked_library(&self.libmpi, "libucp.so")
    }

    /// The libucp that this Open MPI was built with.
    pub fn ucx(&self) -> Option<PathBuf> {
        self.built_in_ucx().or_else(|| tool::linked_library(&self.components.join("mca_pml_ucx.so"), "libucp.so"))
    }

    /// The directory of PMIx's own components, which Open MPI 5 must be told when its component path is set.
    pub fn pmix_components(&self) -> PathBuf {
        let directory = tool::linked_library(&self.libmpi, "libpmix.so").map(|library| library.with_file_name("pmix"));
        directory.filter(|directory| directory.is_dir()).unwrap_or_default()
    }
}

fn field<'a>(facts: &'a str, name: &str) -> Option<&'a str> {
    facts.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(|value| value.trim_matches('"'))
}

fn excludes(selection: &str, component: &str) -> bool {
    let is_listed = selection.trim_start_matches('^').split(',').any(|name| name.trim() == component);
    !selection.is_empty() && is_listed == selection.starts_with('^')
}

#[cfg(test)]
mod tests {
    use super::excludes;

    #[test]
    fn selections() {
        assert!(["^ucx", "^pt2pt,ucx", "sm,rdma", "ucxrs"].iter().all(|selection| excludes(selection, "ucx")));
        assert!(!["", "ucx", "sm,ucx", "^sm", "^ucxrs"].iter().any(|selection| excludes(selection, "ucx")));
    }
}
