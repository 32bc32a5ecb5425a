//! `osc-ucx check`: runs one rank of a program under the race checker, or prints the flags to build it with.

use std::ffi::OsString;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitCode};
use std::sync::Arc;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use lexopt::Arg::{Long, Short, Value};
use lexopt::Parser;
use osc_race::Suppressions;
use osc_race::launch::{FINISHED, FOUND, STARTED, STATUS_VARIABLE, SUPPRESSIONS_VARIABLE, WRAPPED};
use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL, SIGTERM, SIGUSR1, SIGUSR2};

use crate::tool;

/// The checker's files, under the base of an install or an archive.
pub const LIBRARY: &str = "lib/libosc_ucx_check.so";
pub const SPECS: &str = "share/osc-ucx/check.specs";

const SYNCHRONOUS: &str = "OMPI_MCA_osc_ucx_synchronous";
const STATUS_FOUND: u8 = 66;
const STATUS_UNCHECKED: u8 = 67;
/// The kernel takes no longer variable.
const LONGEST_RULES: usize = 120 << 10;

#[derive(Debug, Default, PartialEq)]
pub struct Request {
    wants_cflags: bool,
    wants_libs: bool,
    suppressions: Vec<PathBuf>,
    program: Vec<OsString>,
}

impl Request {
    /// `None` asks for help.
    pub fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        let mut request = Self::default();
        while let Some(argument) = parser.next()? {
            match argument {
                Short('h') | Long("help") => return Ok(None),
                Long("cflags") => request.wants_cflags = true,
                Long("libs") => request.wants_libs = true,
                Long("suppress") => request.suppressions.push(parser.value()?.into()),
                Value(program) => request.program = [program].into_iter().chain(parser.raw_args()?).collect(),
                _ => bail!(argument.unexpected()),
            }
        }
        let wants_flags = request.wants_cflags || request.wants_libs;
        ensure!(wants_flags == request.program.is_empty(), "check needs either a program, or --cflags or --libs");
        Ok(Some(request))
    }
}

/// One of the checker's files: that of this command's install, or else the checkout's, relative to its build directory.
fn own_file(installed: &str, in_checkout: &str) -> Result<PathBuf> {
    let directory = env::current_exe()?.with_file_name("");
    let places = [directory.join("..").join(installed), directory.join(in_checkout)];
    places.iter().find_map(|place| place.canonicalize().ok()).with_context(|| {
        format!(
            "{installed} is not installed beside this command. In a checkout, run `cargo build --release -p osc-check`"
        )
    })
}

pub fn library() -> Result<PathBuf> {
    own_file(LIBRARY, "libosc_ucx_check.so")
}

/// One set of flags serves all three compilers, since each ignores or drops those of the others.
///
/// Only the compiler proper gets `-fsanitize=thread`, as its driver would also link the sanitizer's own library. GCC
/// and gfortran take it from the specs, and Clang as an option of the preprocessor. Clang's sanitizer overlooks the
/// elements of arrays on the stack, so there loads and stores come from its coverage hooks.
fn cflags() -> Result<Vec<String>> {
    const FLAGS: &str = "-g -fno-plt -Wno-unused-command-line-argument \
        -Wp,-fsanitize=thread,-fno-builtin-memcpy,-fno-builtin-memmove,-fno-builtin-memset \
        -Xclang -fsanitize-coverage-type=1 -Xclang -fsanitize-coverage-trace-loads \
        -Xclang -fsanitize-coverage-trace-stores -Xclang -mllvm -Xclang -tsan-instrument-memory-accesses=0";
    let specs = format!("-specs={}", own_file(SPECS, "../../osc-ucx/check/check.specs")?.display());
    Ok([&*specs].into_iter().chain(FLAGS.split_whitespace()).map(String::from).collect())
}

fn libs() -> Result<Vec<String>> {
    let library = library()?;
    let wraps: String = WRAPPED.split_whitespace().map(|name| format!(",--wrap={name}")).collect();
    let directory = library.parent().unwrap_or(&library).display();
    Ok(vec![library.display().to_string(), format!("-Wl,-rpath,{directory}"), format!("-Wl{wraps}")])
}

