//! Formats the header of a file section in the style and at the strip level of an existing one.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use git2::Oid;

use super::SourceLines;
use crate::patch::diff::apply::FileChange;
use crate::patch::diff::file_diff::{ChangeKind, FileDiff};
use crate::patch::diff::hunk::convert_line_endings;
use crate::patch::diff::paths::StripLevel;
use crate::patch::diff::reader::{pattern, split_lines};
use crate::source::objects::{Entry, Objects};

/// An existing section whose header is reused or imitated.
pub struct Template<'a> {
    pub source: &'a SourceLines<'a>,
    /// As written, even where the series says `-R`.
    pub file: FileDiff,
    /// The path in the source tree that `file` resolved to.
    pub path: &'a Path,
    pub strip_level: StripLevel,
}

impl Template<'_> {
    pub fn is_git(&self) -> bool {
        self.source.get_line(self.file.header_line).starts_with(b"diff --git ")
    }

    /// The `Index:` and `diff` lines above the header.
    pub fn get_preamble(&self) -> Vec<u8> {
        self.source.join_lines(self.file.lines.start..self.file.header_line)
    }

    pub fn convert_line_endings(&self, text: &[u8]) -> Vec<u8> {
        if self.file.is_saved_as_crlf { convert_line_endings(text, b"\r\n") } else { text.to_vec() }
    }

    /// The section's own header, with the blob ids of `change` on its `index` line.
    pub fn update_header(&self, change: &FileChange) -> Vec<u8> {
        let get_blob = |entry: Option<Entry>| entry.map(|entry| entry.blob);
        let has_hunks = get_blob(change.before) != get_blob(change.after);
        let mut header = self.get_preamble();
        let mut has_names = false;
        for line in split_lines(&self.source.join_lines(self.file.header_line..self.file.body_line))
        {
            let is_name = line.starts_with(b"--- ") || line.starts_with(b"+++ ");
            has_names |= is_name;
            match pattern!(r"(?s)^index (\w+)\.\.(\w+)(.*)").captures(line) {
                Some(matched) if has_hunks => {
                    let old = abbreviate_id(get_blob(change.before), matched[1].len());
                    let new = abbreviate_id(get_blob(change.after), matched[2].len());
                    header.extend(format!("index {old}..{new}").bytes());
                    header.extend(&matched[3]);
                }
                None if has_hunks || !is_name => header.extend(line),
                _ => {}
            }
        }
        if has_hunks && !has_names {
            header.extend(self.format_plain_header(change));
        }
        header
    }

    /// This header with `path` substituted, if it is a plain header of a modified file.
    pub fn substitute_path(&self, path: &Path) -> Option<Vec<u8>> {
        let original = self.path.as_os_str().as_bytes();
        let replacement = path.as_os_str().as_bytes();
        let name_count =
            self.file.list_names().filter(|name| find_path(name, original).is_some()).count();
        if self.is_git() || name_count != 2 || !replacement.iter().all(u8::is_ascii_graphic) {
            return None;
        }
        let header = self.source.join_lines(self.file.lines.start..self.file.body_line);
        let mut output = Vec::new();
        for word in header.split_inclusive(u8::is_ascii_whitespace) {
            match find_path(word, original) {
                Some(start) => output.extend(
                    [&word[..start], replacement, &word[start + original.len()..]].concat(),
                ),
                None => output.extend(word),
            }
        }
        Some(output)
    }

    /// The `---` and `+++` lines for `change`.
    pub fn format_plain_header(&self, change: &FileChange) -> Vec<u8> {
        let [old_prefix, new_prefix] = self.get_prefixes();
        let format_name = |prefix: &[u8], path: &Path, entry: Option<Entry>| {
            if entry.is_none() {
                return b"/dev/null".to_vec();
            }
            let mut name = [prefix, path.as_os_str().as_bytes()].concat();
            // Without a tab, GNU patch ends the name at its first space.
            if name.contains(&b' ') {
                name.push(b'\t');
            }
            name
        };
        let old = format_name(&old_prefix, &change.paths.from, change.before);
        let new = format_name(&new_prefix, &change.paths.to, change.after);
        self.convert_line_endings(&[b"--- ", &old[..], b"\n+++ ", &new[..], b"\n"].concat())
    }

    /// The complete section as git writes it, which can also express modes and binary content.
    pub fn format_git_section(&self, objects: &Objects, change: &FileChange) -> Result<Vec<u8>> {
        let create_tree = |entry: Option<Entry>| {
            let tree = objects.write_tree(entry.map(|entry| (change.paths.to.clone(), entry)))?;
            anyhow::Ok(objects.get_repository().find_tree(tree)?)
        };
        let old = create_tree(change.before)?;
        let new = create_tree(change.after)?;
        let [old_prefix, new_prefix] = self.get_prefixes();
        let mut options = git2::DiffOptions::new();
        options.show_binary(true).old_prefix(old_prefix)?.new_prefix(new_prefix)?;
        let diff = objects.get_repository().diff_tree_to_tree(
            Some(&old),
            Some(&new),
            Some(&mut options),
        )?;
        let mut section = Vec::new();
        for index in 0..diff.deltas().len() {
            if let Some(mut patch) = git2::Patch::from_diff(&diff, index)? {
                section.extend(patch.to_buf()?.iter());
            }
        }
        Ok(section)
    }

    /// The directories that precede the path in the old and the new name.
    fn get_prefixes(&self) -> [Vec<u8>; 2] {
        let get_prefix = |name: &Option<Vec<u8>>| {
            // Git writes no prefix on its `rename` and `copy` lines.
            let name = name.as_ref().filter(|_| self.file.kind == ChangeKind::Edit)?;
            Some(name[..find_path(name, self.path.as_os_str().as_bytes())?].to_vec())
        };
        match (get_prefix(&self.file.old.name), get_prefix(&self.file.new.name)) {
            (Some(old), Some(new)) => [old, new],
            (Some(only), None) | (None, Some(only)) if only != b"a/" && only != b"b/" => {
                [only.clone(), only]
            }
            _ => match self.strip_level {
                StripLevel::Explicit(level) => [b"a/".repeat(level), b"b/".repeat(level)],
                StripLevel::Inferred(_) => [b"a/".to_vec(), b"b/".to_vec()],
            },
        }
    }
}

/// The offset of `path` in `name`, where only directories precede it, and at most a suffix such
/// as `.orig` follows it.
fn find_path(name: &[u8], path: &[u8]) -> Option<usize> {
    memchr::memmem::rfind_iter(name, path).find(|&start| {
        let suffix = &name[start + path.len()..];
        (start == 0 || name[start - 1] == b'/')
            && !suffix.contains(&b'/')
            && !suffix.first().is_some_and(u8::is_ascii_alphanumeric)
    })
}

fn abbreviate_id(blob: Option<Oid>, digit_count: usize) -> String {
    match blob {
        Some(blob) => blob.to_string().chars().take(digit_count).collect(),
        None => "0".repeat(digit_count),
    }
}
