//! Maintains a user's patch files: edits them in a scratch checkout, and rebases them onto another
//! revision.

mod destination;
pub mod edit;
mod install;
pub mod refresh;
mod rewrite;
pub mod survey;

use std::path::Path;

use anyhow::Result;
use git2::Oid;
use regex::regex;

use super::{Patch, PatchedTree};
use crate::source::Sources;
use crate::source::objects::Objects;

/// Returns the tree of `commit` in the repository at `checkout`, or its working tree for `None`.
fn resolve_checkout_tree(sources: &Sources, checkout: &Path, commit: Option<&str>) -> Result<Oid> {
    let checkout = checkout.to_string_lossy();
    let checkout_sources = Sources { repo: Some(&checkout), ..*sources };
    Ok(checkout_sources.resolve_revision(commit.unwrap_or(&checkout))?.tree)
}

/// Returns `base` followed by the tree after each of `patches`. Fails if any patch conflicts.
fn compute_stack_trees(objects: &Objects, base: Oid, patches: &[Patch]) -> Result<Vec<Oid>> {
    let mut patched = PatchedTree::from_base_tree(base);
    let mut trees = vec![base];
    for index in 0..patches.len() {
        patched.apply_patch(objects, patches, index)?;
        patched.ensure_no_conflict()?;
        trees.push(patched.tree);
    }
    Ok(trees)
}

/// Returns the paths that differ between `old_tree` and `new_tree` and contain conflict markers in
/// `new_tree`.
fn find_files_with_conflict_markers(
    objects: &Objects,
    old_tree: Oid,
    new_tree: Oid,
) -> Result<Vec<String>> {
    let mut conflicted_paths = Vec::new();
    for (path, entry) in objects.compute_changes(Some(old_tree), new_tree)? {
        let content =
            entry.map(|entry| objects.read_blob(entry.blob)).transpose()?.unwrap_or_default();
        if regex!(r"(?m)^(<{7}|>{7})( |\r?$)").is_match(&String::from_utf8_lossy(&content)) {
            conflicted_paths.push(path.display().to_string());
        }
    }
    Ok(conflicted_paths)
}
