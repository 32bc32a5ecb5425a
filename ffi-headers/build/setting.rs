//! The environment variables that steer the build.

use std::{env, path::PathBuf};

/// The directory that the variable names. A change of it makes cargo run the build script again.
pub fn directory(name: &str) -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn out_dir() -> PathBuf {
    env::var_os("OUT_DIR").expect("cargo sets OUT_DIR").into()
}
