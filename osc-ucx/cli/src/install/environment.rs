//! The variables that make an Open MPI load a component from elsewhere, as `env.sh` and as a modulefile.

use std::path::Path;

use crate::ompi::{COMPONENT_PATH, Line, OpenMpi};

const USER_COMPONENTS: &str = "/.openmpi/components";

pub struct Environment<'a> {
    ompi: &'a OpenMpi,
    components: String,
    /// The component path that Open MPI has anyway, less the installing user's own directory.
    others: String,
    /// Variables to set unless the user has.
    defaults: Vec<(&'static str, String)>,
}

impl<'a> Environment<'a> {
    pub fn new(ompi: &'a OpenMpi, components: &Path) -> Self {
        let (path, _) = ompi.setting("mca", "mca_base_component_path");
        let others: Vec<_> = path.split(':').filter(|entry| !entry.ends_with(USER_COMPONENTS)).collect();
        let mut defaults = vec![("OMPI_MCA_osc", "ucx".into())];
        if ompi.line == Line::V5_0 {
            // Else Open MPI hands its own path to PMIx, which warns of every file in it.
            defaults.push(("PMIX_MCA_mca_base_component_path", ompi.pmix_components().to_string_lossy().into()));
        }
        Self { ompi, components: components.to_string_lossy().into(), others: others.join(":"), defaults }
    }

    pub fn variables(&self) -> Vec<(&'static str, String)> {
        [vec![(COMPONENT_PATH, format!("{}:{}", self.components, self.others))], self.defaults.clone()].concat()
    }

    /// The directories to put on PATH: the component works only with the `mpirun` that it was installed for.
    fn path(&self, programs: &Path) -> Vec<String> {
        let directories = [self.ompi.prefix.join("bin"), programs.into()];
        directories
            .iter()
            .filter(|directory| *directory != Path::new("/usr/bin"))
            .map(|directory| directory.to_string_lossy().into())
            .collect()
    }

    /// For any POSIX shell. Sourcing it twice changes nothing.
    pub fn script(&self, programs: &Path) -> String {
        let prepend = |name: &str, entry: &str| {
            let entry = shell_word(entry);
            format!("case :${{{name}-}}: in *:{entry}:*) ;; *) export {name}={entry}\":${name}\" ;; esac\n")
        };
        let default = |name: &str, value: String| format!("[ \"${{{name}+set}}\" ] || export {name}={value}\n");
        let mut text = format!("# {}. Source this file.\n", self.ompi.title());
        text.extend(self.path(programs).iter().map(|directory| prepend("PATH", directory)));
        text += &default(COMPONENT_PATH, format!("{}\":${{HOME-}}{USER_COMPONENTS}\"", shell_word(&self.others)));
        text += &prepend(COMPONENT_PATH, &self.components);
        text.extend(self.defaults.iter().map(|(name, value)| default(name, shell_word(value))));
        text
    }

    /// For Environment Modules and Lmod.
    pub fn modulefile(&self, programs: &Path) -> String {
        let mut text = format!("#%Module1.0\nmodule-whatis {}\nconflict osc-ucx\n", tcl_word(&self.ompi.title()));
        text.extend(self.path(programs).iter().map(|directory| format!("prepend-path PATH {}\n", tcl_word(directory))));
        text += &format!("prepend-path {COMPONENT_PATH} {}\n", tcl_word(&self.components));
        text += &format!("append-path {COMPONENT_PATH} {}\n", tcl_word(&self.others));
        text +=
            &format!("if {{[info exists env(HOME)]}} {{append-path {COMPONENT_PATH} $env(HOME){USER_COMPONENTS}}}\n");
        text.extend(self.defaults.iter().map(|(name, value)| format!("setenv {name} {}\n", tcl_word(value))));
        text
    }
}

pub fn shell_word(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

fn tcl_word(text: &str) -> String {
    let escaped =
        ['\\', '"', '$', '[', ']'].iter().fold(text.to_owned(), |text, c| text.replace(*c, &format!("\\{c}")));
    format!("\"{escaped}\"")
}
