//! The build script's options link the chosen Open MPI and UCX, though each prefix holds the other's library too.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const HEADERS: [(&str, &str); 4] = [
    ("mpi.h", ""),
    ("ucm/api/ucm.h", ""),
    ("ucp/api/ucp.h", ""),
    ("ucp/api/ucp_version.h", "#define UCP_API_MAJOR 1\n#define UCP_API_MINOR 12\n"),
];

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn link_empty_library(file: &Path) -> Command {
    let mut command = Command::new("cc");
    command.args(["-shared", "-nostdlib", "-Wl,--no-as-needed", "-x", "c", "/dev/null", "-o"]).arg(file);
    command
}

/// Fills `directory` with every library. Their sonames end in `owner`.
fn add_libraries(directory: &Path, owner: &str) {
    fs::create_dir_all(directory).unwrap();
    for library in ["libmpi.so", "libucp.so", "libucs.so", "libucm.so"] {
        output(link_empty_library(&directory.join(library)).arg(format!("-Wl,-soname,{library}.{owner}")));
    }
}

/// Makes a directory with the prefixes `the ompi` and `the ucx`.
fn hosts(test: &str) -> PathBuf {
    let work = Path::new(env!("CARGO_TARGET_TMPDIR")).join(test);
    let _ = fs::remove_dir_all(&work);
    for owner in ["ompi", "ucx"] {
        let prefix = work.join(format!("the {owner}"));
        add_libraries(&prefix.join("lib"), owner);
        for (header, text) in HEADERS {
            let header = prefix.join("include").join(header);
            fs::create_dir_all(header.parent().unwrap()).unwrap();
            fs::write(header, text).unwrap();
        }
    }
    work
}

/// Links as the build script tells cargo to, and returns the sonames that the result needs.
fn needed(work: &Path, ucx_libdir: &Path) -> Vec<String> {
    let mut script = Command::new(env!("BUILD_SCRIPT"));
    script.envs([("CARGO_FEATURE_MPI", "1"), ("CARGO_FEATURE_UCX", "1")]).env("OUT_DIR", work);
    script.env("OSC_UCX_WITH_OMPI", work.join("the ompi")).env("OSC_UCX_WITH_UCX", work.join("the ucx"));
    let directives = output(script.env("OSC_UCX_WITH_UCX_LIBDIR", ucx_libdir));
    let options = directives.lines().filter_map(|line| match line.split_once('=')? {
        ("cargo::rustc-link-search", directory) => Some(format!("-L{}", directory.trim_start_matches("native="))),
        ("cargo::rustc-link-lib", name) => Some(format!("-l{name}")),
        _ => None,
    });
    let linked = work.join("linked.so");
    output(link_empty_library(&linked).args(options));
    let headers = output(Command::new("objdump").arg("-p").arg(linked));
    let mut names: Vec<String> =
        headers.lines().filter_map(|line| Some(line.trim().strip_prefix("NEEDED")?.trim().into())).collect();
    names.sort();
    names
}

#[test]
fn each_library_comes_from_its_own_prefix() {
    let names = needed(&hosts("own-prefix"), Path::new(""));
    assert_eq!(names, ["libmpi.so.ompi", "libucm.so.ucx", "libucp.so.ucx", "libucs.so.ucx"]);
}

#[test]
fn ucx_libraries_can_lie_outside_its_prefix() {
    let work = hosts("ucx-libdir");
    add_libraries(&work.join("apart"), "apart");
    let names = needed(&work, &work.join("apart"));
    assert_eq!(names, ["libmpi.so.ompi", "libucm.so.apart", "libucp.so.apart", "libucs.so.apart"]);
}
