//! Keeps files that were added to a stored build out of its tests and out of derived builds.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::{Build, workspace};
use crate::model::event::emit_status;
use crate::model::text::format_truncated_list;
use crate::store::manifest::Manifest;
use crate::sys::{files, process};
use regex::regex;

/// How long to wait for a test of another cpatch process to delete its temporary file in the tree.
const TEMPORARY_FILE_TIMEOUT: Duration = Duration::from_secs(10);

/// Removes the files that were added to `build`. Returns false if it is modified, and so must be
/// rebuilt. `is_in_use` says whether tests of another cpatch may be running in it.
pub fn restore_build(build: &Build, is_in_use: bool) -> Result<bool> {
    let Some(mut added_paths) = build.cache_entry.find_added_paths()? else { return Ok(false) };
    added_paths.retain(|path| !is_test_byproduct(path));
    let start_time = Instant::now();
    while is_in_use && !added_paths.is_empty() && start_time.elapsed() < TEMPORARY_FILE_TIMEOUT {
        process::sleep_poll_interval()?;
        added_paths.retain(|path| build.root.join(path).symlink_metadata().is_ok());
    }
    for path in &added_paths {
        remove_entry(&build.root.join(path))?;
    }
    if !added_paths.is_empty() {
        let names: Vec<_> = added_paths.iter().map(|path| path.to_string_lossy()).collect();
        let root = build.root.display();
        emit_status(format!(
            "removed files that were added to {root}: {}",
            format_truncated_list(&names)
        ));
    }
    Ok(true)
}

fn remove_entry(path: &Path) -> Result<()> {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => files::remove_directory(path),
        Ok(_) => fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display())),
        Err(_) => Ok(()),
    }
}

/// regrtest's working directories, and the grammar caches that importing lib2to3 writes.
fn is_test_byproduct(path: &Path) -> bool {
    regex!(r"^(build/test_python_[^/]+|Lib/lib2to3/(Pattern)?Grammar[^/]*\.pickle)$")
        .is_match(&path.to_string_lossy())
}

/// Whether `path` is a file of the finished build, or the cached bytecode of one.
pub fn is_original_file(manifest: &Manifest, path: &Path) -> bool {
    if workspace::is_bytecode(path) {
        find_bytecode_source(path).is_some_and(|source| manifest.contains(&source))
    } else {
        manifest.contains(path)
    }
}

fn find_bytecode_source(path: &Path) -> Option<PathBuf> {
    let path = path.to_string_lossy();
    let parts = regex!(r"^(|.*/)__pycache__/([^./]+)\.[^/]+\.pyc$").captures(&path)?;
    Some(format!("{}{}.py", &parts[1], &parts[2]).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_working_directories_and_grammar_caches_are_byproducts() {
        for (path, expected) in [
            ("build/test_python_worker_12æ", true),
            ("Lib/lib2to3/PatternGrammar3.9.2.final.0.pickle", true),
            ("Lib/test/data.pickle", false),
            ("Lib/test_python_1", false),
            ("build/lib.linux-x86_64-3.9/helper.py", false),
        ] {
            assert_eq!(is_test_byproduct(Path::new(path)), expected, "{path}");
        }
    }

    #[test]
    fn bytecode_is_original_only_if_its_source_is() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("Lib")).unwrap();
        fs::write(root.path().join("Lib/os.py"), "").unwrap();
        let manifest = Manifest::from_directory(root.path()).unwrap();
        for (path, expected) in [
            ("Lib/os.py", true),
            ("Lib/__pycache__/os.cpython-39.opt-1.pyc", true),
            ("Lib/added.py", false),
            ("Lib/__pycache__/added.cpython-39.pyc", false),
            ("Lib/__pycache__/os.py", false),
        ] {
            assert_eq!(is_original_file(&manifest, Path::new(path)), expected, "{path}");
        }
    }
}
