//! Keeps packages that are installed under a build's prefix out of its tests.
//!
//! An interpreter that runs from its build tree still imports from the prefix's `site-packages`
//! and executes the `.pth` files there.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::bail_with_code;
use crate::sys::process::sandbox;

/// Without confinement nothing hides `import_paths`, so they must be empty.
pub fn require_hidden_or_empty(import_paths: &[PathBuf]) -> Result<()> {
    if sandbox::is_enabled() {
        return Ok(());
    }
    if let Some(path) = import_paths.iter().find(|path| has_content(path)) {
        bail_with_code!(
            NoVerdict,
            "the interpreter would import from {}, which is not empty and cannot be hidden \
             while confinement is off. Turn confinement on, or choose an unused prefix with \
             --configure-arg --prefix=DIR",
            path.display()
        );
    }
    Ok(())
}

fn has_content(path: &Path) -> bool {
    // `make install` puts a README.txt into site-packages.
    let mut entries = fs::read_dir(path).into_iter().flatten().flatten();
    path.is_file() || entries.any(|entry| entry.file_name() != "README.txt")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_or_a_zip_file_is_content_and_the_readme_is_not() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path();
        fs::write(path.join("README.txt"), "").unwrap();
        assert!(!has_content(path) && !has_content(&path.join("python39.zip")));
        fs::write(path.join("python39.zip"), "").unwrap();
        assert!(has_content(path) && has_content(&path.join("python39.zip")));
    }
}
