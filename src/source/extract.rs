//! Writes a tree's files to disk.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use git2::FileMode;

use super::objects::{Changes, Objects};
use crate::bail_with_code;
use crate::sys::process::check_interrupt;

pub fn write_changes(objects: &Objects, root: &Path, changes: &Changes) -> Result<()> {
    for path in changes.keys() {
        // A malicious tree could contain these components; git also refuses to check them out.
        if path.iter().any(|component| component == ".." || component == ".git") {
            bail_with_code!(BadInput, "the sources contain a forbidden path: {}", path.display());
        }
        if fs::remove_file(root.join(path)).is_ok() && changes[path].is_none() {
            // An empty directory would still be importable as a namespace package.
            _ = path
                .ancestors()
                .skip(1)
                .try_for_each(|directory| fs::remove_dir(root.join(directory)));
        }
    }
    let mut files: Vec<_> =
        changes.iter().filter_map(|(path, entry)| Some((root.join(path), (*entry)?))).collect();
    // Symbolic links are created last, so that no file is written through one.
    files.sort_by_key(|(_, entry)| entry.mode == FileMode::Link);
    for (path, entry) in files {
        check_interrupt()?;
        let content = objects.read_blob(entry.blob)?;
        let write_entry = || match entry.mode {
            FileMode::Link => symlink(OsStr::from_bytes(&content), &path),
            mode => File::options()
                .write(true)
                .create_new(true)
                .mode(u32::from(mode) & 0o777)
                .open(&path)?
                .write_all(&content),
        };
        fs::create_dir_all(path.parent().unwrap_or(root))?;
        write_entry().with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
