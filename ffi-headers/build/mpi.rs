//! Finds Open MPI: under `OSC_UCX_WITH_OMPI`, else by the `mpicc` on PATH.

use std::process::Command;

pub fn bindings() -> bindgen::Builder {
    let mpicc = crate::setting("OSC_UCX_WITH_OMPI").map_or("mpicc".into(), |prefix| prefix.join("bin/mpicc"));
    let show = |what: &str| -> Vec<String> {
        let output = Command::new(&mpicc).arg(format!("--showme:{what}")).output().expect("Open MPI's mpicc runs");
        String::from_utf8_lossy(&output.stdout).split_whitespace().map(String::from).collect()
    };
    for directory in show("libdirs") {
        println!("cargo::rustc-link-search=native={directory}");
    }
    println!("cargo::rustc-link-lib=mpi");
    bindgen::Builder::default()
        .header_contents("host.h", "#include <mpi.h>\n")
        .clang_args(show("incdirs").iter().map(|directory| format!("-I{directory}")))
        .default_macro_constant_type(bindgen::MacroTypeVariation::Signed)
        .allowlist_function("PMPI_.*")
        .allowlist_var("(MPI|OMPI|ompi)_.*")
}
