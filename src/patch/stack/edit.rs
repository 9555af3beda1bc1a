//! Scratch checkouts with a stack applied. They are in the state directory, so cache pruning never
//! removes one, and each is a git repository that contains its own base commit.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use git2::Oid;
use serde::{Deserialize, Serialize};

use super::destination::{compute_series_addition, find_patch_index, joins_directory};
use super::install::{FileUpdate, install_updates};
use super::rewrite::compute_updates;
use super::{compute_stack_trees, find_files_with_conflict_markers, resolve_checkout_tree};
use crate::bail_with_code;
use crate::model::event::emit_status;
use crate::model::text::format_truncated_list;
use crate::patch::diff::{ApplyResult, PatchAction, RebaseOutcome, TargetTrees, rebase_tree};
use crate::patch::{Patch, PatchedTree, diff};
use crate::source::{Sources, export_checkout};
use crate::store::Store;
use crate::store::key::compute_key;
use crate::sys::{files, user_file};

#[derive(Serialize, Deserialize)]
pub struct EditCheckout {
    pub rev: String,
    pub repo: Option<String>,
    /// The stack's `--patch` values, with absolute paths.
    pub patches: Vec<String>,
    #[serde(default)]
    fuzz: usize,
    /// The commit in `checkout` that contains all saved edits.
    saved_commit: String,
    #[serde(skip)]
    pub checkout: PathBuf,
}

/// The author and the commit message of a new patch.
pub struct PatchMetadata {
    pub author: Option<String>,
    pub message: Option<String>,
}

impl EditCheckout {
    /// Excludes other processes from opening or saving a checkout until the result is dropped.
    pub fn lock_all(store: &Store) -> Result<fs::File> {
        store.acquire_lock("edits")
    }

