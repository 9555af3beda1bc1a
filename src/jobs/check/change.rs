//! The contributor's change: the changed files, with their kinds and added lines.

use std::path::PathBuf;

use anyhow::Result;
use git2::{DiffOptions, Oid, Patch};

use crate::model::path_kind::{PathKind, classify_path};
use crate::source::objects::Objects;

pub struct Change {
    /// The tree of the base.
    pub base: Oid,
    /// The patched tree.
    pub tree: Oid,
    pub files: Vec<ChangedFile>,
}

pub struct ChangedFile {
    pub path: PathBuf,
    pub kind: PathKind,
    pub is_new: bool,
    /// The patched content; `None` if the file is deleted or binary.
    pub text: Option<String>,
    pub is_deleted: bool,
    /// The 1-based numbers of the added lines.
    pub added_lines: Vec<usize>,
}

impl Change {
    pub fn from_trees(objects: &Objects, base: Oid, tree: Oid) -> Result<Self> {
        let mut files = Vec::new();
        for (path, entry) in objects.compute_changes(Some(base), tree)? {
            let old_content = objects.read_file(base, &path)?;
            let new_content = entry.map(|entry| objects.read_blob(entry.blob)).transpose()?;
            let added_lines = find_added_lines(
                old_content.as_deref().unwrap_or_default(),
                new_content.as_deref().unwrap_or_default(),
            )?;
            let text = new_content
                .as_ref()
                .filter(|content| !content.contains(&0))
                .map(|content| String::from_utf8_lossy(content).into_owned());
            files.push(ChangedFile {
                kind: classify_path(&path),
                path,
                is_new: old_content.is_none(),
                is_deleted: new_content.is_none(),
                text,
                added_lines,
            });
        }
        Ok(Self { base, tree, files })
    }

    /// A change that adds each `(path, text)` of `files`.
    #[cfg(test)]
    pub fn from_new_files(files: &[(&str, &str)]) -> Self {
        let create_file = |&(path, text): &(&str, &str)| ChangedFile {
            path: path.into(),
            kind: classify_path(path.as_ref()),
            is_new: true,
            text: Some(text.to_owned()),
            is_deleted: false,
            added_lines: (1..=text.lines().count()).collect(),
        };
        Self {
            base: Oid::ZERO_SHA1,
            tree: Oid::ZERO_SHA1,
            files: files.iter().map(create_file).collect(),
        }
    }

    pub fn filter_by_kind(&self, kind: PathKind) -> impl Iterator<Item = &ChangedFile> {
        self.files.iter().filter(move |file| file.kind == kind)
    }

    pub fn has_kind(&self, kind: PathKind) -> bool {
        self.filter_by_kind(kind).next().is_some()
    }

    pub fn has_path_matching(&self, pattern: &regex::Regex) -> bool {
        self.files.iter().any(|file| pattern.is_match(&file.format_path()))
    }

    /// Whether any changed file is neither documentation nor a test.
    pub fn has_code(&self) -> bool {
        self.has_kind(PathKind::Library)
            || self.has_kind(PathKind::C)
            || self.has_kind(PathKind::Other)
    }
}

impl ChangedFile {
    pub fn format_path(&self) -> String {
        self.path.to_string_lossy().into_owned()
    }
}

/// The 1-based numbers of the lines that `new_content` adds to `old_content`.
fn find_added_lines(old_content: &[u8], new_content: &[u8]) -> Result<Vec<usize>> {
    let mut options = DiffOptions::new();
    let patch =
        Patch::from_buffers(old_content, None, new_content, None, Some(options.context_lines(0)))?;
    let mut line_numbers = Vec::new();
    for (hunk, _) in (0..patch.num_hunks()).filter_map(|index| patch.hunk(index).ok()) {
        let start = hunk.new_start() as usize;
        line_numbers.extend(start..start + hunk.new_lines() as usize);
    }
    Ok(line_numbers)
}
