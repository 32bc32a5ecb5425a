//! The variables that make an Open MPI load a component from elsewhere, as `env.sh` and as a modulefile.
//!
//! They stay set when the user loads another MPI, and on a host where the install is gone or not mounted. So none names a
//! directory or a component of this Open MPI, and none needs a file of the install.

use std::path::{Path, PathBuf};

use super::agent;
use super::plan::Plan;
use super::quoting::{shell_word, tcl_word};
use crate::ompi::{COMPONENT_PATH, LONG_COMPONENT_PATH, Loading, SELECTION};

/// Where an install has its file for pkg-config.
pub const PKG_CONFIG: &str = "share/pkgconfig";

/// What `module help` says after the title.
const HELP: &str = "\
With this module loaded, plain mpirun runs MPI one-sided communication on osc-ucx.
Your own OMPI_MCA_osc is kept. To leave osc-ucx out of one job, pass --mca osc ^ucx,ucxrs.
To check it, run osc-ucx doctor. See also man osc-ucx and man osc-ucx-parameters.";

impl Plan<'_> {
    /// A selection that lets the component bid, if Open MPI's parameter files do not. It wins by its priority.
    /// A selection of `ucx` would stop the jobs of an Open MPI that has only the stock component, or none.
    fn selection(&self) -> Option<String> {
        self.ompi.own_exclusion()?;
        Some(allowing_ours(self.ompi.setting("osc", "osc").0))
    }

    /// Each search path, with a directory to put at its front. MANPATH is not among them, since it may be left unset.
    fn search_paths(&self) -> impl Iterator<Item = (&'static str, PathBuf)> {
        let programs = [&self.ompi.prefix, &self.base].map(|prefix| ("PATH", prefix.join("bin")));
        let programs = programs.into_iter().filter(|(_, directory)| directory != Path::new("/usr/bin"));
        programs.chain([("PKG_CONFIG_PATH", self.base.join(PKG_CONFIG))])
    }

    fn manuals(&self) -> PathBuf {
        self.base.join(super::manual::DIRECTORY)
    }

    /// For any POSIX shell. Sourcing it twice changes nothing.
    pub fn script(&self) -> String {
        let prepend = |name: &str, entry: &Path| {
            let entry = shell_word(&entry.to_string_lossy());
            format!(
                "case :${{{name}-}}: in *:{entry}:*) ;; *) export {name}={entry}\"${{{name}:+:${name}}}\" ;; esac\n"
            )
        };
        let mut text = format!("# {}. Source this file.\n", self.ompi.title());
        text.extend(self.search_paths().map(|(name, directory)| prepend(name, &directory)));
        // Without MANPATH, man looks beside each directory on PATH.
        text += &format!("[ -z \"${{MANPATH-}}\" ] || {}", prepend("MANPATH", &self.manuals()));
        text + &self.loading_script()
    }

    /// The lines of a script that make Open MPI's own `mpirun` run the component.
    fn loading_script(&self) -> String {
        let mut text = String::new();
        if self.ompi.loading == Loading::Preload {
            let (name, agent) = (self.ompi.agent_variable(), shell_word(&agent::command(&self.components)));
            text += "# mpirun starts each rank with this command, which preloads osc-ucx if the host has it.\n";
            text += &format!("osc_ucx_agent={agent}\n");
            text += &format!("case ${{{name}-}} in *\"$osc_ucx_agent\"*) ;; *)\n");
            text += &format!("    export {name}=\"$osc_ucx_agent${{{name}:+ ${name}}}\" ;;\nesac\n");
            text += "unset osc_ucx_agent\n";
        } else {
            let [own, system, configured] = self.path_arguments().map(|argument| shell_word(&argument));
            text += include_str!("component-path.sh");
            text += &format!("osc_ucx_path={configured}\n");
            text += &format!("osc_ucx_path=${{{LONG_COMPONENT_PATH}:-${{{COMPONENT_PATH}:-$osc_ucx_path}}}}\n");
            text += &format!("{LONG_COMPONENT_PATH}=$(osc_ucx_component_path {own} {system} \"$osc_ucx_path\")\n");
            text += &format!("export {LONG_COMPONENT_PATH}\nunset osc_ucx_path\nunset -f osc_ucx_component_path\n");
        }
        if let Some(selection) = self.selection() {
            text += &format!("[ \"${{{SELECTION}+set}}\" ] || export {SELECTION}={}\n", shell_word(&selection));
        }
        text
    }

    /// The install's directory of components, Open MPI's, and the component path for a user who has set none.
    fn path_arguments(&self) -> [String; 3] {
        let text = |directory: &Path| directory.to_string_lossy().into_owned();
        [text(&self.components), text(&self.ompi.components), self.ompi.portable_component_path()]
    }

    /// For Environment Modules and Lmod.
    pub fn modulefile(&self) -> String {
        let prepend = |name: &str, entry: &Path| format!("prepend-path {name} {}", tcl_word(&entry.to_string_lossy()));
        let title = self.ompi.title();
        let help = format!("{title}.\n{HELP}");
        let mut lines = vec![
            "#%Module1.0".into(),
            format!("proc ModulesHelp {{}} {{\n    puts stderr {}\n}}", tcl_word(&help)),
            format!("module-whatis {}", tcl_word(&title)),
            "conflict osc-ucx\n".into(),
            include_str!("modulefile.tcl").into(),
        ];
        lines.extend(self.search_paths().map(|(name, directory)| prepend(name, &directory)));
        lines.push(format!("if {{[info exists env(MANPATH)]}} {{\n    {}\n}}", prepend("MANPATH", &self.manuals())));
        if self.ompi.loading == Loading::Preload {
            let (name, agent) = (self.ompi.agent_variable(), tcl_word(&agent::command(&self.components)));
            lines.push(format!("set agent {agent}"));
            lines.push(format!("push {name} [string trimright \"$agent [given {name} {{}}]\"]"));
        } else {
            let [own, system, configured] = self.path_arguments().map(|argument| tcl_word(&argument));
            lines.push(format!("set path [given {LONG_COMPONENT_PATH} [given {COMPONENT_PATH} {configured}]]"));
            lines.push(format!("push {LONG_COMPONENT_PATH} [component-path {own} {system} $path]"));
        }
        if let Some(selection) = self.selection() {
            lines.push(format!("push {SELECTION} [given {SELECTION} {}]", tcl_word(&selection)));
        }
        lines.join("\n") + "\n"
    }

    /// An `mpirun` that needs no `env.sh`, for an Open MPI without dlopen.
    pub fn launcher(&self) -> String {
        let (title, mpirun) = (self.ompi.title(), shell_word(&self.ompi.launcher.to_string_lossy()));
        format!("#!/bin/sh\n# Runs mpirun with {title}.\n{}exec {mpirun} \"$@\"\n", self.loading_script())
    }
}

/// An exclusion list that keeps all that `selection` excludes by name, except this component.
fn allowing_ours(selection: &str) -> String {
    let excluded = selection.strip_prefix('^').unwrap_or_default().split(',').map(str::trim);
    let others: Vec<_> = excluded.filter(|name| !["", "ucx", "ucxrs"].contains(name)).collect();
    format!("^{}", if others.is_empty() { "none".into() } else { others.join(",") })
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
