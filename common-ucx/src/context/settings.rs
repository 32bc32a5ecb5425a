//! UCX's settings: which ones the user gave, and the pool's defaults for the rest.

use crate::error::check;
use crate::{Config, Error, Result, version};
use ffi_headers::ucx::*;
use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs, ptr};

/// What the environment and the `ucx.conf` files say.
pub(crate) struct UserSettings {
    prefixes: Vec<String>,
    files: String,
}

impl UserSettings {
    pub fn read(config: &Config) -> Self {
        let own = config.env_prefix.iter().map(|prefix| format!("{prefix}_UCX_"));
        let texts = directories().filter_map(|directory| fs::read_to_string(directory.join("ucx.conf")).ok());
        Self { prefixes: own.chain(["UCX_".into()]).collect(), files: texts.collect::<Vec<_>>().join("\n") }
    }

    pub fn get(&self, name: &str) -> Option<String> {
        // Transports never read the prefixed variables.
        let prefixes = self.prefixes.iter().filter(|prefix| *prefix == "UCX_" || !name.starts_with("TCP_"));
        prefixes.map(|prefix| format!("{prefix}{name}")).find_map(|variable| {
            let assignments = self.files.lines().rev().filter_map(|line| line.split_once('='));
            let mut values = assignments.filter(|(key, _)| key.trim() == variable);
            env::var(&variable).ok().or_else(|| values.next().map(|(_, value)| value.trim().into()))
        })
    }
}

/// Where UCX looks for `ucx.conf`, weakest first.
fn directories() -> impl Iterator<Item = PathBuf> {
    let beside = library_directory().into_iter().flat_map(|lib| [lib.join("../etc"), lib.join("../etc/ucx")]);
    let named = ["HOME", "UCX_CONFIG_DIR"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    [PathBuf::from("/etc/ucx")].into_iter().chain(beside).chain(named).chain([PathBuf::from(".")])
}

fn library_directory() -> Option<PathBuf> {
    // SAFETY: `Dl_info` is plain data, and on success its name is a string that the loader keeps.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(ucs_status_string(UCS_OK).cast(), &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))?
    };
    Path::new(OsStr::from_bytes(name.to_bytes())).parent().map(Path::to_owned)
}

/// Parses a size such as `64K` or `8kb`.
pub(crate) fn bytes(value: &str) -> Option<usize> {
    let value = value.to_ascii_lowercase();
    let (number, unit) = value.split_at(value.find(|c: char| !c.is_ascii_digit()).unwrap_or(value.len()));
    let power = ["", "k", "m", "g"].iter().position(|known| *known == unit.trim_end_matches('b'))?;
    number.parse::<usize>().ok()?.checked_mul(1 << (10 * power))
}

/// An owned `ucp_config_t`.
pub(crate) struct Settings(*mut ucp_config_t);

impl Settings {
    pub fn read(config: &Config) -> Result<Self> {
        let prefix = config.env_prefix.as_deref().map(c_string).transpose()?;
        let prefix = prefix.as_deref().map_or(ptr::null(), CStr::as_ptr);
        let mut handle = ptr::null_mut();
        // SAFETY: the prefix is null or a string.
        check("config_read", unsafe { ucp_config_read(prefix, ptr::null(), &mut handle) })?;
        Ok(Self(handle))
    }

    pub fn handle(&self) -> *const ucp_config_t {
        self.0
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        // Older versions match a transport's settings without the transport's prefix.
        let key = name.strip_prefix("TCP_").filter(|_| version() < (1, 17, 0)).unwrap_or(name);
        // SAFETY: a live configuration and two strings, which UCX copies.
        let status = unsafe { ucp_config_modify(self.0, c_string(key)?.as_ptr(), c_string(value)?.as_ptr()) };
        check("config_modify", status).map_err(|_| Error::Setting(format!("{name}={value}")))
    }
}

impl Drop for Settings {
    fn drop(&mut self) {
        // SAFETY: owned, and released once.
        unsafe { ucp_config_release(self.0) }
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::Setting(text.into()))
}
