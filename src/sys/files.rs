//! Reads, replaces and removes cpatch's own files.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::bail_with_code;

/// Reads a cache record that [`save_json`] wrote. A missing or damaged file is a cache miss.
pub fn load_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&read_regular_file(path).ok()?).ok()
}

/// Reads a record of the user's work in progress. Only a missing file is `None`.
pub fn load_state<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parsed = match read_regular_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => return Ok(None),
        result => result.and_then(|content| Ok(serde_json::from_slice(&content)?)),
    };
    match parsed {
        Ok(state) => Ok(Some(state)),
        Err(error) => bail_with_code!(
            BadInput,
            "cannot read {}: {error}. It records work in progress: repair it, or copy what you \
             need from its directory and remove that directory",
            path.display()
        ),
    }
}

/// Fails on a FIFO or a device, where reading could block forever.
fn read_regular_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    let mut content = Vec::new();
    file.read_to_end(&mut content)?;
    Ok(content)
}

pub fn save_json(path: &Path, value: &impl Serialize) -> Result<()> {
    replace_file(path, &serde_json::to_vec(value)?)
}

/// Atomically replaces one of cpatch's own files. A symbolic link or a FIFO at `path` is replaced
/// too, never written through. For a path that a user names, use `user_file::write_file`.
pub fn replace_file(path: &Path, content: &[u8]) -> Result<()> {
    let write = || -> Result<()> {
        let mut staging_file = create_staging_file(path)?;
        staging_file.write_all(content)?;
        staging_file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// A temporary file with default permissions in the directory of `path`, which is created.
pub(super) fn create_staging_file(path: &Path) -> io::Result<tempfile::NamedTempFile> {
    let directory = std::path::absolute(path)?.with_file_name("");
    fs::create_dir_all(&directory)?;
    tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(directory)
}

/// Removes `directory` if it exists, even if a test has removed its permissions.
pub fn remove_directory(directory: &Path) -> Result<()> {
    if fs::remove_dir_all(directory).is_ok() || !directory.exists() {
        return Ok(());
    }
    duct::cmd!("chmod", "-R", "u+rwX", directory).stderr_null().unchecked().run()?;
    fs::remove_dir_all(directory).with_context(|| format!("cannot remove {}", directory.display()))
}
