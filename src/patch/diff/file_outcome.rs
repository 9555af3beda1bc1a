//! Decides what one section of a patch does to its file: creates, changes, renames or deletes it,
//! is already applied, or conflicts.

use std::path::{Path, PathBuf};

use anyhow::Result;
use git2::FileMode;

use super::content::patch_content;
use super::file_diff::{ChangeKind, FileDiff};
use super::paths::{FilePaths, as_path};
use super::pending_tree::{PendingTree, may_escape_tree};
use super::placement::ContentResult;
use super::report::{Mismatch, Placement};
use crate::source::objects::Entry;

pub enum FileOutcome {
    /// The new entry, or `None` to delete the file.
    Changed(Option<Entry>, Vec<Placement>),
    AlreadyApplied,
    /// A file to delete is missing, and so is its directory, which may mean that the path is wrong.
    DirectoryMissing,
    Failed(Mismatch),
}

/// The file that the hunks of a section of this `kind` apply to.
pub fn get_source_entry(
    pending_tree: &PendingTree,
    kind: ChangeKind,
    paths: &FilePaths,
) -> Result<Option<Entry>> {
    match kind {
        ChangeKind::Edit | ChangeKind::Rename => pending_tree.get_entry(&paths.from),
        // Git copies from the base version of the file, even if the same patch modifies it.
        ChangeKind::Copy => pending_tree.objects.find_entry(pending_tree.base, &paths.from),
    }
}

pub fn compute_file_outcome(
    pending_tree: &PendingTree,
    file: &FileDiff,
    paths: &FilePaths,
) -> Result<FileOutcome> {
    let target = pending_tree.get_entry(&paths.to)?;
    let source = get_source_entry(pending_tree, file.kind, paths)?;
    if source.is_none() {
        ensure_no_symlink_ancestor(pending_tree, file, &paths.from)?;
    }
    // Some tools mark a new file only by its hunk's empty old side.
    let has_empty_old_side =
        matches!(&file.hunks[..], [hunk] if hunk.old.start + hunk.old.line_count == 0);
    let creates_file =
        file.old.name.is_none() || has_empty_old_side && source.is_none() && file.old.id.is_none();
    let create_failure = |cause| FileOutcome::Failed(Mismatch::for_entire_file(cause));
    Ok(match (file.kind, source, target) {
        (ChangeKind::Edit, ..) if creates_file => {
            check_file_creation(target, patch_entry(pending_tree, file, None, &paths.to)?, file)
        }
        (ChangeKind::Edit, None, _) if file.new.name.is_none() => {
            match pending_tree.find_base_directory(paths.to.parent().unwrap_or(Path::new("")))? {
                Some(_) => FileOutcome::AlreadyApplied,
                None => FileOutcome::DirectoryMissing,
            }
        }
        (_, None, None) => FileOutcome::Failed(Mismatch::for_entire_file(describe_missing_file(
            pending_tree,
            paths,
        )?)),
        (ChangeKind::Edit, ..) => match patch_entry(pending_tree, file, source, &paths.to)? {
            FileOutcome::Changed(entry, _) if entry == source => FileOutcome::AlreadyApplied,
            other => other,
        },
        (_, Some(_), None) => patch_entry(pending_tree, file, source, &paths.to)?,
        (ChangeKind::Copy, Some(_), _) => {
            check_file_creation(target, patch_entry(pending_tree, file, source, &paths.to)?, file)
        }
        (ChangeKind::Rename, Some(_), _) => create_failure("the file's new name is taken"),
        (_, None, Some(_)) => match patch_entry(pending_tree, file, target, &paths.to)? {
            FileOutcome::Changed(entry, _) if entry == target => FileOutcome::AlreadyApplied,
            _ => create_failure("the file has its new name already, but not the patch's changes"),
        },
    })
}

/// Names the prefix if the patch was made in a repository that has CPython in a subdirectory.
fn describe_missing_file(pending_tree: &PendingTree, paths: &FilePaths) -> Result<String> {
    let components: Vec<_> = paths.from.components().collect();
    for length in 1..components.len() {
        let [prefix, rest] = [&components[..length], &components[length..]].map(PathBuf::from_iter);
        if pending_tree.find_base_directory(&prefix)?.is_some() {
            break;
        } else if pending_tree.get_entry(&rest)?.is_some() {
            let (prefix, rest) = (prefix.display(), rest.display());
            return Ok(format!(
                "the file does not exist, but {rest} does. Remove the prefix {prefix}/, as \
                 `git diff --relative={prefix}` does, or add {length} to the patch's -pN in a series"
            ));
        }
    }
    Ok("the file does not exist".to_owned())
}

/// Checks the `outcome` of creating a file against the `existing` entry, which it must not replace.
fn check_file_creation(
    existing: Option<Entry>,
    outcome: FileOutcome,
    file: &FileDiff,
) -> FileOutcome {
    match (existing, outcome) {
        (Some(existing), FileOutcome::Changed(Some(new), _)) => {
            if existing == new || existing.blob == new.blob && file.new.mode.is_none() {
                FileOutcome::AlreadyApplied
            } else {
                FileOutcome::Failed(Mismatch::for_entire_file(
                    "the patch creates this file, but a different one exists",
                ))
            }
        }
        (_, outcome) => outcome,
    }
}

/// Applies `file` to `source`, or to empty content for `None`, to produce the file at `path`.
fn patch_entry(
    pending_tree: &PendingTree,
    file: &FileDiff,
    source: Option<Entry>,
    path: &Path,
) -> Result<FileOutcome> {
    let is_link = source.is_some_and(|source| source.mode == FileMode::Link);
    if is_link && file.old.mode != Some(FileMode::Link) && !file.hunks.is_empty() {
        let cause =
            format!("{} is a symbolic link; patch the file that it points to", path.display());
        Err(file.create_error(cause))?;
    }
    let blob = source.map(|source| source.blob);
    let (content, placements) =
        match patch_content(pending_tree.objects, blob, file, pending_tree.max_fuzz)? {
            ContentResult::Changed(content, placements) => (content, placements),
            ContentResult::AlreadyApplied => {
                let content = blob.map(|blob| pending_tree.objects.read_blob(blob)).transpose()?;
                (content.unwrap_or_default(), vec![Placement::AlreadyApplied])
            }
            ContentResult::Failed(mismatch) => return Ok(FileOutcome::Failed(mismatch)),
        };
    if file.new.name.is_none() {
        return Ok(if content.is_empty() {
            FileOutcome::Changed(None, placements)
        } else {
            FileOutcome::Failed(Mismatch::for_entire_file(
                "the file to delete holds more than the patch removes",
            ))
        });
    }
    let changed_mode = file.new.mode.filter(|_| file.new.mode != file.old.mode);
    let mode = changed_mode.or(source.map(|source| source.mode)).unwrap_or(FileMode::Blob);
    if mode == FileMode::Link && may_escape_tree(path, as_path(&content)) {
        Err(file.create_error(format!(
            "the symbolic link {} reaches outside the tree",
            path.display()
        )))?;
    }
    Ok(FileOutcome::Changed(Some(pending_tree.objects.write_blob(&content, mode)?), placements))
}

pub fn ensure_no_symlink_ancestor(
    pending_tree: &PendingTree,
    file: &FileDiff,
    path: &Path,
) -> Result<()> {
    if let Some((link, Entry { mode: FileMode::Link, .. })) =
        pending_tree.find_file_ancestor(path)?
    {
        let path = path.display();
        let link = link.display();
        Err(file.create_error(format!("{path} is reached through the symbolic link {link}")))?;
    }
    Ok(())
}
