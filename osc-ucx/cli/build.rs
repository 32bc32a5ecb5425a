//! Builds the library of the `MPIX_` calls, which the command carries and installs.

use std::env;
use std::path::PathBuf;

fn main() {
    const SOURCE: &str = "../mpix/osc_ucx_mpix.c";
    const NAME: &str = "libosc_ucx_mpix.so";
    println!("cargo::rerun-if-changed={SOURCE}");
    let library = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it")).join(NAME);
    let mut compile = cc::Build::new().opt_level(2).debug(false).pic(true).get_compiler().to_command();
    // With no C library to link against, its symbols get no versions, so it loads under any glibc.
    compile.args(["-shared", "-nostdlib", "-fasynchronous-unwind-tables", &format!("-Wl,-soname,{NAME}"), SOURCE]);
    let status = compile.arg("-o").arg(library).status().expect("a C compiler is needed");
    assert!(status.success(), "{compile:?} failed");
}
