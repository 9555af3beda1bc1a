//! Temporary directories. Those left by a killed cpatch process are removed by a later one.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Once;

use anyhow::Result;

use super::files::remove_directory;

const PREFIX: &str = "cpatch-";
/// Created after the directory is locked. A directory without this file is never removed as
/// abandoned.
const MARKER_FILE: &str = ".cpatch-scratch";

pub struct TempDirectory {
    path: PathBuf,
    _lock: File,
}

impl TempDirectory {
    /// Creates a directory in `/tmp`. A Unix socket's path is limited to 107 bytes, so the user's
    /// `TMPDIR` may be too long.
    pub fn create_in_tmp() -> Result<Self> {
        static CLEANUP: Once = Once::new();
        CLEANUP.call_once(|| remove_abandoned(Path::new("/tmp")));
        Self::create_in(Path::new("/tmp"))
    }

    pub fn create_in(parent: &Path) -> Result<Self> {
        fs::create_dir_all(parent)?;
        let directory = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
        let lock = File::open(directory.path())?;
        lock.lock()?;
        File::create(directory.path().join(MARKER_FILE))?;
        Ok(Self { path: directory.keep().canonicalize()?, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for TempDirectory {
    fn drop(&mut self) {
        _ = remove_directory(&self.path);
    }
}

/// Removes the temporary directories in `parent` that no process has locked.
pub fn remove_abandoned(parent: &Path) {
    let is_scratch_directory = |entry: &fs::DirEntry| {
        entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.file_type().is_ok_and(|file_type| file_type.is_dir())
            && entry.path().join(MARKER_FILE).exists()
    };
    for entry in fs::read_dir(parent).into_iter().flatten().flatten().filter(is_scratch_directory) {
        if File::open(entry.path()).is_ok_and(|lock| lock.try_lock().is_ok()) {
            _ = fs::remove_dir_all(entry.path());
        }
    }
}
