//! Makes this crate's tests and examples load the UCX that they were built against.

fn main() {
    let directory = std::env::var("DEP_OSC_UCX_HOSTS_UCX_LIBDIR").expect("ffi-headers exports the directory");
    for argument in ["-Xlinker", "-rpath", "-Xlinker", &directory] {
        println!("cargo::rustc-link-arg={argument}");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
