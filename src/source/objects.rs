//! The store's git object database. Every source, patched or not, is a tree in it, so a tree id
//! identifies the complete content and two trees can be compared in milliseconds.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use git2::{DiffFormat, DiffOptions, ErrorCode, FileMode, Index, IndexEntry, IndexTime};
use git2::{Oid, Repository, RepositoryInitOptions, build::TreeUpdateBuilder};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub blob: Oid,
    pub mode: FileMode,
}

/// The new entry of each changed path; `None` for a removed path.
pub type Changes = BTreeMap<PathBuf, Option<Entry>>;

pub struct Objects {
    repo: Repository,
}

impl Objects {
    pub fn open(directory: &Path) -> Result<Self> {
        // libgit2 caches only trees under 4 KB, and would inflate a larger one for every look-up.
        static CACHE_TREES: std::sync::Once = std::sync::Once::new();
        // SAFETY: set once, before any repository of this process is open to read the limit.
        CACHE_TREES.call_once(|| unsafe {
            git2::opts::set_cache_object_limit(git2::ObjectType::Tree, 1 << 20)
                .expect("libgit2 supports a cache limit for trees");
        });
        if !directory.exists() {
            // Initialize in a staging directory and rename it, so that no other process sees a
            // partial repository.
            let staging_directory = tempfile::tempdir_in(
                directory.parent().context("the object database has no parent directory")?,
            )?;
            let mut options = RepositoryInitOptions::new();
            Repository::init_opts(
                staging_directory.path(),
                options.bare(true).external_template(false),
            )?;
            if let Err(error) = std::fs::rename(staging_directory.path(), directory) {
                anyhow::ensure!(
                    directory.exists(),
                    "cannot create {}: {error}",
                    directory.display()
                );
            }
        }
        Ok(Self { repo: Repository::open_bare(directory)? })
    }

    pub fn get_repository(&self) -> &Repository {
        &self.repo
    }

    /// The file or symbolic link at `path` in `tree`; `None` if `path` is missing or is a
    /// directory.
    pub fn find_entry(&self, tree: Oid, path: impl AsRef<Path>) -> Result<Option<Entry>> {
        let tree_entry = match self.repo.find_tree(tree)?.get_path(path.as_ref()) {
            Err(error) if error.code() == ErrorCode::NotFound => return Ok(None),
            other => other?,
        };
        let mode = [FileMode::Blob, FileMode::BlobExecutable, FileMode::Link]
            .into_iter()
            .find(|&mode| i32::from(mode) == tree_entry.filemode());
        Ok(mode.map(|mode| Entry { blob: tree_entry.id(), mode }))
    }

    pub fn has_file(&self, tree: Oid, path: impl AsRef<Path>) -> Result<bool> {
        Ok(self.find_entry(tree, path)?.is_some())
    }

    pub fn read_blob(&self, blob: Oid) -> Result<Vec<u8>> {
        Ok(self.repo.find_blob(blob)?.content().to_vec())
    }

    pub fn read_file(&self, tree: Oid, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
        let entry = self.find_entry(tree, path)?;
        entry.map(|entry| self.read_blob(entry.blob)).transpose()
    }

    pub fn write_blob(&self, content: &[u8], mode: FileMode) -> Result<Entry> {
        Ok(Entry { blob: self.repo.blob(content)?, mode })
    }

    /// Writes a tree that contains exactly `files`.
    pub fn write_tree(&self, files: impl IntoIterator<Item = (PathBuf, Entry)>) -> Result<Oid> {
        let mut index = Index::new()?;
        for (path, entry) in files {
            index.add(&IndexEntry {
                ctime: IndexTime::new(0, 0),
                mtime: IndexTime::new(0, 0),
                dev: 0,
                ino: 0,
                mode: entry.mode.into(),
                uid: 0,
                gid: 0,
                file_size: 0,
                id: entry.blob,
                flags: 0,
                flags_extended: 0,
                path: path.into_os_string().into_encoded_bytes(),
            })?;
        }
        Ok(index.write_tree_to(&self.repo)?)
    }

    pub fn apply_changes(&self, tree: Oid, changes: &Changes) -> Result<Oid> {
        // Removals need a separate pass, because libgit2 cannot replace a file with a directory in
        // one update.
        let mut removals = TreeUpdateBuilder::new();
        let mut writes = TreeUpdateBuilder::new();
        for (path, change) in changes {
            match change {
                Some(entry) => _ = writes.upsert(path, entry.blob, entry.mode)?,
                None if self.has_file(tree, path)? => _ = removals.remove(path)?,
                None => {}
            }
        }
        let tree = removals.create_updated(&self.repo, &self.repo.find_tree(tree)?)?;
        Ok(writes.create_updated(&self.repo, &self.repo.find_tree(tree)?)?)
    }

    /// The changes from `old_tree`, or from an empty tree if it is `None`, to `new_tree`.
    pub fn compute_changes(&self, old_tree: Option<Oid>, new_tree: Oid) -> Result<Changes> {
        // libgit2 would read every subtree of both.
        if old_tree == Some(new_tree) {
            return Ok(Changes::new());
        }
        let diff =
            self.compare_trees(old_tree, new_tree, DiffOptions::new().include_typechange(true))?;
        let files = diff.deltas().map(|delta| delta.new_file());
        Ok(files
            .filter(|file| file.mode() != FileMode::Commit)
            .filter_map(|file| {
                let entry = Entry { blob: file.id(), mode: file.mode() };
                Some((file.path()?.to_owned(), file.exists().then_some(entry)))
            })
            .collect())
    }

    /// A diff that `git apply` and `patch -p1` accept.
    pub fn format_diff(&self, old_tree: Oid, new_tree: Oid) -> Result<Vec<u8>> {
        let mut options = DiffOptions::new();
        options.show_binary(true).old_prefix("a/")?.new_prefix("b/")?;
        let mut text = Vec::new();
        self.compare_trees(Some(old_tree), new_tree, &mut options)?.print(
            DiffFormat::Patch,
            |_, _, line| {
                if matches!(line.origin(), '+' | '-' | ' ') {
                    text.push(line.origin() as u8);
                }
                text.extend(line.content());
                true
            },
        )?;
        Ok(text)
    }

    fn compare_trees(
        &self,
        old_tree: Option<Oid>,
        new_tree: Oid,
        options: &mut DiffOptions,
    ) -> Result<git2::Diff<'_>> {
        let old_tree = old_tree.map(|old_tree| self.repo.find_tree(old_tree)).transpose()?;
        let new_tree = self.repo.find_tree(new_tree)?;
        Ok(self.repo.diff_tree_to_tree(old_tree.as_ref(), Some(&new_tree), Some(options))?)
    }
}

impl From<Repository> for Objects {
    fn from(repo: Repository) -> Self {
        Self { repo }
    }
}
