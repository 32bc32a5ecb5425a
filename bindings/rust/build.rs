//! Compiles the `MPIX_` calls into the crate, so that a program needs no file of osc-ucx to link or to start.

fn main() {
    const SOURCE: &str = "../../osc-ucx/mpix/osc_ucx_mpix.c";
    println!("cargo::rerun-if-changed={SOURCE}");
    cc::Build::new().file(SOURCE).compile("osc_ucx_mpix");
    println!("cargo::rustc-link-lib=dl");
}