    /// Fails if an `edit.json` is unreadable, since its checkout may hold unsaved edits.
    pub fn load_all(store: &Store) -> Result<Vec<Self>> {
        let root = store.get_state_path("edits");
        let entries = match fs::read_dir(&root) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            result => result.with_context(|| format!("cannot read {}", root.display()))?,
        };
        let mut edits = Vec::new();
        for entry in entries {
            let directory = entry?.path();
            let checkout = directory.join("cpython");
            if checkout.is_dir()
                && let Some(edit) = files::load_state(&directory.join("edit.json"))?
            {
                edits.push(Self { checkout, ..edit });
            }
        }
        Ok(edits)
    }

    /// Returns the checkout for this stack, and whether it holds unsaved edits.
    pub fn open(
        sources: &Sources,
        rev: String,
        repo: Option<String>,
        patches: Vec<String>,
        fuzz: usize,
    ) -> Result<(Self, bool)> {
        let stack = Patch::load_all(&patches, fuzz)?;
        let applied = PatchedTree::apply_stack(
            sources.objects,
            sources.resolve_revision(&rev)?.tree,
            &stack,
        )?;
        applied.ensure_no_conflict()?;
        if let Some(edit) = Self::load_all(sources.store)?
            .into_iter()
            .find(|edit| edit.rev == rev && edit.patches == patches)
            .map(|edit| Self { fuzz, ..edit })
        {
            let (saved_tree, current_tree) = edit.resolve_saved_and_current_trees(sources)?;
            if saved_tree == current_tree {
                return Ok((
                    edit.reset_checkout(sources, Some(current_tree), applied.tree)?,
                    false,
                ));
            }
            return Ok((edit, true));
        }
        let mut candidate_directories = (0..1000).map(|attempt| {
            sources
                .store
                .get_state_path("edits")
                .join(&compute_key(&(&rev, &patches, attempt))[..8])
        });
        let checkout = candidate_directories
            .find(|directory| !directory.exists())
            .unwrap_or_default()
            .join("cpython");
        let edit = Self { rev, repo, patches, fuzz, saved_commit: String::new(), checkout };
        Ok((edit.reset_checkout(sources, None, applied.tree)?, false))
    }

    fn reset_checkout(
        mut self,
        sources: &Sources,
        working_tree: Option<Oid>,
        tree: Oid,
    ) -> Result<Self> {
        self.saved_commit =
            export_checkout(sources.objects, &self.checkout, working_tree, tree, tree)?;
        files::save_json(&self.checkout.with_file_name("edit.json"), &self)?;
        Ok(self)
    }

    /// Returns the tree of `saved_commit` and the tree of the checkout's working directory.
    pub fn resolve_saved_and_current_trees(&self, sources: &Sources) -> Result<(Oid, Oid)> {
        let saved_tree = resolve_checkout_tree(sources, &self.checkout, Some(&self.saved_commit))?;
        let current_tree = resolve_checkout_tree(sources, &self.checkout, None)?;
        Ok((saved_tree, current_tree))
    }

    /// Saves the edits to `file`, which is a patch of the stack or a new last patch. Returns the
    /// paths written.
    pub fn save(
        mut self,
        sources: &Sources,
        file: &Path,
        metadata: &PatchMetadata,
    ) -> Result<Vec<PathBuf>> {
        let objects = sources.objects;
        let checkout = self.checkout.display().to_string();
        let (saved_tree, current_tree) = self.resolve_saved_and_current_trees(sources)?;
        if saved_tree == current_tree {
            bail_with_code!(BadInput, "there is nothing to save: {checkout} has no new edits");
        }
        if let conflicted_paths @ [_, ..] =
            &find_files_with_conflict_markers(objects, saved_tree, current_tree)?[..]
        {
            bail_with_code!(
                BadInput,
                "these files contain conflict markers: {}",
                format_truncated_list(conflicted_paths)
            );
        }
        let stack = Patch::load_all(&self.patches, self.fuzz)?;
        let trees =
            compute_stack_trees(objects, sources.resolve_revision(&self.rev)?.tree, &stack)?;
        // The patch files may have changed since the checkout was made.
        let top_tree = trees[stack.len()];
        let RebaseOutcome::Clean(expected_tree) =
            rebase_tree(objects, saved_tree, current_tree, top_tree)?
        else {
            bail_with_code!(
                Conflict,
                "cannot save to {}: the patch files changed after the checkout was created, and rebasing the edits onto them conflicts. The edits remain in {checkout}",
                file.display()
            );
        };

        let file = &std::path::absolute(file)?;
        let updates = match find_patch_index(&stack, file)? {
            Some(index) => self.amend_patch(sources, &stack, &trees, index, expected_tree)?,
            None => {
                let content = format_new_patch(
                    metadata,
                    file,
                    &objects.format_diff(top_tree, expected_tree)?,
                );
                let parsed = diff::parse_patches(file, &content)?;
                let applied = diff::apply_patch(objects, top_tree, &parsed[0])?;
                if !matches!(applied, ApplyResult::Changed { tree, .. } if tree == expected_tree) {
                    bail_with_code!(
                        BadInput,
                        "--message contains a diff, which would be applied too"
                    );
                }
                self.add_patch(&stack, file, content)?
            }
        };
        let written = install_updates(&updates, &self.checkout.with_file_name("before-last-save"))?;
        self.reset_checkout(sources, Some(current_tree), expected_tree)?;
        Ok(written)
    }

    /// Squashes the edits into the patch at `index`, and checks that the later patches still
    /// produce `expected_tree`.
    fn amend_patch(
        &self,
        sources: &Sources,
        stack: &[Patch],
        trees: &[Oid],
        index: usize,
        expected_tree: Oid,
    ) -> Result<Vec<FileUpdate>> {
        let objects = sources.objects;
        let produces_expected_tree = |tree| {
            let patched = PatchedTree::apply_stack(objects, tree, &stack[index + 1..]);
            patched.is_ok_and(|patched| {
                patched.ensure_no_conflict().is_ok() && patched.tree == expected_tree
            })
        };
        let result = match rebase_tree(
            objects,
            trees[stack.len()],
            expected_tree,
            trees[index + 1],
        )? {
            RebaseOutcome::Clean(tree) if produces_expected_tree(tree) => tree,
            _ => bail_with_code!(
                Conflict,
                "these edits overlap a patch above {}. Save them as a new patch, or into that one; they remain in {}",
                stack[index].name(),
                self.checkout.display()
            ),
        };
        let base = trees[index];
        if result == base {
            bail_with_code!(
                BadInput,
                "these edits undo all of {}; remove it from the stack instead",
                stack[index].name()
            );
        }
        let mut actions = vec![PatchAction::Keep; stack.len()];
        actions[index] = PatchAction::Amend(TargetTrees { original_base: base, base, result });
        compute_updates(objects, stack, &actions)
    }

    /// Appends a new patch to the stack: to its directory or series, or else to `self.patches`.
    fn add_patch(
        &mut self,
        stack: &[Patch],
        file: &Path,
        content: Vec<u8>,
    ) -> Result<Vec<FileUpdate>> {
        let mut updates = vec![FileUpdate {
            path: file.to_owned(),
            old_content: None,
            new_content: Some(content),
        }];
        if joins_directory(stack, file)? {
            return Ok(updates);
        }
        if let Some(series_update) = compute_series_addition(stack, file)? {
            updates.push(series_update);
            return Ok(updates);
        }
        let Ok(path) = user_file::resolve_path(file)?.into_os_string().into_string() else {
            bail_with_code!(
                BadInput,
                "the path {} is not UTF-8; choose another name",
                file.display()
            );
        };
        emit_status(format!(
            "{path} is in no series; add it to your --patch options or to cpatch.toml"
        ));
        self.patches.push(path);
        Ok(updates)
    }
}

fn format_new_patch(metadata: &PatchMetadata, file: &Path, diff: &[u8]) -> Vec<u8> {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let message = metadata.message.as_deref().unwrap_or(&stem).trim();
    let (subject, body) = message.split_once('\n').unwrap_or((message, ""));
    let author =
        metadata.author.as_ref().map_or(String::new(), |author| format!("From: {author}\n"));
    let body = if body.is_empty() { String::new() } else { format!("{}\n\n", body.trim()) };
    [format!("{author}Subject: {subject}\n\n{body}").as_bytes(), diff].concat()
}
