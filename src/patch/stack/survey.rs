//! Determines the status of every patch of a stack, including those after a conflict.

use anyhow::Result;
use git2::Oid;

use crate::model::error::Exit;
use crate::model::patch_status::{PatchState, PatchStatus};
use crate::patch::diff::{ApplyResult, Conflict};
use crate::patch::{Patch, PatchedTree, diff};
use crate::source::objects::Objects;

/// Returns one status for each patch. A patch that conflicts is skipped, and the later patches are
/// applied without it.
pub fn survey_stack(objects: &Objects, tree: Oid, stack: &[Patch]) -> Result<Vec<PatchStatus>> {
    let mut patched = PatchedTree::from_base_tree(tree);
    let mut skipped_patches = Vec::new();
    // Approximates the tree that the stack would give once its conflicts are resolved.
    let mut resolved_tree = tree;
    for (index, patch) in stack.iter().enumerate() {
        if let Err(error) = patched.apply_patch(objects, stack, index) {
            if Exit::from_error(&error) != Exit::BadInput {
                return Err(error);
            }
            patched.statuses.push(create_invalid_status(patch.name(), &error));
            continue;
        }
        if let Some((conflict, diff)) = patched.conflict.take().zip(patch.as_diff()) {
            let blockers = find_blockers(objects, resolved_tree, diff, &conflict, &skipped_patches);
            if !blockers.is_empty() {
                let status = &mut patched.statuses[index];
                (status.waits_on, status.fuzz) = (blockers, None);
            }
            skipped_patches.push(diff);
        }
        resolved_tree = match patch.as_diff() {
            _ if skipped_patches.is_empty() => patched.tree,
            Some(diff) => {
                diff::apply_partially(objects, resolved_tree, diff).unwrap_or(resolved_tree)
            }
            None => resolved_tree,
        };
    }
    Ok(patched.statuses)
}

pub fn create_invalid_status(name: &str, error: &anyhow::Error) -> PatchStatus {
    PatchStatus {
        name: name.to_owned(),
        state: PatchState::Conflict,
        is_invalid: true,
        notes: vec![format!("{error:#}")],
        ..PatchStatus::default()
    }
}

/// Returns the names of the `skipped_patches` whose absence causes the `conflict` of `patch`.
fn find_blockers(
    objects: &Objects,
    resolved_tree: Oid,
    patch: &diff::Patch,
    conflict: &Conflict,
    skipped_patches: &[&diff::Patch],
) -> Vec<String> {
    let mut blockers = skipped_patches.to_vec();
    blockers.retain(|skipped| skipped.changes_file_of(conflict));
    if blockers.is_empty() {
        return Vec::new();
    }
    let remaining_conflict = match diff::apply_patch(objects, resolved_tree, patch) {
        Ok(ApplyResult::Conflict(remaining_conflict)) => Some(remaining_conflict),
        Ok(_) => None,
        Err(_) => return Vec::new(),
    };
    let is_supplier = |skipped: &&diff::Patch| {
        skipped.supplies_missing_part(remaining_conflict.as_ref().unwrap_or(conflict))
    };
    if remaining_conflict.is_some() || blockers.iter().any(is_supplier) {
        blockers.retain(is_supplier);
    }
    blockers.into_iter().map(|blocker| blocker.name.clone()).collect()
}
