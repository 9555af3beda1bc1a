//! Applies the patches of a stack in order, and records the status of each.

use anyhow::Result;
use git2::Oid;

use super::Patch;
use super::diff::{self, ApplyResult, Conflict, Placement, PlacementNote};
use super::generate::{RecipeResult, apply_recipe};
use super::recipe::{Recipe, Regeneration};
use crate::model::patch_status::{PatchConflict, PatchState, PatchStatus, UpstreamPart};
use crate::source::objects::Objects;

/// A tree with patches applied, and the regenerations and probes that its build must run.
#[derive(Clone)]
pub struct PatchedTree {
    pub tree: Oid,
    /// One for each patch, up to and including the first conflict.
    pub statuses: Vec<PatchStatus>,
    pub regenerations: Vec<Regeneration>,
    /// Each applied recipe's name and probe.
    pub probes: Vec<(String, String)>,
    /// Why the last patch, if it is a diff, does not apply.
    pub conflict: Option<Conflict>,
}

impl PatchedTree {
    pub fn from_base_tree(tree: Oid) -> Self {
        let (statuses, regenerations, probes) = Default::default();
        Self { tree, statuses, regenerations, probes, conflict: None }
    }

    pub fn apply_stack(objects: &Objects, tree: Oid, stack: &[Patch]) -> Result<Self> {
        let mut patched = Self::from_base_tree(tree);
        for index in 0..stack.len() {
            if patched.apply_patch(objects, stack, index)? == PatchState::Conflict {
                break;
            }
        }
        Ok(patched)
    }

    /// Applies `stack[index]` to `self.tree` and records its status. A conflict leaves the tree
    /// unchanged.
    pub fn apply_patch(
        &mut self,
        objects: &Objects,
        stack: &[Patch],
        index: usize,
    ) -> Result<PatchState> {
        self.conflict = None;
        let status = match &stack[index] {
            Patch::Recipe(recipe) => self.apply_recipe(objects, recipe)?,
            Patch::Diff(patch) if self.is_news_of_upstream_mailbox(objects, stack, patch)? => {
                PatchStatus { state: PatchState::Upstream, ..PatchStatus::default() }
            }
            Patch::Diff(patch) => {
                let later_patches = Vec::from_iter(list_diffs(&stack[index + 1..]));
                self.record_result(diff::apply_in_stack(objects, self.tree, patch, &later_patches)?)
            }
        };
        let state = status.state;
        self.statuses.push(PatchStatus { name: stack[index].name().to_owned(), ..status });
        Ok(state)
    }

    pub fn ensure_no_conflict(&self) -> Result<()> {
        match self.statuses.last() {
            Some(last) if last.state == PatchState::Conflict => {
                Err(PatchConflict(self.statuses.clone()).into())
            }
            _ => Ok(()),
        }
    }

    fn apply_recipe(&mut self, objects: &Objects, recipe: &Recipe) -> Result<PatchStatus> {
        let (state, notes) = match apply_recipe(objects, self.tree, recipe)? {
            RecipeResult::Changed(tree) => {
                self.tree = tree;
                self.regenerations.extend(recipe.manifest.regenerate.iter().cloned());
                self.probes.push((recipe.name.clone(), recipe.probe.clone()));
                (PatchState::Applied, Vec::new())
            }
            RecipeResult::Upstream => (PatchState::Upstream, Vec::new()),
            RecipeResult::AnchorNotFound(message) => (PatchState::Conflict, vec![message]),
        };
        Ok(PatchStatus { state, notes, ..PatchStatus::default() })
    }

    fn record_result(&mut self, result: ApplyResult) -> PatchStatus {
        match result {
            ApplyResult::Changed { tree, notes } => {
                self.tree = tree;
                create_applied_status(&notes)
            }
            ApplyResult::Upstream => {
                PatchStatus { state: PatchState::Upstream, ..PatchStatus::default() }
            }
            ApplyResult::Conflict(conflict) => {
                let conflict = self.conflict.insert(conflict);
                let upstream_notes = conflict.upstream_parts.iter().map(ToString::to_string);
                PatchStatus {
                    state: PatchState::Conflict,
                    fuzz: conflict.required_fuzz,
                    upstream_parts: conflict.upstream_parts.clone(),
                    notes: [conflict.to_string()].into_iter().chain(upstream_notes).collect(),
                    ..PatchStatus::default()
                }
            }
        }
    }

    /// Whether `patch` is a message that only edits NEWS entries, and the other messages of its
    /// mailbox are upstream.
    fn is_news_of_upstream_mailbox(
        &self,
        objects: &Objects,
        stack: &[Patch],
        patch: &diff::Patch,
    ) -> Result<bool> {
        if !patch.changes_only_news() {
            return Ok(false);
        }
        let is_other_message =
            |other: &&diff::Patch| other.origin == patch.origin && !other.changes_only_news();
        let messages = Vec::from_iter(list_diffs(stack).filter(is_other_message));
        for (index, message) in messages.iter().enumerate() {
            let is_upstream = match self.statuses.iter().rfind(|status| status.name == message.name)
            {
                Some(status) => status.state == PatchState::Upstream,
                None => {
                    diff::apply_in_stack(objects, self.tree, message, &messages[index + 1..])?
                        == ApplyResult::Upstream
                }
            };
            if !is_upstream {
                return Ok(false);
            }
        }
        Ok(!messages.is_empty())
    }
}

fn list_diffs(stack: &[Patch]) -> impl Iterator<Item = &diff::Patch> {
    stack.iter().filter_map(Patch::as_diff)
}

fn create_applied_status(notes: &[PlacementNote]) -> PatchStatus {
    let upstream_notes = notes.iter().filter(|note| note.placement == Placement::AlreadyApplied);
    PatchStatus {
        has_offset: notes.iter().any(|note| matches!(note.placement, Placement::Offset { .. })),
        is_merged: notes.iter().any(|note| note.placement == Placement::Merged),
        fuzz: diff::find_max_fuzz(notes),
        upstream_parts: upstream_notes
            .map(|note| UpstreamPart { file: note.file.clone(), hunks: Vec::new() })
            .collect(),
        notes: notes.iter().map(ToString::to_string).collect(),
        ..PatchStatus::default()
    }
}
