//! Generates the bindings from the headers of the site's own UCX and Open MPI.

mod mpi;
mod setting;
mod ucx;

use std::env;

fn main() {
    // For tests/linking.rs, which runs it on made-up hosts.
    println!("cargo::rustc-env=BUILD_SCRIPT={}", env::args().next().unwrap_or_default());
    if env::var_os("CARGO_FEATURE_UCX").is_some() {
        generate("ucx.rs", ucx::bindings());
    }
    if env::var_os("CARGO_FEATURE_MPI").is_some() {
        generate("mpi.rs", mpi::bindings());
    }
}

/// Enums stay integers: newer libraries return values that older headers lack.
fn generate(file: &str, builder: bindgen::Builder) {
    builder
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()
        .unwrap_or_else(|error| panic!("cannot generate {file}: {error}"))
        .write_to_file(setting::out_dir().join(file))
        .expect("OUT_DIR is writable");
}
