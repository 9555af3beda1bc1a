//! Writes a set of patch files and series, with backups, so that all change or none does.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::bail_with_code;
use crate::model::event;
use crate::sys::{files, user_file};

pub struct FileUpdate {
    pub path: PathBuf,
    /// What `new_content` was computed from; `None` for a new file.
    pub old_content: Option<Vec<u8>>,
    /// `None` deletes the file.
    pub new_content: Option<Vec<u8>>,
}

/// `path` if nothing exists there, else the first of `path.1`, `path.2`, ... that is unused.
pub fn find_unused_path(path: &Path) -> PathBuf {
    let mut candidate = path.to_owned();
    let mut number = 0;
    while candidate.symlink_metadata().is_ok() {
        number += 1;
        candidate = path.with_added_extension(number.to_string());
    }
    candidate
}

/// Copies the old contents to `backup_directory`, and then writes the new ones. An existing
/// `backup_directory` is renamed, never overwritten. Returns the paths written.
pub fn install_updates(updates: &[FileUpdate], backup_directory: &Path) -> Result<Vec<PathBuf>> {
    let _locks = user_file::lock_files(updates.iter().map(|update| update.path.as_path()))?;
    for update in updates {
        check_unmodified(update)?;
    }
    write_backups(updates, backup_directory)?;
    for (index, update) in updates.iter().enumerate() {
        let result = match &update.new_content {
            Some(content) => user_file::write_file(&update.path, content),
            None => fs::remove_file(&update.path)
                .with_context(|| format!("cannot remove {}", update.path.display())),
        };
        if let Err(error) = result {
            roll_back_updates(&updates[..index], backup_directory);
            return Err(error);
        }
    }
    Ok(updates.iter().map(|update| update.path.clone()).collect())
}

fn check_unmodified(update: &FileUpdate) -> Result<()> {
    let name = update.path.display();
    if update.path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        bail_with_code!(BadInput, "cannot rewrite {name}: it is not a regular file");
    }
    let content = match fs::read(&update.path) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        result => Some(result.with_context(|| format!("cannot read {name}"))?),
    };
    if content != update.old_content {
        bail_with_code!(
            BadInput,
            "another process modified {name} while this command ran. No file was written; run the command again"
        );
    }
    Ok(())
}

fn write_backups(updates: &[FileUpdate], directory: &Path) -> Result<()> {
    if directory.exists() && updates.iter().any(|update| update.old_content.is_some()) {
        fs::rename(directory, find_unused_path(directory))
            .with_context(|| format!("cannot rename {}", directory.display()))?;
    }
    for (index, update) in updates.iter().enumerate() {
        if let Some(content) = &update.old_content {
            let name = update.path.file_name().unwrap_or_default().to_string_lossy();
            files::replace_file(&directory.join(format!("{index:03}-{name}")), content)?;
        }
    }
    Ok(())
}

fn roll_back_updates(updates: &[FileUpdate], backup_directory: &Path) {
    for update in updates {
        let is_restored = match &update.old_content {
            Some(content) => user_file::write_file(&update.path, content).is_ok(),
            None => user_file::resolve_path(&update.path).and_then(fs::remove_file).is_ok(),
        };
        if !is_restored {
            event::emit_status(format!(
                "cannot restore {}; the old files are in {}",
                update.path.display(),
                backup_directory.display()
            ));
        }
    }
}
