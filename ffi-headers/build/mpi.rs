//! Finds Open MPI: under `OSC_UCX_WITH_OMPI`, else by the `mpicc` on PATH.

use std::fs;
use std::path::{self, Path, PathBuf};
use std::process::{self, Command};

pub fn bindings() -> bindgen::Builder {
    let prefix = crate::setting::directory("OSC_UCX_WITH_OMPI");
    let [includes, libraries] = prefix.as_deref().and_then(plain_layout).unwrap_or_else(|| {
        ["incdirs", "libdirs"].map(|what| ask_wrapper(prefix.as_deref(), what).unwrap_or_else(|| not_found()))
    });
    link(&libraries);
    bindgen::Builder::default()
        .header_contents("host.h", "#include <mpi.h>\n")
        .clang_args(includes.iter().map(|directory| format!("-I{}", directory.display())))
        .default_macro_constant_type(bindgen::MacroTypeVariation::Signed)
        .allowlist_function("PMPI_.*|OMPI_C_MPI_COMM_NULL_COPY_FN")
        .allowlist_var("(MPI|OMPI|ompi)_.*")
}

/// Links this Open MPI's libmpi by its path, through a linker script with a name of its own.
///
/// No order of `-L` options is right: UCX's directory can hold another libmpi, and Open MPI's another UCX.
fn link(directories: &[PathBuf]) {
    let found = directories.iter().map(|directory| directory.join("libmpi.so")).find(|file| file.exists());
    // The wrapper names no directory that the linker searches by itself.
    let Some(libmpi) = found else { return println!("cargo::rustc-link-lib=mpi") };
    let script = format!("INPUT(\"{}\")\n", path::absolute(libmpi).expect("the path is not empty").display());
    fs::write(crate::setting::out_dir().join("libchosen_mpi.so"), script).expect("OUT_DIR is writable");
    println!("cargo::rustc-link-search=native={}", crate::setting::out_dir().display());
    println!("cargo::rustc-link-lib=chosen_mpi");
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
