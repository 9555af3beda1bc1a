//! A base tree with pending changes, which are written as a new tree only once all have succeeded.

use std::path::{Component, Path};

use anyhow::Result;
use git2::{ErrorCode, FileMode, Oid};

use super::file_diff::ChangeKind;
use super::paths::FilePaths;
use crate::source::objects::{Changes, Entry, Objects};

pub struct PendingTree<'a> {
    pub objects: &'a Objects,
    pub base: Oid,
    pub changes: Changes,
    /// The number of context lines at each end of a hunk that need not match.
    pub max_fuzz: usize,
}

impl<'a> PendingTree<'a> {
    pub fn new(objects: &'a Objects, base: Oid, max_fuzz: usize) -> Self {
        Self { objects, base, changes: Changes::new(), max_fuzz }
    }

    /// Returns a pending tree that equals this one at `paths`.
    pub fn copy_at(&self, paths: &FilePaths) -> Result<Self> {
        let mut copy = Self::new(self.objects, self.base, self.max_fuzz);
        for path in [&paths.from, &paths.to] {
            copy.changes.insert(path.clone(), self.get_entry(path)?);
        }
        Ok(copy)
    }

    pub fn get_entry(&self, path: &Path) -> Result<Option<Entry>> {
        match self.changes.get(path) {
            Some(change) => Ok(*change),
            None => self.objects.find_entry(self.base, path),
        }
    }

    pub fn record_change(&mut self, kind: ChangeKind, paths: &FilePaths, new_entry: Option<Entry>) {
        if kind == ChangeKind::Rename {
            self.changes.insert(paths.from.clone(), None);
        }
        self.changes.insert(paths.to.clone(), new_entry);
    }

    /// Returns the directory at `path` in the base tree; the empty path is the root.
    pub fn find_base_directory(&self, path: &Path) -> Result<Option<Oid>> {
        if path.as_os_str().is_empty() {
            return Ok(Some(self.base));
        }
        match self.objects.get_repository().find_tree(self.base)?.get_path(path) {
            Ok(tree_entry) => {
                Ok((tree_entry.filemode() == i32::from(FileMode::Tree)).then(|| tree_entry.id()))
            }
            Err(error) if error.code() == ErrorCode::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns the ancestor of `path` that is a file or a symbolic link instead of a directory.
    pub fn find_file_ancestor<'p>(&self, path: &'p Path) -> Result<Option<(&'p Path, Entry)>> {
        for ancestor in path.ancestors().skip(1).filter(|ancestor| !ancestor.as_os_str().is_empty())
        {
            if let Some(entry) = self.get_entry(ancestor)? {
                return Ok(Some((ancestor, entry)));
            }
        }
        Ok(None)
    }

    /// Whether `path` is a directory of the base tree with a file that `changes` does not delete.
    pub fn has_remaining_files(&self, path: &Path) -> Result<bool> {
        let Some(directory) = self.find_base_directory(path)? else { return Ok(false) };
        let files = self.objects.compute_changes(None, directory)?;
        Ok(files.keys().any(|file| self.changes.get(&path.join(file)) != Some(&None)))
    }
}

/// Whether a symbolic link at `link` to `target` may point outside the tree.
pub fn may_escape_tree(link: &Path, target: &Path) -> bool {
    let depth = link.components().count() - 1;
    let mut components =
        target.components().filter(|&component| component != Component::CurDir).peekable();
    let parent_count = std::iter::from_fn(|| components.next_if_eq(&Component::ParentDir)).count();
    // A later `..` may follow another symbolic link, so its destination is unknown.
    parent_count > depth || components.any(|component| !matches!(component, Component::Normal(_)))
}
