//! Rebases a stack from one revision onto another. The patch files are written only after the last
//! patch; until then, only the user's resolution of each conflict is saved.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use git2::Oid;
use serde::{Deserialize, Serialize};

use super::install::{find_unused_path, install_updates};
use super::rewrite::compute_updates;
use super::{compute_stack_trees, find_files_with_conflict_markers, resolve_checkout_tree};
use crate::bail_with_code;
use crate::model::patch_status::{PatchState, PatchStatus};
use crate::model::path_kind::is_test_file;
use crate::model::text::format_truncated_list;
use crate::patch::diff::{PatchAction, RebaseOutcome, TargetTrees, is_news_path, rebase_tree};
use crate::patch::{Patch, PatchedTree};
use crate::source::objects::Objects;
use crate::source::{Sources, export_checkout};
use crate::store::Store;
use crate::store::key::compute_key;
use crate::sys::files;

#[derive(Serialize, Deserialize)]
pub struct Refresh {
    pub rev: String,
    pub onto: String,
    pub repo: Option<String>,
    /// The stack's `--patch` values, with absolute paths.
    pub patches: Vec<String>,
    #[serde(default)]
    fuzz: usize,
    /// By patch index: the commit in the checkout that resolves the conflict, or `None` to skip the
    /// patch.
    #[serde(rename = "decided")]
    resolutions: BTreeMap<usize, Option<String>>,
    #[serde(rename = "stop")]
    pending_conflict: Option<PendingConflict>,
}

#[derive(Serialize, Deserialize)]
struct PendingConflict {
    #[serde(rename = "place")]
    patch_index: usize,
    /// The commit in the checkout with the patches before `patch_index` applied.
    #[serde(rename = "below")]
    base_commit: String,
    /// A hash of the stack's trees and the target tree, to detect changes since the conflict.
    #[serde(rename = "stack")]
    stack_fingerprint: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum RebaseResult {
    Unchanged,
    Refreshed,
    Resolved,
    Upstream,
    #[serde(rename = "left-out")]
    Skipped,
    Conflict,
}

#[derive(Serialize)]
pub struct PatchRebaseStatus {
    pub name: String,
    pub result: RebaseResult,
    /// The files that conflict.
    pub files: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ConflictPolicy {
    Stop,
    Skip,
    /// Continues without the patch, and writes no patch file.
    DryRun,
}

#[derive(Serialize)]
pub struct RefreshReport {
    pub patches: Vec<PatchRebaseStatus>,
    /// The checkout with the conflict markers, if the refresh stopped at a conflict.
    pub checkout: Option<PathBuf>,
    pub written: Vec<PathBuf>,
    pub backup: Option<PathBuf>,
}

impl Refresh {
    pub fn new(
        rev: String,
        onto: String,
        repo: Option<String>,
        patches: Vec<String>,
        fuzz: usize,
    ) -> Self {
        Self {
            rev,
            onto,
            repo,
            patches,
            fuzz,
            resolutions: BTreeMap::new(),
            pending_conflict: None,
        }
    }

    pub fn load_pending(store: &Store) -> Result<Option<Self>> {
        files::load_state(&store.get_state_path("refresh/refresh.json"))
    }

    pub fn get_checkout_path(store: &Store) -> PathBuf {
        store.get_state_path("refresh/cpython")
    }

    pub fn abort(store: &Store) -> Result<()> {
        files::remove_directory(&store.get_state_path("refresh"))
    }

    /// Resolves the pending conflict with the checkout's working tree, or by skipping the patch if
    /// `skips_patch` is set.
    pub fn resolve_pending_conflict(&mut self, sources: &Sources, skips_patch: bool) -> Result<()> {
        let Some(pending_conflict) = &self.pending_conflict else { return Ok(()) };
        let mut resolution = None;
        if !skips_patch {
            let checkout = Self::get_checkout_path(sources.store);
            let base_tree =
                resolve_checkout_tree(sources, &checkout, Some(&pending_conflict.base_commit))?;
            let current_tree = resolve_checkout_tree(sources, &checkout, None)?;
            if let conflicted_paths @ [_, ..] =
                &find_files_with_conflict_markers(sources.objects, base_tree, current_tree)?[..]
            {
                bail_with_code!(
                    Conflict,
                    "these files in {} still hold conflict markers: {}",
                    checkout.display(),
                    format_truncated_list(conflicted_paths)
                );
            }
            resolution = Some(export_checkout(
                sources.objects,
                &checkout,
                Some(current_tree),
                current_tree,
                current_tree,
            )?);
        }
        self.resolutions.insert(pending_conflict.patch_index, resolution);
        Ok(())
    }

