//! Applies a git checkout's index and configuration to the files read from its working tree,
//! so that the result differs from a commit where `git status` says that it does.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use git2::FileMode;

use super::commit::{copy_blobs, find_promisor_url, open_clone_objects};
use super::objects::Entry;
use super::{Sources, git};

/// Keeps a command line well below the system's limit.
const PATHS_PER_COMMAND: usize = 500;

pub type Files = BTreeMap<PathBuf, Entry>;

pub struct Index<'a> {
    root: &'a Path,
    files: Files,
    /// Tracked paths that a sparse checkout leaves out of the working tree.
    skip_worktree_paths: BTreeSet<PathBuf>,
}

impl<'a> Index<'a> {
    pub fn read(root: &'a Path) -> Result<Self> {
        let mut index = Self { root, files: Files::new(), skip_worktree_paths: BTreeSet::new() };
        for record in git::list_files(
            git::create_read_only_task(root).args(["ls-files", "--stage", "-t"]),
            root,
        )? {
            let Some((path, entry, is_skipped)) = parse_record(&record) else { continue };
            if is_skipped {
                index.skip_worktree_paths.insert(path.clone());
            }
            index.files.insert(path, entry);
        }
        Ok(index)
    }

    pub fn contains(&self, path: &str) -> bool {
        self.files.contains_key(Path::new(path))
    }

    /// Changes `files`, which are as they are on disk, to what `git add --all` would stage.
    pub fn normalize_files(&self, sources: &Sources, files: &mut Files) -> Result<()> {
        let has_file_modes = self.is_enabled("core.fileMode")?;
        let has_symlinks = self.is_enabled("core.symlinks")?;
        for (path, entry) in files.iter_mut() {
            let staged_mode = self.files.get(path).map(|staged| staged.mode);
            entry.mode = select_mode(entry.mode, staged_mode, has_file_modes, has_symlinks);
        }
        self.normalize_line_endings(sources, files)?;
        self.add_sparse_files(sources, files)
    }

    /// Reads a boolean setting whose default is true.
    fn is_enabled(&self, setting: &str) -> Result<bool> {
        let value = git::create_read_only_task(self.root)
            .args(["config", "--type=bool", setting])
            .read_stdout()?;
        Ok(value.as_deref() != Some("false"))
    }

    /// Converts CRLF to LF in each file for which git would. Git makes the decision, because it
    /// depends on `core.autocrlf`, on attributes, and on whether the content is binary.
    fn normalize_line_endings(&self, sources: &Sources, files: &mut Files) -> Result<()> {
        let crlf = regex::bytes::Regex::new("\r\n")?;
        let clone_objects = open_clone_objects(self.root)?;
        let mut conversions = Vec::new();
        for (path, entry) in files.iter() {
            let staged_blob = self.files.get(path).map(|staged| staged.blob);
            if staged_blob == Some(entry.blob) || entry.mode == FileMode::Link {
                continue;
            }
            let content = sources.objects.read_blob(entry.blob)?;
            if !crlf.is_match(&content) {
                continue;
            }
            let converted = crlf.replace_all(&content, b"\n");
            let converted_entry = sources.objects.write_blob(&converted, entry.mode)?;
            let is_staged = staged_blob == Some(converted_entry.blob);
            // Git does not convert a file that was committed with CRLF.
            let keeps_crlf = !is_staged
                && staged_blob
                    .and_then(|blob| clone_objects.read_blob(blob).ok())
                    .is_some_and(|staged| crlf.is_match(&staged));
            if !keeps_crlf {
                conversions.push((path.clone(), converted_entry, is_staged));
            }
        }
        if conversions.is_empty() {
            return Ok(());
        }

        let list_modified = git::create_read_only_task(self.root).args(["ls-files", "--modified"]);
        let modified_paths = BTreeSet::from_iter(git::list_files(list_modified, self.root)?);
        let mut undecided = Vec::new();
        for (path, entry, is_staged) in conversions {
            if is_staged && !modified_paths.contains(path.as_os_str().as_bytes()) {
                files.insert(path, entry);
            } else {
                undecided.push((path, entry));
            }
        }
        for batch in undecided.chunks(PATHS_PER_COMMAND) {
            let blob_ids = git::create_read_only_task(self.root)
                .args(["hash-object", "--"])
                .args(batch.iter().map(|(path, _)| path))
                .read_stdout()?
                .with_context(|| format!("`git hash-object` failed in {}", self.root.display()))?;
            for ((path, entry), blob_id) in batch.iter().zip(blob_ids.lines()) {
                if entry.blob.to_string() == blob_id {
                    files.insert(path.clone(), *entry);
                }
            }
        }
        Ok(())
    }

    /// Adds the staged version of each file that a sparse checkout leaves out.
    fn add_sparse_files(&self, sources: &Sources, files: &mut Files) -> Result<()> {
        let object_database = sources.objects.get_repository().odb()?;
        let mut missing_files = Vec::new();
        for path in &self.skip_worktree_paths {
            let entry = *files.entry(path.clone()).or_insert(self.files[path]);
            if !object_database.exists(entry.blob) {
                missing_files.push((path.clone(), entry));
            }
        }
        if missing_files.is_empty() {
            return Ok(());
        }
        let _lock = sources.store.acquire_lock("sources")?;
        let get_server_url = || find_promisor_url(sources, self.root, "the sparse checkout");
        copy_blobs(&open_clone_objects(self.root)?, sources.objects, missing_files, get_server_url)
    }
}

/// Parses `TAG MODE BLOB STAGE\tPATH` into the path, its entry and its skip-worktree bit.
/// Returns `None` for a submodule.
fn parse_record(record: &[u8]) -> Option<(PathBuf, Entry, bool)> {
    let tab_offset = memchr::memchr(b'\t', record)?;
    let fields: Vec<_> = str::from_utf8(&record[..tab_offset]).ok()?.split(' ').collect();
    let [tag, mode, blob, _stage] = fields[..] else { return None };
    let mode = match mode {
        "100644" => FileMode::Blob,
        "100755" => FileMode::BlobExecutable,
        "120000" => FileMode::Link,
        _ => return None,
    };
    let path = OsStr::from_bytes(&record[tab_offset + 1..]).into();
    Some((path, Entry { blob: blob.parse().ok()?, mode }, tag == "S"))
}

/// Returns the mode that git would stage, given `core.fileMode` and `core.symlinks`.
fn select_mode(
    disk_mode: FileMode,
    staged_mode: Option<FileMode>,
    has_file_modes: bool,
    has_symlinks: bool,
) -> FileMode {
    match (disk_mode, staged_mode) {
        (FileMode::Link, _) => FileMode::Link,
        (_, Some(FileMode::Link)) if !has_symlinks => FileMode::Link,
        _ if has_file_modes => disk_mode,
        (_, Some(FileMode::BlobExecutable)) => FileMode::BlobExecutable,
        _ => FileMode::Blob,
    }
}
