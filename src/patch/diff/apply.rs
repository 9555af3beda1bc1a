//! Applies a patch to a tree, file by file, and writes a new tree only if every file applies.

use std::path::PathBuf;

use anyhow::Result;
use git2::Oid;

use super::Patch;
use super::file_diff::FileDiff;
use super::file_outcome::{
    FileOutcome, compute_file_outcome, ensure_no_symlink_ancestor, get_source_entry,
};
use super::hunk::DEFAULT_FUZZ;
use super::paths::{FilePaths, StripLevel, determine_strip_level, resolve_paths};
use super::pending_tree::PendingTree;
use super::reader::ParseError;
use super::report::{Conflict, Mismatch, Placement, PlacementNote, find_max_fuzz};
use super::upstream::{has_added_tests, is_news_path, is_upstream_by_net_effect};
use crate::bail_with_code;
use crate::model::patch_status::UpstreamPart;
use crate::source::objects::{Entry, Objects};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ApplyResult {
    Changed {
        tree: Oid,
        notes: Vec<PlacementNote>,
    },
    /// The tree already contains the complete patch, apart from its NEWS entries.
    Upstream,
    Conflict(Conflict),
}

pub fn apply_patch(objects: &Objects, tree: Oid, patch: &Patch) -> Result<ApplyResult> {
    apply_in_stack(objects, tree, patch, &[])
}

/// `later_patches` follow `patch` in its stack. If they are upstream, `tree` may contain `patch`
/// only as they modified it.
pub fn apply_in_stack(
    objects: &Objects,
    tree: Oid,
    patch: &Patch,
    later_patches: &[&Patch],
) -> Result<ApplyResult> {
    let apply_with_fuzz = |max_fuzz| {
        let result = apply_files(PendingTree::new(objects, tree, max_fuzz), patch, later_patches);
        result.map_err(|error| match error.downcast::<ParseError>() {
            Ok(parse_error) => parse_error.with_path(&patch.origin),
            Err(other) => other,
        })
    };
    let mut applied = apply_with_fuzz(patch.max_fuzz)?;
    match &mut applied {
        ApplyResult::Changed { tree: new_tree, .. } if *new_tree == tree => {
            bail_with_code!(BadInput, "{} changes nothing: its diffs undo each other", patch.name)
        }
        ApplyResult::Conflict(conflict) if patch.max_fuzz < DEFAULT_FUZZ => {
            if let Ok(ApplyResult::Changed { notes, .. }) = apply_with_fuzz(DEFAULT_FUZZ) {
                conflict.required_fuzz = find_max_fuzz(&notes);
            }
        }
        _ => {}
    }
    Ok(applied)
}

/// Applies each section of `patch` that GNU patch would apply, and skips the others.
pub fn apply_partially(objects: &Objects, tree: Oid, patch: &Patch) -> Result<Oid> {
    let mut pending_tree = PendingTree::new(objects, tree, patch.max_fuzz.max(DEFAULT_FUZZ));
    let strip_level = determine_strip_level(&pending_tree, patch)?;
    for file in &patch.files {
        apply_file(&mut pending_tree, file, strip_level)?;
    }
    objects.apply_changes(tree, &pending_tree.changes)
}

