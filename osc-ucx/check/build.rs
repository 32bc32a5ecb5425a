//! Link options of the checker.

fn main() {
    // A program that is linked with the checker then takes the copy that `osc-ucx check` preloads.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libosc_ucx_check.so");
}
