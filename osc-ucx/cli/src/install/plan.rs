//! Which files an install consists of.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::agent::START_RANK;
use super::file::Content;
use super::portable;
use super::site::{Files, STATE};
use crate::ompi::{Loading, OpenMpi};
use crate::ucx::Ucx;
use crate::version::VERSION;

pub const SCRIPT: &str = "env.sh";
pub const MODULES: &str = "modulefiles";
/// Where the component looks for UCX first, relative to its own directory; `osc-ucx/build.rs` sets that.
const OWN_UCX: &str = "osc-ucx/ucx";
/// The same for libmpi.
const OWN_MPI: &str = "osc-ucx/mpi";
pub const PRELOAD: &str = "osc-ucx/preload";

pub struct Plan<'a> {
    pub ompi: &'a OpenMpi,
    pub base: PathBuf,
    pub components: PathBuf,
    /// In an order that never leaves Open MPI a component that lacks a part.
    pub files: Files,
}

impl<'a> Plan<'a> {
    pub fn new(ompi: &'a OpenMpi, prefix: Option<&Path>) -> Result<Self> {
        let base = prefix.unwrap_or(&ompi.prefix).to_owned();
        let components = prefix.map_or(ompi.components.clone(), |prefix| prefix.join(STATE).join("components"));
        ensure!(
            prefix.is_none_or(|prefix| !prefix.to_string_lossy().contains(':')),
            "--prefix cannot hold a colon, which separates the entries of a search path"
        );
        ensure!(
            ompi.loading != Loading::Preload || !components.to_string_lossy().contains([' ', ':']),
            "this Open MPI needs the component preloaded, and LD_PRELOAD cannot name {}; give a --prefix without a \
             space or colon",
            components.display()
        );
        Ok(Self { ompi, base, components, files: Vec::new() })
    }

    pub fn is_in_place(&self) -> bool {
        self.components == self.ompi.components
    }

    pub fn library(&self) -> PathBuf {
        self.components.join(self.ompi.component_file())
    }

    /// Makes the component find `ucx`, from a copy if its own place is a build directory.
    pub fn add_ucx(&mut self, ucx: &Ucx, copy: bool) -> Result<()> {
        let own = self.components.join(OWN_UCX);
        if !copy {
            self.files.extend((!ucx.is_system()).then(|| (own, Content::Link(ucx.directory().into()))));
            return Ok(());
        }
        // UCX loads its modules from `ucx` beside its libraries.
        for directory in ["", "ucx"] {
            for entry in fs::read_dir(ucx.directory().join(directory))? {
                let entry = entry?;
                if entry.file_name().as_encoded_bytes().ends_with(b".so.0") {
                    self.add_program(own.join(directory).join(entry.file_name()), fs::read(entry.path())?);
                }
            }
        }
        Ok(())
    }

    pub fn add_product(&mut self, library: &[u8]) -> Result<()> {
        self.files.extend(portable::product(&self.base)?);
        let ompi = self.ompi;
        // Only there is the component loaded into processes that have no libmpi yet.
        if (ompi.major >= 6 || ompi.loading == Loading::Preload) && ompi.prefix != Path::new("/usr") {
            self.add_link(self.components.join(OWN_MPI), ompi.libmpi.parent().unwrap_or(&ompi.libmpi));
        }
        self.add_program(self.library(), library.into());
        if ompi.loading == Loading::Alias {
            let hook = self.components.join("mca_hook_ucxrs.so");
            if self.is_in_place() {
                // Open MPI loads nothing from a directory that holds a dangling link, so its own must never get one.
                self.add_program(hook, library.into());
            } else {
                self.add_link(hook, ompi.component_file());
            }
        }
        if let Some(launchers) = ompi.launchers(&self.components) {
            self.add_program(self.components.join(PRELOAD), include_bytes!("preload.sh").into());
            self.add_program(self.components.join(START_RANK), include_bytes!("start-rank.sh").into());
            // Tools know an Open MPI by the ompi_info beside its mpirun.
            self.add_link(launchers.join("ompi_info"), ompi.prefix.join("bin/ompi_info"));
            self.add_program(launchers.join("mpirun"), self.launcher().into());
            self.add_link(launchers.join("mpiexec"), "mpirun");
        }
        if !self.is_in_place() {
            let module = self.base.join(MODULES).join("osc-ucx").join(VERSION);
            self.files.push((self.base.join(SCRIPT), Content::text(self.script())));
            self.files.push((module, Content::text(self.modulefile())));
        }
        Ok(())
    }

    pub fn add_checker(&mut self, library: Vec<u8>) {
        self.files.extend(portable::checker(&self.base, library));
    }

    fn add_link(&mut self, path: PathBuf, target: impl Into<PathBuf>) {
        self.files.push((path, Content::Link(target.into())));
    }

    fn add_program(&mut self, path: PathBuf, bytes: Vec<u8>) {
        self.files.push((path, Content::program(bytes)));
    }
}
