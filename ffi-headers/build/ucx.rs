//! Finds UCX: under `OSC_UCX_WITH_UCX`, else by pkg-config.
//!
//! `OSC_UCX_WITH_UCX_LIBDIR` goes with the first, as Open MPI's `--with-ucx-libdir` goes with `--with-ucx`.

use std::path::{Path, PathBuf};

const OLDEST: &str = "1.12";
const HEADERS: &str = "#include <ucp/api/ucp.h>\n#include <ucm/api/ucm.h>\n";

struct Installation {
    includes: Vec<PathBuf>,
    libraries: PathBuf,
}

pub fn bindings() -> bindgen::Builder {
    let found = crate::setting::directory("OSC_UCX_WITH_UCX").map_or_else(by_pkg_config, |prefix| under(&prefix));
    let Installation { includes, libraries } = found.unwrap_or_else(|problem| {
        eprintln!("error: {problem}");
        std::process::exit(1)
    });
    println!("cargo::rustc-link-search=native={}", libraries.display());
    println!("cargo::metadata=ucx_libdir={}", libraries.display());
    for library in ["ucp", "ucs", "ucm"] {
        println!("cargo::rustc-link-lib={library}");
    }
    bindgen::Builder::default()
        .header_contents("ucx.h", HEADERS)
        .clang_args(includes.iter().map(|directory| format!("-I{}", directory.display())))
        .allowlist_item("(uc[psm]|UC[PSM])_.*")
}

fn under(prefix: &Path) -> Result<Installation, String> {
    let problem = |what: &str| format!("OSC_UCX_WITH_UCX={}: {what}", prefix.display());
    if !prefix.is_absolute() {
        return Err(problem("give an absolute path"));
    }
    let include = prefix.join("include");
    let version = std::fs::read_to_string(include.join("ucp/api/ucp_version.h"))
        .map_err(|error| problem(&format!("cannot read include/ucp/api/ucp_version.h: {error}")))?;
    let number = |name: &str| version.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u32>().ok());
    if (number("#define UCP_API_MAJOR"), number("#define UCP_API_MINOR")) < (Some(1), Some(12)) {
        return Err(problem(&format!("UCX {OLDEST} or later is needed")));
    }
    let multiarch = format!("lib/{}-linux-gnu", std::env::var("CARGO_CFG_TARGET_ARCH").unwrap_or_default());
    let candidates = match crate::setting::directory("OSC_UCX_WITH_UCX_LIBDIR") {
        Some(given) => vec![prefix.join(given)],
        None => ["lib", "lib64", &multiarch].map(|directory| prefix.join(directory)).into(),
    };
    let libraries = candidates
        .iter()
        .find(|directory| directory.join("libucp.so").exists())
        .cloned()
        .ok_or_else(|| problem(&format!("no libucp.so in {candidates:?}")))?;
    Ok(Installation { includes: vec![include], libraries })
}

fn by_pkg_config() -> Result<Installation, String> {
    let problem = |error: pkg_config::Error| {
        format!(
            "UCX {OLDEST} or later was not found. Install its development package (libucx-dev, ucx-devel), \
             or set OSC_UCX_WITH_UCX to its prefix.\n{error}"
        )
    };
    let found =
        pkg_config::Config::new().atleast_version(OLDEST).cargo_metadata(false).probe("ucx").map_err(problem)?;
    let libraries = pkg_config::get_variable("ucx", "libdir").map_err(problem)?.replace("\\ ", " ").into();
    Ok(Installation { includes: found.include_paths, libraries })
}