/// As pkg-config does it, so that usual paths work in `$(...)`, and all others in a makefile.
fn escaped(flag: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_=,./+:@%".contains(c);
    flag.chars().flat_map(|c| (!is_plain(c)).then_some('\\').into_iter().chain([c])).collect()
}

pub fn run(request: &Request) -> Result<ExitCode> {
    let Some((program, arguments)) = request.program.split_first() else {
        let flags = [request.wants_cflags.then(cflags), request.wants_libs.then(libs)].into_iter().flatten();
        let flags = flags.collect::<Result<Vec<_>>>()?.concat();
        tool::say(flags.iter().map(|flag| escaped(flag)).collect::<Vec<_>>().join(" "));
        return Ok(ExitCode::SUCCESS);
    };
    let rules = request.suppressions.iter().map(|file| rules_in(file)).collect::<Result<Vec<_>>>()?.join("\n");
    ensure!(
        rules.len() <= LONGEST_RULES,
        "the suppression files have more than {LONGEST_RULES} bytes; use * in the rules"
    );
    let mut marks = tempfile::tempfile().context("cannot make a temporary file")?;
    // mpirun also finds a program in the working directory.
    let here = Path::new(".").join(program);
    let is_only_here = here.is_file() && tool::on_path(&program.to_string_lossy()).is_none();
    let mut command = Command::new(if is_only_here { here.as_os_str() } else { program });
    command.args(arguments).env(SUPPRESSIONS_VARIABLE, rules);
    command.env(STATUS_VARIABLE, format!("/proc/{}/fd/{}", process::id(), marks.as_raw_fd()));
    // A result that is there when its call returns can be watched for changes. A racy program also runs to its end so.
    command.env(SYNCHRONOUS, env::var_os(SYNCHRONOUS).unwrap_or("true".into()));
    preload(&mut command, &library()?);
    // Launchers signal the whole process group, so the program gets these too, and its end is awaited.
    for signal in [SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    let status = command.status().with_context(|| format!("cannot run {}", program.display()))?;
    let mut left = String::new();
    marks.read_to_string(&mut left)?;

    let own_status = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8;
    let was_stopped = status.signal().is_some_and(|signal| [SIGHUP, SIGINT, SIGTERM, SIGKILL].contains(&signal));
    if !left.contains(STARTED) && !was_stopped {
        eprintln!(
            "osc-ucx check: nothing was checked: {} has not called MPI_Init of a shared Open MPI",
            program.display()
        );
    } else if !left.contains(FINISHED) && !was_stopped {
        eprintln!("osc-ucx check: not checked: the last accesses of a rank that has ended before MPI_Finalize");
    }
    Ok(ExitCode::from(match own_status {
        0 if left.contains(FOUND) => STATUS_FOUND,
        0 if !left.contains(FINISHED) => STATUS_UNCHECKED,
        _ => own_status,
    }))
}

fn rules_in(file: &Path) -> Result<String> {
    let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!text.contains('\0'), "{} is not a text in UTF-8, and has no byte-order mark", file.display());
    text.parse::<Suppressions>().map_err(|problem| anyhow!("{}: {problem}", file.display()))?;
    Ok(text.into())
}

fn preload(command: &mut Command, library: &Path) {
    let mut prepend = |variable: &str, entry: &std::ffi::OsStr| {
        let entries = [Some(entry.into()), env::var_os(variable).filter(|old| !old.is_empty())];
        command.env(variable, entries.into_iter().flatten().collect::<Vec<OsString>>().join(":".as_ref()));
    };
    // A space separates the entries of LD_PRELOAD, but not those of the search path.
    match library.parent().zip(library.file_name()).filter(|_| library.to_string_lossy().contains(' ')) {
        Some((directory, name)) => {
            prepend("LD_LIBRARY_PATH", directory.as_ref());
            prepend("LD_PRELOAD", name);
        }
        None => prepend("LD_PRELOAD", library.as_ref()),
    }
    // AddressSanitizer would refuse to start behind another library.
    prepend("ASAN_OPTIONS", "verify_asan_link_order=0".as_ref());
}
