//! The files that depend on no Open MPI, and that work wherever their common base is moved.

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result};

use super::file::Content;
use super::site::Files;
use super::{build, environment, manual};
use crate::check;
use crate::options::Options;

/// What programs that use the `MPIX_` calls are built with.
const INCLUDES: [(&str, &str); 3] = [
    ("osc_ucx_gpu.h", include_str!("../../../include/osc_ucx_gpu.h")),
    ("osc_ucx_notify.h", include_str!("../../../include/osc_ucx_notify.h")),
    ("osc_ucx_notify.f90", include_str!("../../../include/osc_ucx_notify.f90")),
];
const MPIX_LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libosc_ucx_mpix.so"));
/// The checkout's, which lies beside the headers and names the library's source.
const PACKAGE: &str = include_str!("../../../include/osc-ucx.pc");

/// The command, its manual, and all that a program needs for the `MPIX_` calls.
pub fn product(base: &Path) -> Result<Files> {
    let mut files = vec![(base.join("bin/osc-ucx"), Content::program(fs::read(env::current_exe()?)?))];
    for (page, text) in manual::pages() {
        files.push((base.join(manual::DIRECTORY).join(page), Content::text(text)));
    }
    files.push((base.join("lib/libosc_ucx_mpix.so"), Content::program(MPIX_LIBRARY.into())));
    files.extend(INCLUDES.map(|(name, text)| (base.join("include").join(name), Content::text(text.into()))));
    files.push((base.join(environment::PKG_CONFIG).join("osc-ucx.pc"), Content::text(installed_package())));
    Ok(files)
}

pub fn checker(base: &Path, library: Vec<u8>) -> Files {
    let specs = Content::text(include_str!("../../../check/check.specs").into());
    vec![(base.join(check::LIBRARY), Content::program(library)), (base.join(check::SPECS), specs)]
}

/// `osc-ucx files`.
pub fn write(base: &Path, options: &Options) -> Result<()> {
    let mut files = product(base)?;
    files.push((base.join("lib/libosc_ucx.so"), Content::program(build::ready_made_component(options)?)));
    files.extend(checker(base, fs::read(check::library()?)?));
    files.iter().try_for_each(|(path, content)| {
        fs::create_dir_all(path.parent().unwrap_or(base))
            .and_then(|()| content.write(path))
            .with_context(|| format!("cannot write {}", path.display()))
    })
}

fn installed_package() -> String {
    PACKAGE
        .replacen("includedir=${pcfiledir}", "libdir=${pcfiledir}/../../lib\nincludedir=${pcfiledir}/../../include", 1)
        .replacen("-fPIC ${pcfiledir}/../mpix/osc_ucx_mpix.c", "-L${libdir} -Wl,-rpath,${libdir} -losc_ucx_mpix", 1)
}

#[test]
fn the_pkg_config_file_has_the_version_and_the_library() {
    let package = installed_package();
    assert!(package.contains(&format!("\nVersion: {}\n", crate::version::VERSION)));
    assert!(package.starts_with("libdir=") && package.contains(" -losc_ucx_mpix "), "{package}");
}
