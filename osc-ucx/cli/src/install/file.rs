//! One installed file, which appears and disappears in a single step.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{self as unix, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

pub enum Content {
    File { bytes: Vec<u8>, mode: u32 },
    Link(PathBuf),
}

impl Content {
    pub fn text(text: String) -> Self {
        Self::File { bytes: text.into(), mode: 0o644 }
    }

    pub fn program(bytes: Vec<u8>) -> Self {
        Self::File { bytes, mode: 0o755 }
    }

    pub fn read(path: &Path) -> io::Result<Self> {
        let metadata = path.symlink_metadata()?;
        if metadata.is_symlink() {
            return fs::read_link(path).map(Self::Link);
        }
        Ok(Self::File { bytes: fs::read(path)?, mode: metadata.mode() })
    }

    /// Tells this content from any other.
    pub fn fingerprint(&self) -> String {
        match self {
            Self::File { bytes, .. } => format!("sha256:{:x}", Sha256::digest(bytes)),
            Self::Link(target) => format!("link:{}", target.display()),
        }
    }

    /// Replaces `path`. A running job keeps the file that it has mapped.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        in_one_step(path, |draft| self.create(draft))
    }

    fn create(&self, path: &Path) -> io::Result<()> {
        match self {
            Self::Link(target) => unix::symlink(target, path),
            Self::File { bytes, mode } => {
                let mut file = File::create_new(path)?;
                file.write_all(bytes)?;
                file.set_permissions(Permissions::from_mode(*mode))?;
                file.sync_all()
            }
        }
    }
}

/// Makes `to` the same file as `from`: by a hard link, or else with the same bytes, mode, time and owner.
pub fn duplicate(from: &Path, to: &Path) -> io::Result<()> {
    in_one_step(to, |draft| {
        fs::hard_link(from, draft).or_else(|_| {
            let metadata = from.symlink_metadata()?;
            Content::read(from)?.create(draft)?;
            if metadata.is_file() {
                File::open(draft)?.set_modified(metadata.modified()?)?;
            }
            // Only root may give a file away.
            let _ = unix::lchown(draft, Some(metadata.uid()), Some(metadata.gid()));
            Ok(())
        })
    })
}

fn in_one_step(path: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let draft = draft(path);
    remove(&draft)?;
    let outcome = create(&draft).and_then(|()| fs::rename(&draft, path));
    outcome.and(remove(&draft))
}

/// Where a file of this directory is written before it gets its name. Open MPI does not take it for a component.
pub fn draft(path: &Path) -> PathBuf {
    path.with_file_name("osc-ucx.draft")
}

pub fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Removes a file, if it is there.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if !exists(path) || error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
