//! What kind of code a return address belongs to. Each address is looked up once.

use std::path::Path;
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

use rustc_hash::FxHashMap;

use crate::Site;
use crate::object::Object;

/// The files of Open MPI, its bindings and components, and of osc-ucx start so.
const MPI_FILES: [&str; 6] = ["libmpi.", "libmpi_", "libopen-", "libmca_", "mca_", "libosc_ucx"];
/// Source that is compiled into a program but is not its own: osc-ucx's bindings, and the system's and Rust's libraries.
const FOREIGN_SOURCE: [&str; 6] =
    ["/osc_ucx_notify.", "/osc_ucx_gpu.", "/osc_ucx_mpix.", "/usr/include/", "/rustc/", "/.cargo/registry/"];

#[derive(Clone)]
pub enum Frame {
    /// Open MPI or osc-ucx.
    Mpi,
    /// The Python interpreter, or a module that it calls MPI through.
    Python,
    /// Code that the program has called, and that has no line of the program's.
    Library(Arc<Site>),
    Program(Arc<Site>),
}

impl Frame {
    pub fn at(return_address: usize) -> Self {
        static KNOWN: LazyLock<RwLock<FxHashMap<usize, Frame>>> = LazyLock::new(RwLock::default);
        if let Some(frame) = KNOWN.read().unwrap_or_else(PoisonError::into_inner).get(&return_address) {
            return frame.clone();
        }
        let frame = Self::look_up(return_address);
        KNOWN.write().unwrap_or_else(PoisonError::into_inner).insert(return_address, frame.clone());
        frame
    }

    fn look_up(return_address: usize) -> Self {
        let Some(object) = Object::holding(return_address) else { return Self::Mpi };
        let name = Path::new(&object.file).file_name().unwrap_or_default().to_string_lossy();
        if MPI_FILES.iter().any(|start| name.starts_with(start)) {
            return Self::Mpi;
        }
        let is_binding = ["/mpi4py/", "/osc_ucx/", "/numpy/"].iter().any(|package| object.file.contains(package));
        if is_binding || name.starts_with("libpython") || name.starts_with("python") {
            return Self::Python;
        }
        let site = Arc::new(describe(return_address));
        // The C library often has line tables, which say nothing about the program.
        let is_foreign = is_foreign(&site.file) || name.starts_with("libc.so");
        if !is_foreign && (site.line.is_some() || object.is_executable) {
            Self::Program(site)
        } else {
            Self::Library(site)
        }
    }
}

fn is_foreign(file: &str) -> bool {
    FOREIGN_SOURCE.iter().any(|part| file.contains(part))
}

/// Of the functions that are inlined at the call, this takes the innermost that is the program's own.
pub fn describe(return_address: usize) -> Site {
    let Some(object) = Object::holding(return_address) else { return Site::default() };
    // The byte before a return address is part of the call.
    let address = return_address - 1 - object.bias;
    let mut site = Site { file: object.file, line: None, address, function: None };
    backtrace::resolve(std::ptr::without_provenance_mut(return_address), |symbol| {
        if site.line.is_some() && !is_foreign(&site.file) {
            return;
        }
        site.function = symbol.name().map(|name| format!("{name:#}"));
        if let (Some(file), Some(line)) = (symbol.filename(), symbol.lineno()) {
            site.file = file.to_string_lossy().into();
            site.line = Some(line);
            site.address = 0;
        }
    });
    site
}
