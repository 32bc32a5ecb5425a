//! The variables that make an Open MPI load a component from elsewhere, as `env.sh` and as a modulefile.
//!
//! They stay set when the user loads another MPI, so none names a directory or a component of this Open MPI.

use std::path::{Path, PathBuf};

use crate::ompi::{COMPONENT_PATH, LONG_COMPONENT_PATH, Loading, OpenMpi, SELECTION};

/// Where an install has its file for pkg-config.
pub const PKG_CONFIG: &str = "share/pkgconfig";

pub struct Environment<'a> {
    ompi: &'a OpenMpi,
    base: &'a Path,
    components: &'a Path,
}

impl<'a> Environment<'a> {
    pub fn new(ompi: &'a OpenMpi, base: &'a Path, components: &'a Path) -> Self {
        Self { ompi, base, components }
    }

    /// The whole component path, for a user who has set none.
    pub fn component_path(&self) -> String {
        format!("{}:{}", self.components.display(), self.ompi.portable_component_path())
    }

    /// A selection that lets the component bid, if Open MPI's parameter files do not. It wins by its priority.
    /// A selection of `ucx` would stop the jobs of an Open MPI that has only the stock component, or none.
    fn selection(&self) -> Option<String> {
        self.ompi.exclusion("osc", self.ompi.component_name())?;
        Some(allowing_ours(self.ompi.setting("osc", "osc").0))
    }

    /// The directories to put on PATH, the last one first.
    fn path(&self) -> Vec<PathBuf> {
        let launchers = self.ompi.launchers(self.components);
        let directories = [self.ompi.prefix.join("bin"), self.base.join("bin")].into_iter().chain(launchers);
        directories.filter(|directory| directory != Path::new("/usr/bin")).collect()
    }

    fn manuals(&self) -> PathBuf {
        self.base.join(super::manual::DIRECTORY)
    }

    fn packages(&self) -> PathBuf {
        self.base.join(PKG_CONFIG)
    }

    /// For any POSIX shell. Sourcing it twice changes nothing.
    pub fn script(&self) -> String {
        let prepend = |name: &str, entry: &Path| {
            let entry = shell_word(&entry.to_string_lossy());
            format!(
                "case :${{{name}-}}: in *:{entry}:*) ;; *) export {name}={entry}\"${{{name}:+:${name}}}\" ;; esac\n"
            )
        };
        let default = |name: &str, value: &str| format!("[ \"${{{name}+set}}\" ] || export {name}={value}\n");
        let mut text = format!("# {}. Source this file.\n", self.ompi.title());
        text.extend(self.path().iter().map(|directory| prepend("PATH", directory)));
        text += &prepend("PKG_CONFIG_PATH", &self.packages());
        // Without MANPATH, man looks beside each directory on PATH.
        text += &format!("[ -z \"${{MANPATH-}}\" ] || {}", prepend("MANPATH", &self.manuals()));
        if self.ompi.loading != Loading::Preload {
            let others = shell_word(&self.ompi.portable_component_path());
            text += &format!("[ -z \"${{{COMPONENT_PATH}-}}\" ] || ");
            text += &format!("export {LONG_COMPONENT_PATH}=\"${{{LONG_COMPONENT_PATH}-${COMPONENT_PATH}}}\"\n");
            text += &default(LONG_COMPONENT_PATH, &others);
            text += &prepend(LONG_COMPONENT_PATH, self.components);
            text.extend(self.selection().map(|selection| default(SELECTION, &shell_word(&selection))));
        }
        text
    }

    /// For Environment Modules and Lmod.
    pub fn modulefile(&self) -> String {
        let prepend = |name: &str, entry: &Path| format!("prepend-path {name} {}", tcl_word(&entry.to_string_lossy()));
        let mut lines = vec![
            "#%Module1.0".into(),
            format!("module-whatis {}", tcl_word(&self.ompi.title())),
            "conflict osc-ucx".into(),
        ];
        lines.extend(self.path().iter().map(|directory| prepend("PATH", directory)));
        lines.push(prepend("PKG_CONFIG_PATH", &self.packages()));
        lines.push(format!("if {{[info exists env(MANPATH)]}} {{\n    {}\n}}", prepend("MANPATH", &self.manuals())));
        if self.ompi.loading != Loading::Preload {
            lines.extend([
                prepend(LONG_COMPONENT_PATH, self.components),
                format!("if {{[info exists env({COMPONENT_PATH})]}} {{"),
                format!("    append-path {LONG_COMPONENT_PATH} $env({COMPONENT_PATH})"),
                "} else {".into(),
                format!("    append-path {LONG_COMPONENT_PATH} {}", tcl_word(&self.ompi.portable_component_path())),
                "}".into(),
            ]);
            lines.extend(self.selection().map(|selection| format!("setenv {SELECTION} {}", tcl_word(&selection))));
        }
        lines.join("\n") + "\n"
    }
}

/// An `mpirun` that has `../preload` start each rank, on any host.
pub fn launcher(ompi: &OpenMpi) -> String {
    let agent = if ompi.major < 5 { "OMPI_MCA_orte_fork_agent" } else { "PRTE_MCA_odls_base_exec_agent" };
    format!(
        r#"#!/bin/sh
# Runs mpirun with {title}.
preload=$(dirname "$(dirname "$(realpath "$0")")")/preload
export {agent}="$preload${{{agent}:+ ${agent}}}"
export {SELECTION}="${{{SELECTION}-ucx}}"
exec {mpirun} "$@"
"#,
        title = ompi.title(),
        mpirun = shell_word(&ompi.launcher.to_string_lossy())
    )
}

/// An exclusion list that keeps all that `selection` excludes by name, except this component.
fn allowing_ours(selection: &str) -> String {
    let excluded = selection.strip_prefix('^').unwrap_or_default().split(',').map(str::trim);
    let others: Vec<_> = excluded.filter(|name| !["", "ucx", "ucxrs"].contains(name)).collect();
    format!("^{}", if others.is_empty() { "none".into() } else { others.join(",") })
}

pub fn shell_word(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

fn tcl_word(text: &str) -> String {
    let escaped = ['\\', '"', '$', '[', ']', '{', '}']
        .iter()
        .fold(text.to_owned(), |text, c| text.replace(*c, &format!("\\{c}")));
    format!("\"{escaped}\"")
}

#[cfg(test)]
mod tests {
    use super::allowing_ours;

    #[test]
    fn the_selection_requires_no_component() {
        for (configured, wanted) in [("^ucx,pt2pt", "^pt2pt"), ("^ucx", "^none"), ("sm,rdma", "^none")] {
            assert_eq!(allowing_ours(configured), wanted);
        }
    }
}
