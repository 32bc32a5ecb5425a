//! Names the line of a program from which an MPI call was made, in C, C++, Fortran, Rust or Python.
//!
//! The crate is internal to osc-ucx, and its API may change in any release.
#![deny(missing_docs)]

mod frame;
#[allow(unsafe_code)]
mod object;
#[allow(unsafe_code)]
mod python;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use frame::Frame;

/// How far to look for a line above a library that has none.
const MOST_FRAMES: usize = 32;

/// A place in a program.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Site {
    /// The source file. For code without line tables, the executable or library.
    pub file: String,
    /// The line in the source file, if there are line tables.
    pub line: Option<u32>,
    /// Without a line, the address as `addr2line` takes it.
    pub address: usize,
    /// The function, if its name is known.
    pub function: Option<String>,
}

impl Site {
    /// Where the program made the call that this thread is in.
    ///
    /// That is the innermost frame outside Open MPI and osc-ucx. If it lies in a library without line tables, such as a
    /// coarray runtime, it is the first one above that has a line. Walking the stack takes a microsecond or two, and
    /// the first look at a file reads its line tables. In Python this takes the interpreter's lock, so hold no lock of
    /// your own.
    pub fn of_this_call() -> Arc<Self> {
        let (mut found, mut depth, mut is_python) = (None, 0, false);
        backtrace::trace(|frame| {
            depth += 1;
            let goes_on = match Frame::at(frame.ip().addr()) {
                Frame::Mpi => true,
                Frame::Python => {
                    is_python = true;
                    false
                }
                Frame::Library(site) => {
                    found.get_or_insert(site);
                    true
                }
                Frame::Program(site) => {
                    found = found.take().filter(|_| site.line.is_none()).or(Some(site));
                    false
                }
            };
            goes_on && depth < MOST_FRAMES
        });
        is_python.then(python::current_line).flatten().map(Arc::new).or(found).unwrap_or_default()
    }

    /// The same for a call that is known to return to `address`. If the program itself made it, this walks no stack.
    pub fn of_call_returning_to(address: usize) -> Arc<Self> {
        if let Frame::Program(site) = Frame::at(address) { site } else { Self::of_this_call() }
    }

    /// The call that returns to `address`, which may be over by now.
    pub fn returning_to(address: usize) -> Arc<Self> {
        match Frame::at(address) {
            Frame::Library(site) | Frame::Program(site) => site,
            Frame::Mpi | Frame::Python => Arc::new(frame::describe(address)),
        }
    }

    /// The file without its directory, and the line or address: `heat.c:42`, or `heat+0x1a2b`.
    pub fn short(&self) -> String {
        self.within(&Path::new(&self.file).file_name().unwrap_or_default().to_string_lossy())
    }

    fn within(&self, file: &str) -> String {
        match self.line {
            _ if file.is_empty() => "an unknown place".into(),
            Some(line) => format!("{file}:{line}"),
            None => format!("{file}+{:#x}", self.address),
        }
    }
}

/// As `/src/heat.c:42 (exchange)`.
impl fmt::Display for Site {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.within(&self.file))?;
        self.function.iter().try_for_each(|function| write!(out, " ({function})"))
    }
}
