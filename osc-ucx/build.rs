//! Link options of the component.

use std::env;
use std::path::Path;

fn main() {
    // Open MPI unloads components at finalize, but thread-local destructors and attribute callbacks can run later.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // The installer puts a link to the chosen UCX there, or the bundled one. A search path serves only direct
    // dependencies, so each UCX library is made one.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-rpath,$ORIGIN/osc-ucx/ucx");
    println!("cargo::rustc-link-arg-cdylib=-Wl,--push-state,--no-as-needed,-luct,-lucs,-lucm,--pop-state");
    let ucx = env::var("DEP_OSC_UCX_HOSTS_UCX_LIBDIR").unwrap_or_default();
    if !ucx.is_empty() && !is_searched_by_default(Path::new(&ucx)) {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{ucx}");
    }
    // A link to libmpi's directory, for a process that has not loaded it: version 6's `ompi_info`, a program of the
    // standard ABI, or any that preloads the component. It comes last, since that directory may hold another UCX.
    println!("cargo::rustc-link-arg=-Wl,-rpath,$ORIGIN/osc-ucx/mpi");
}

fn is_searched_by_default(directory: &Path) -> bool {
    let is_multiarch = directory.to_string_lossy().ends_with("-linux-gnu");
    let base = directory.parent().filter(|_| is_multiarch).unwrap_or(directory);
    ["/lib", "/lib64", "/usr/lib", "/usr/lib64"].iter().any(|system| base == Path::new(system))
}
