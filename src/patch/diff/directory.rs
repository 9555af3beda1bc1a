//! A directory of patches without a series file, as conda-forge, Buildroot and ports trees keep.

use std::io;
use std::path::{Path, PathBuf};

use regex::regex;

use crate::model::event::emit_status;

/// Lists the patch files directly in `directory`, in the byte order of their names.
pub fn list_patch_files(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in directory.read_dir()? {
        let path = entry?.path();
        if path.is_dir() {
            continue;
        } else if is_patch_file_name(&path) {
            files.push(path);
        } else if regex!(r"(?i)^[^.].*\.(patch|diff)\.").is_match(&get_name(&path))
            && !is_backup(&path)
        {
            emit_status(format!(
                "{} is skipped: its name does not end in .patch or .diff",
                path.display()
            ));
        }
    }
    files.sort();
    Ok(files)
}

/// A compressed patch counts, so that it is reported instead of being skipped.
pub fn is_patch_file_name(path: &Path) -> bool {
    let pattern = regex!(r"(?i)^patch-|^[^.].*\.(patch|diff|dif|mbox|eml)(\.(gz|xz|bz2|zst))?$");
    pattern.is_match(&get_name(path)) && !is_backup(path)
}

fn is_backup(path: &Path) -> bool {
    regex!(r"(~|\.(orig|rej|bak))$").is_match(&get_name(path))
}

fn get_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
