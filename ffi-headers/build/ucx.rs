//! Finds UCX: under `OSC_UCX_WITH_UCX`, else by pkg-config.

pub fn bindings() -> bindgen::Builder {
    let (includes, libraries) = match crate::setting("OSC_UCX_WITH_UCX") {
        Some(prefix) => (vec![prefix.join("include")], vec![prefix.join("lib")]),
        None => {
            let found = pkg_config::Config::new().cargo_metadata(false).probe("ucx").expect("pkg-config finds ucx");
            (found.include_paths, found.link_paths)
        }
    };
    for directory in libraries {
        println!("cargo::rustc-link-search=native={}", directory.display());
    }
    for library in ["ucp", "ucs", "ucm"] {
        println!("cargo::rustc-link-lib={library}");
    }
    bindgen::Builder::default()
        .header_contents("ucx.h", "#include <ucp/api/ucp.h>\n#include <ucm/api/ucm.h>\n")
        .clang_args(includes.iter().map(|directory| format!("-I{}", directory.display())))
        .allowlist_item("(?i)uc[psm]_.*")
}
