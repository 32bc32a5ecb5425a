//! Which files an install consists of.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Result, ensure};

use super::environment::Environment;
use super::file::Content;
use super::site::{Files, STATE};
use crate::ompi::{Line, OpenMpi};
use crate::ucx::Ucx;
use crate::version::VERSION;

pub const SCRIPT: &str = "env.sh";
pub const MODULES: &str = "modulefiles";
/// Where the component looks for UCX first, relative to its own directory; `osc-ucx/build.rs` sets that.
const OWN_UCX: &str = "osc-ucx/ucx";

pub struct Plan<'a> {
    pub ompi: &'a OpenMpi,
    pub base: PathBuf,
    pub components: PathBuf,
    /// In an order that never leaves Open MPI a component that lacks a part.
    pub files: Files,
}

impl<'a> Plan<'a> {
    pub fn new(ompi: &'a OpenMpi, prefix: Option<&Path>) -> Result<Self> {
        let Some(prefix) = prefix else {
            return Ok(Self {
                ompi,
                base: ompi.prefix.clone(),
                components: ompi.components.clone(),
                files: Vec::new(),
            });
        };
        ensure!(
            !prefix.to_string_lossy().contains(':'),
            "--prefix cannot hold a colon, which separates the entries of a search path"
        );
        Ok(Self { ompi, base: prefix.into(), components: prefix.join(STATE).join("components"), files: Vec::new() })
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
        self.add_program(self.base.join("bin/osc-ucx"), fs::read(env::current_exe()?)?);
        self.add_program(self.library(), library.into());
        if self.ompi.line == Line::V5_0 {
            self.files
                .push((self.components.join("mca_hook_ucxrs.so"), Content::Link(self.ompi.component_file().into())));
        }
        if !self.is_in_place() {
            let environment = Environment::new(self.ompi, &self.components);
            let programs = self.base.join("bin");
            self.files.push((self.base.join(SCRIPT), Content::text(environment.script(&programs))));
            let module = self.base.join(MODULES).join("osc-ucx").join(VERSION);
            self.files.push((module, Content::text(environment.modulefile(&programs))));
        }
        Ok(())
    }

    fn add_program(&mut self, path: PathBuf, bytes: Vec<u8>) {
        self.files.push((path, Content::File { bytes, mode: 0o755 }));
    }
}