fn apply_files(
    mut pending_tree: PendingTree,
    patch: &Patch,
    later_patches: &[&Patch],
) -> Result<ApplyResult> {
    let strip_level = determine_strip_level(&pending_tree, patch)?;
    let mut notes = Vec::new();
    let mut created_files = Vec::new();
    let mut upstream_parts = Vec::new();
    let mut conflicts = Vec::new();
    let mut unapplied_sections = Vec::new();
    for (index, file) in patch.files.iter().enumerate() {
        let paths = resolve_paths(&pending_tree, file, strip_level)?;
        let mut outcome = compute_file_outcome(&pending_tree, file, &paths)?;
        if matches!(outcome, FileOutcome::Failed(_))
            && is_upstream_by_net_effect(&pending_tree, patch, index, &paths, later_patches)?
        {
            outcome = FileOutcome::AlreadyApplied;
        }
        if matches!(outcome, FileOutcome::Changed(..) | FileOutcome::Failed(_)) {
            unapplied_sections.push((file, paths.to.clone()));
        }
        let mut add_upstream_part =
            |hunks| upstream_parts.push(UpstreamPart { file: paths.to.clone(), hunks });
        let placements = match outcome {
            FileOutcome::Changed(entry, mut placements) => {
                if file.is_name_truncated {
                    placements.push(Placement::NameTruncated);
                }
                if entry.is_some() && pending_tree.get_entry(&paths.to)?.is_none() {
                    created_files.push((file, paths.to.clone()));
                }
                pending_tree.record_change(file.kind, &paths, entry);
                placements
            }
            FileOutcome::AlreadyApplied => {
                add_upstream_part(Vec::new());
                vec![Placement::AlreadyApplied]
            }
            FileOutcome::DirectoryMissing => vec![Placement::AlreadyApplied],
            FileOutcome::Failed(mismatch) => {
                if !mismatch.upstream_hunks.is_empty() {
                    add_upstream_part(mismatch.upstream_hunks.clone());
                }
                let has_target = pending_tree.get_entry(&paths.to)?.is_some();
                conflicts.push(mismatch.with_path(if has_target { paths.to } else { paths.from }));
                continue;
            }
        };
        let create_note = |placement| PlacementNote { file: paths.to.clone(), placement };
        notes.extend(placements.into_iter().map(create_note));
    }
    let is_code_part = |part: &UpstreamPart| part.hunks.is_empty() && !is_news_path(&part.file);
    if upstream_parts.iter().any(is_code_part)
        && has_added_tests(&pending_tree, &unapplied_sections)?
    {
        return Ok(ApplyResult::Upstream);
    }
    let conflict = match conflicts.into_iter().next() {
        Some(conflict) => Some(conflict),
        None => find_name_collision(&pending_tree, created_files)?,
    };
    Ok(if let Some(mut conflict) = conflict {
        conflict.upstream_parts = upstream_parts;
        ApplyResult::Conflict(conflict)
    } else if !pending_tree.changes.is_empty() {
        let tree = pending_tree.objects.apply_changes(pending_tree.base, &pending_tree.changes)?;
        ApplyResult::Changed { tree, notes }
    } else if !upstream_parts.is_empty() {
        ApplyResult::Upstream
    } else {
        let mismatch =
            Mismatch::for_entire_file("neither the file to delete nor its directory exists");
        ApplyResult::Conflict(mismatch.with_path(notes.swap_remove(0).file))
    })
}

/// Runs after all sections, because a later one may delete the file or directory that a created
/// file collides with.
fn find_name_collision(
    pending_tree: &PendingTree,
    created_files: Vec<(&FileDiff, PathBuf)>,
) -> Result<Option<Conflict>> {
    for (file, path) in created_files {
        ensure_no_symlink_ancestor(pending_tree, file, &path)?;
        if pending_tree.find_file_ancestor(&path)?.is_some()
            || pending_tree.has_remaining_files(&path)?
        {
            let mismatch =
                Mismatch::for_entire_file("a file and a directory would have the same name");
            return Ok(Some(mismatch.with_path(path)));
        }
    }
    Ok(None)
}

/// The effect of one section on its file. `None` means that the file does not exist.
#[derive(Clone)]
pub struct FileChange {
    pub paths: FilePaths,
    pub before: Option<Entry>,
    pub after: Option<Entry>,
}

pub struct AppliedFile {
    pub change: FileChange,
    pub is_already_applied: bool,
    /// Whether every hunk applied at its stated line.
    pub is_exact: bool,
}

/// Applies one section to `pending_tree`. Returns `None` if it conflicts.
pub fn apply_file(
    pending_tree: &mut PendingTree,
    file: &FileDiff,
    strip_level: StripLevel,
) -> Result<Option<AppliedFile>> {
    let paths = resolve_paths(pending_tree, file, strip_level)?;
    let before = get_source_entry(pending_tree, file.kind, &paths)?;
    Ok(match compute_file_outcome(pending_tree, file, &paths)? {
        FileOutcome::Changed(after, placements) => {
            pending_tree.record_change(file.kind, &paths, after);
            let change = FileChange { paths, before, after };
            let is_exact = !placements.iter().any(|placement| placement.is_inexact());
            Some(AppliedFile { change, is_already_applied: false, is_exact })
        }
        FileOutcome::AlreadyApplied | FileOutcome::DirectoryMissing => {
            Some(skip_file(pending_tree, file, strip_level)?)
        }
        FileOutcome::Failed(_) => None,
    })
}

/// Describes a section that is already applied.
pub fn skip_file(
    pending_tree: &PendingTree,
    file: &FileDiff,
    strip_level: StripLevel,
) -> Result<AppliedFile> {
    let paths = resolve_paths(pending_tree, file, strip_level)?;
    let before = get_source_entry(pending_tree, file.kind, &paths)?;
    let after = pending_tree.get_entry(&paths.to)?;
    let change = FileChange { paths, before, after };
    Ok(AppliedFile { change, is_already_applied: true, is_exact: false })
}
