//! Lists the files of a built tree, and copies it to another path.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use regex::bytes::{NoExpand, Regex};
use walkdir::WalkDir;

use super::stale;
use crate::model::path_kind;
use crate::source::objects::Changes;
use crate::sys::process::check_interrupt;

/// Every generated text file that contains the tree's path is smaller than this.
const MAX_RELOCATABLE_BYTES: u64 = 4 << 20;

/// The path and text of each C source and header, the JIT's templates included.
pub fn read_c_files(root: &Path) -> impl Iterator<Item = (PathBuf, String)> {
    let directories = path_kind::C_DIRECTORIES.into_iter().chain([stale::JIT_DIRECTORY]);
    let paths = directories.flat_map(|directory| list_files(root, &root.join(directory)));
    paths.filter(|path| path_kind::has_c_extension(path)).filter_map(|path| {
        let text = String::from_utf8_lossy(&fs::read(root.join(&path)).ok()?).into_owned();
        Some((path, text))
    })
}

/// The `.c` files of the tree that include one of `changed`.
pub fn find_includers<'a>(
    root: &Path,
    changed: impl Iterator<Item = &'a PathBuf>,
) -> BTreeSet<PathBuf> {
    stale::search_includers(changed.filter(|path| path_kind::is_c_source(path)), read_c_files(root))
}

/// Returns the files and symlinks under `directory`, relative to `root`.
pub fn list_files(root: &Path, directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let root = root.to_owned();
    let files =
        WalkDir::new(directory).into_iter().flatten().filter(|file| !file.file_type().is_dir());
    files.filter_map(move |file| Some(file.path().strip_prefix(&root).ok()?.to_owned()))
}

pub fn read_mtime(path: &Path) -> Option<SystemTime> {
    path.symlink_metadata().and_then(|metadata| metadata.modified()).ok()
}

pub fn set_mtime(path: &Path, mtime: SystemTime) -> Result<()> {
    Ok(File::open(path)?.set_modified(mtime)?)
}

pub fn is_bytecode(path: &Path) -> bool {
    path.iter().any(|part| part == "__pycache__")
}

/// Replaces the old path of a tree with the new one in its generated files.
pub struct Relocation {
    old: Regex,
    new: Vec<u8>,
}

impl Relocation {
    pub fn new(old: &Path, new: &Path) -> Result<Self> {
        Ok(Self {
            old: Regex::new(&regex::escape(&old.to_string_lossy()))?,
            new: new.as_os_str().as_bytes().to_owned(),
        })
    }

    /// Returns `None` if `content` needs no change. Binaries contain the path only in debug
    /// information, and are not changed.
    fn rewrite_content(&self, content: &[u8]) -> Option<Vec<u8>> {
        let contains_path = !content.contains(&0) && self.old.is_match(content);
        contains_path.then(|| self.old.replace_all(content, NoExpand(&self.new)).into_owned())
    }
}

/// Copies `files` and preserves their mtimes, so that make considers them up to date. Applies
/// `relocation` to those that `is_generated` accepts.
pub fn copy_files(
    source_root: &Path,
    target_root: &Path,
    files: impl Iterator<Item = PathBuf>,
    relocation: &Relocation,
    is_generated: impl Fn(&Path) -> bool,
) -> Result<()> {
    let mut last_created_directory = PathBuf::new();
    for path in files {
        check_interrupt()?;
        let source = source_root.join(&path);
        let target = target_root.join(&path);
        if let Some(directory) =
            target.parent().filter(|directory| **directory != last_created_directory)
        {
            fs::create_dir_all(directory)?;
            last_created_directory = directory.to_owned();
        }
        let copy_file = || -> std::io::Result<()> {
            let metadata = source.symlink_metadata()?;
            if metadata.is_symlink() {
                let link = fs::read_link(&source)?.into_os_string().into_encoded_bytes();
                return symlink(
                    OsStr::from_bytes(&relocation.rewrite_content(&link).unwrap_or(link)),
                    &target,
                );
            }
            let is_object = path.extension().is_some_and(|extension| {
                extension == "o" || extension == "so" || extension == "pyc"
            });
            let may_contain_path =
                is_generated(&path) && !is_object && metadata.len() < MAX_RELOCATABLE_BYTES;
            match may_contain_path
                .then(|| fs::read(&source))
                .transpose()?
                .and_then(|text| relocation.rewrite_content(&text))
            {
                Some(text) => fs::write(&target, text)
                    .and_then(|()| fs::set_permissions(&target, metadata.permissions()))?,
                None => _ = reflink_copy::reflink_or_copy(&source, &target)?,
            }
            File::open(&target)?.set_modified(metadata.modified()?)
        };
        match copy_file() {
            // Tests that are running in the tree create and delete files.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            other => other.with_context(|| format!("cannot write {}", target.display()))?,
        }
    }
    Ok(())
}

/// Copies the files of a built tree that `is_selected` accepts, except those that the copy must
/// regenerate.
pub fn copy_build(
    source_root: &Path,
    target_root: &Path,
    relocation: &Relocation,
    sources: &Changes,
    is_selected: impl Fn(&Path) -> bool,
) -> Result<()> {
    let is_copied = |path: &PathBuf| {
        let name = path.to_string_lossy();
        // setup.py names its object directory after the tree, so no copy would find the objects.
        let is_temporary = name.starts_with("build/temp.") || name.starts_with("build/test_python");
        let contains_tree_path = is_bytecode(path) && name.contains("_sysconfigdata");
        !is_temporary && !contains_tree_path && is_selected(path)
    };
    copy_files(
        source_root,
        target_root,
        list_files(source_root, source_root).filter(is_copied),
        relocation,
        |path| !sources.contains_key(path),
    )
}