    pub fn run(
        mut self,
        sources: &Sources,
        conflict_policy: ConflictPolicy,
    ) -> Result<RefreshReport> {
        let objects = sources.objects;
        let checkout = Self::get_checkout_path(sources.store);
        let stack = Patch::load_all(&self.patches, self.fuzz)?;
        let trees =
            compute_stack_trees(objects, sources.resolve_revision(&self.rev)?.tree, &stack)?;
        let onto = sources.resolve_revision(&self.onto)?.tree;
        let fingerprint =
            compute_key(&Vec::from_iter(trees.iter().chain([&onto]).map(Oid::to_string)));
        if self
            .pending_conflict
            .as_ref()
            .is_some_and(|pending_conflict| pending_conflict.stack_fingerprint != fingerprint)
        {
            bail_with_code!(
                BadInput,
                "the patches or revisions have changed since this refresh began. Restore them, or restart the refresh after --abort"
            );
        }

        let mut report = RefreshReport {
            patches: Vec::new(),
            checkout: None,
            written: Vec::new(),
            backup: None,
        };
        let mut actions = Vec::new();
        let mut rebased = PatchedTree::from_base_tree(onto);
        for (patch_index, patch) in stack.iter().enumerate() {
            let tree = rebased.tree;
            let (mut result, mut next_tree, files) = match self.resolutions.get(&patch_index) {
                Some(Some(commit)) => (
                    RebaseResult::Resolved,
                    resolve_checkout_tree(sources, &checkout, Some(commit))?,
                    Vec::new(),
                ),
                Some(None) => (RebaseResult::Skipped, tree, Vec::new()),
                None => {
                    let change = [trees[patch_index], trees[patch_index + 1]];
                    rebase_patch(objects, &stack, patch_index, change, rebased.clone())?
                }
            };
            if result == RebaseResult::Conflict && conflict_policy == ConflictPolicy::Stop {
                report.patches.push(PatchRebaseStatus {
                    name: patch.name().to_owned(),
                    result,
                    files,
                });
                let working_tree = checkout
                    .exists()
                    .then(|| resolve_checkout_tree(sources, &checkout, None))
                    .transpose()?;
                self.pending_conflict = Some(PendingConflict {
                    patch_index,
                    base_commit: export_checkout(
                        objects,
                        &checkout,
                        working_tree,
                        tree,
                        next_tree,
                    )?,
                    stack_fingerprint: fingerprint,
                });
                files::save_json(&sources.store.get_state_path("refresh/refresh.json"), &self)?;
                return Ok(RefreshReport { checkout: Some(checkout), ..report });
            }
            if result == RebaseResult::Conflict {
                next_tree = tree;
                if conflict_policy == ConflictPolicy::Skip {
                    result = RebaseResult::Skipped;
                }
            }
            actions.push(match result {
                _ if next_tree == tree => PatchAction::Drop,
                RebaseResult::Unchanged => PatchAction::Keep,
                _ => PatchAction::Refresh(TargetTrees {
                    original_base: trees[patch_index],
                    base: tree,
                    result: next_tree,
                }),
            });
            report.patches.push(PatchRebaseStatus { name: patch.name().to_owned(), result, files });
            let state = if next_tree == tree { PatchState::Upstream } else { PatchState::Applied };
            let name = patch.name().to_owned();
            rebased.statuses.push(PatchStatus { name, state, ..PatchStatus::default() });
            rebased.tree = next_tree;
        }
        if conflict_policy != ConflictPolicy::DryRun {
            let updates = compute_updates(objects, &stack, &actions)?;
            let backup =
                find_unused_path(&sources.store.get_state_path("before-refresh").join(fingerprint));
            report.written = install_updates(&updates, &backup)?;
            if !updates.is_empty() {
                report.backup = Some(backup);
            }
            Self::abort(sources.store)?;
        }
        Ok(report)
    }
}

/// Rebases `stack[index]`, which turns the tree `before` into `after`, onto `rebased`. Returns the
/// result, the new tree and the files that conflict.
fn rebase_patch(
    objects: &Objects,
    stack: &[Patch],
    index: usize,
    [before, after]: [Oid; 2],
    mut rebased: PatchedTree,
) -> Result<(RebaseResult, Oid, Vec<PathBuf>)> {
    let onto = rebased.tree;
    let state = rebased.apply_patch(objects, stack, index).unwrap_or(PatchState::Conflict);
    let is_exact = state == PatchState::Applied && rebased.statuses[index].notes.is_empty();
    if stack[index].as_diff().is_none() {
        // A recipe is generated again for each revision.
        rebased.ensure_no_conflict()?;
        let result = if is_exact { RebaseResult::Unchanged } else { RebaseResult::Upstream };
        return Ok((result, rebased.tree, Vec::new()));
    }
    let changes_only = |old_tree, new_tree, is_allowed: &dyn Fn(&Path) -> bool| {
        let changes = objects.compute_changes(Some(old_tree), new_tree)?;
        anyhow::Ok(changes.keys().all(|path| is_allowed(path)))
    };
    // The merge would add a NEWS entry or a test that `onto` has in another position.
    let is_duplicate = |tree| {
        if state == PatchState::Upstream {
            return changes_only(onto, tree, &|path| is_news_path(path) || is_test_file(path));
        }
        Ok(changes_only(onto, tree, &is_news_path)? && !changes_only(before, after, &is_news_path)?)
    };
    let (result, tree) = match (rebase_tree(objects, before, after, onto)?, state) {
        (RebaseOutcome::Clean(tree), _) if is_duplicate(tree)? => (RebaseResult::Upstream, onto),
        (RebaseOutcome::Clean(tree), _) if is_exact && tree == rebased.tree => {
            (RebaseResult::Unchanged, tree)
        }
        (RebaseOutcome::Clean(tree), _) => (RebaseResult::Refreshed, tree),
        // If the old revision already contained the patch, its diff is empty and the merge has no
        // change to apply.
        (RebaseOutcome::Upstream, PatchState::Applied) if before == after => {
            (RebaseResult::Refreshed, rebased.tree)
        }
        (RebaseOutcome::Upstream, _) | (_, PatchState::Upstream) => (RebaseResult::Upstream, onto),
        (RebaseOutcome::Conflicted { tree, files }, _) => {
            return Ok((RebaseResult::Conflict, tree, files));
        }
    };
    Ok((result, tree, Vec::new()))
}
