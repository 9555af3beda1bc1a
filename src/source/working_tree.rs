//! A checkout's working tree: tracked and untracked files, but no ignored ones, so that the
//! user's own build is excluded. The directory is only read.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use git2::{FileMode, Oid};

use super::import::{NewFile, get_file_mode, write_blobs};
use super::index::{Files, Index};
use super::objects::Entry;
use super::{Sources, git};
use crate::store::key::compute_key;
use crate::sys::files;

/// A file modified more recently than this may be modified again without a change in its
/// timestamps.
const MIN_CACHEABLE_AGE_SECONDS: i64 = 2;

pub fn import_directory(sources: &Sources, directory: &Path) -> Result<Oid> {
    const VERSION_HEADER: &str = "Include/patchlevel.h";
    let root = directory.canonicalize()?;
    let index = if root.join(".git").exists() { Some(Index::read(&root)?) } else { None };
    // A sparse checkout may have the header in its index only.
    let is_tracked = index.as_ref().is_some_and(|index| index.contains(VERSION_HEADER));
    if !is_tracked && !root.join(VERSION_HEADER).is_file() {
        return Err(super::create_not_cpython_error(&directory.display().to_string()));
    }
    let mut files = read_files(sources, &root)?;
    if let Some(index) = index {
        index.normalize_files(sources, &mut files)?;
    }
    let mut files = Vec::from_iter(files);
    files.sort_by(|(left, _), (right, _)| left.as_os_str().cmp(right.as_os_str()));
    sources.objects.write_tree(files)
}

/// Writes the files under `root` to the object database, byte for byte.
fn read_files(sources: &Sources, root: &Path) -> Result<Files> {
    let cache_file =
        sources.store.get_cache_path("folders").join(compute_key(&root.to_string_lossy()));
    let blobs_by_stat_key: HashMap<String, String> =
        files::load_json(&cache_file).unwrap_or_default();
    let ctime_cutoff =
        SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs() as i64 - MIN_CACHEABLE_AGE_SECONDS;

    // A tracked file may have been deleted, or be a submodule.
    let read_metadata = |path: PathBuf| Some((root.join(&path).symlink_metadata().ok()?, path));
    let existing_paths = list_paths(sources, root)?.into_iter().filter_map(read_metadata);
    let metadata_by_path: HashMap<_, _> = existing_paths
        .filter(|(metadata, _)| !metadata.is_dir())
        .map(|(metadata, path)| (path, metadata))
        .collect();
    let mut files = Vec::new();
    let mut changed_paths = Vec::new();
    for (path, metadata) in &metadata_by_path {
        match blobs_by_stat_key.get(&format_stat_key(metadata)).and_then(|blob| blob.parse().ok()) {
            Some(blob) => {
                files.push((path.clone(), Entry { blob, mode: get_entry_mode(metadata) }))
            }
            None => changed_paths.push(path),
        }
    }
    let new_files = changed_paths.into_iter().map(|path| {
        let metadata = &metadata_by_path[path];
        let full_path = root.join(path);
        let content = if metadata.is_symlink() {
            fs::read_link(&full_path).map(|target| target.into_os_string().into_encoded_bytes())
        } else {
            fs::read(&full_path)
        };
        let content = content.with_context(|| format!("cannot read {}", full_path.display()))?;
        Ok(NewFile { path: path.clone(), mode: get_entry_mode(metadata), content })
    });
    files.extend(write_blobs(sources.objects, new_files)?);

    let cacheable_files =
        files.iter().filter(|(path, _)| metadata_by_path[path].ctime() < ctime_cutoff);
    let cacheable_files = cacheable_files
        .map(|(path, entry)| (format_stat_key(&metadata_by_path[path]), entry.blob.to_string()));
    files::save_json(&cache_file, &cacheable_files.collect::<HashMap<_, _>>())?;
    Ok(files.into_iter().collect())
}

/// Every write updates ctime, which no program can set back.
fn format_stat_key(metadata: &Metadata) -> String {
    format!(
        "{}:{}:{}:{}.{}",
        metadata.dev(),
        metadata.ino(),
        metadata.size(),
        metadata.ctime(),
        metadata.ctime_nsec()
    )
}

fn get_entry_mode(metadata: &Metadata) -> FileMode {
    if metadata.is_symlink() { FileMode::Link } else { get_file_mode(metadata.mode()) }
}

fn list_paths(sources: &Sources, root: &Path) -> Result<BTreeSet<PathBuf>> {
    let temp_directory = sources.store.create_temp_directory()?;
    let exclude_file = temp_directory.path().join("ignore");
    fs::write(&exclude_file, include_str!("build-products.gitignore"))?;
    let ls_files = if root.join(".git").exists() {
        git::create_read_only_task(root).args(["ls-files", "--cached", "--exclude-standard"])
    } else {
        // The store's repository has no index, so there every file counts as untracked.
        git::create_store_task(sources.objects.get_repository().path())
            .with_working_directory(root)
            .args(["--work-tree=.", "ls-files"])
    };
    let names =
        git::list_files(ls_files.args(["--others", "--exclude-from"]).arg(exclude_file), root)?;
    Ok(names.iter().map(|name| OsStr::from_bytes(name).into()).collect())
}
