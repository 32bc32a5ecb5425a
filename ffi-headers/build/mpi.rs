//! Finds Open MPI: under `OSC_UCX_WITH_OMPI`, else by the `mpicc` on PATH.

use std::path::{Path, PathBuf};
use std::process::{self, Command};

pub fn bindings() -> bindgen::Builder {
    let prefix = crate::setting::directory("OSC_UCX_WITH_OMPI");
    let [includes, libraries] = prefix.as_deref().and_then(plain_layout).unwrap_or_else(|| {
        ["incdirs", "libdirs"].map(|what| ask_wrapper(prefix.as_deref(), what).unwrap_or_else(|| not_found()))
    });
    for directory in libraries {
        println!("cargo::rustc-link-search=native={}", directory.display());
    }
    println!("cargo::rustc-link-lib=mpi");
    bindgen::Builder::default()
        .header_contents("host.h", "#include <mpi.h>\n")
        .clang_args(includes.iter().map(|directory| format!("-I{}", directory.display())))
        .default_macro_constant_type(bindgen::MacroTypeVariation::Signed)
        .allowlist_function("PMPI_.*")
        .allowlist_var("(MPI|OMPI|ompi)_.*")
}

/// The usual layout needs no wrapper, whose answer cannot hold a path with spaces.
fn plain_layout(prefix: &Path) -> Option<[Vec<PathBuf>; 2]> {
    let (include, lib) = (prefix.join("include"), prefix.join("lib"));
    (include.join("mpi.h").exists() && lib.join("libmpi.so").exists()).then(|| [vec![include], vec![lib]])
}

/// On Debian `mpicc` can be MPICH's, and Open MPI's then has a suffix.
fn ask_wrapper(prefix: Option<&Path>, what: &str) -> Option<Vec<PathBuf>> {
    ["mpicc", "mpicc.openmpi"].iter().find_map(|name| {
        let wrapper = prefix.map_or(name.into(), |prefix| prefix.join("bin").join(name));
        let output = Command::new(wrapper).arg(format!("--showme:{what}")).output().ok()?;
        output
            .status
            .success()
            .then(|| String::from_utf8_lossy(&output.stdout).split_whitespace().map(PathBuf::from).collect())
    })
}

fn not_found() -> ! {
    eprintln!(
        "error: Open MPI's mpicc was not found. Install its development package (libopenmpi-dev, openmpi-devel), \
         or set OSC_UCX_WITH_OMPI to its prefix."
    );
    process::exit(1)
}
