//! Recognizes a change that a revision contains in another form: as later changes left it, or as
//! the release process rewrote it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Patch;
use super::apply::apply_file;
use super::file_diff::FileDiff;
use super::file_outcome::{FileOutcome, compute_file_outcome};
use super::hunk::Hunk;
use super::paths::{FilePaths, as_path, determine_strip_level};
use super::pending_tree::PendingTree;
use super::reader::pattern;
use crate::model::path_kind::is_test_file;

/// A release merges the entries in `Misc/NEWS.d/next` into one file, and deletes them.
pub fn is_news_path(path: &Path) -> bool {
    path.starts_with("Misc/NEWS.d/next") || path == Path::new("Misc/NEWS")
}

impl Patch {
    pub fn changes_only_news(&self) -> bool {
        let mut names = self.files.iter().flat_map(FileDiff::list_names);
        names.all(|name| pattern!(r"(^|/)Misc/NEWS\.d/next/").is_match(name))
    }
}

/// Whether the base tree has all that the unapplied `sections` add to the tests, at any position.
/// Backports of one test often differ in what surrounds it.
pub fn has_added_tests(tree: &PendingTree, sections: &[(&FileDiff, PathBuf)]) -> Result<bool> {
    for (section, path) in sections.iter().filter(|(_, path)| !is_news_path(path)) {
        let content = match tree.objects.read_file(tree.base, path)? {
            Some(content) if is_test_file(path) && !section.hunks.is_empty() => content,
            _ => return Ok(false),
        };
        let contains = |text: &[u8]| memchr::memmem::find(&content, text).is_some();
        let is_present = |hunk: &Hunk| {
            let added_text = Vec::from_iter(hunk.list_added_lines()).concat();
            let adds_definition = pattern!(r"(?m)^ *((async )?def|class|import|from) ");
            let is_addition = !hunk.signs.contains(&b'-');
            (hunk.signs.contains(&b'+') && contains(&hunk.new.text))
                || (is_addition
                    && adds_definition.is_match(&added_text)
                    && contains(added_text.trim_ascii()))
        };
        if !section.hunks.iter().all(is_present) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether section `index` of `patch`, which conflicts at `paths`, is already applied once the
/// later sections of the stack are reverted.
pub fn is_upstream_by_net_effect(
    pending_tree: &PendingTree,
    patch: &Patch,
    index: usize,
    paths: &FilePaths,
    later_patches: &[&Patch],
) -> Result<bool> {
    let mut reverted_tree = PendingTree { max_fuzz: 0, ..pending_tree.copy_at(paths)? };
    let mut has_changed = restore_next_version(&mut reverted_tree, &patch.files[index], paths)?;
    let later_sections = later_patches.iter().rev().map(|&later| (later, &later.files[..]));
    for (owner, sections) in later_sections.chain([(patch, &patch.files[index + 1..])]) {
        let has_same_file_name = |section: &&FileDiff| {
            section.list_names().any(|name| as_path(name).file_name() == paths.to.file_name())
        };
        for section in sections.iter().rev().filter(has_same_file_name) {
            // An invalid section is reported when its own patch is applied.
            has_changed |= revert_section(&mut reverted_tree, owner, section).unwrap_or(false);
        }
    }
    if !has_changed {
        return Ok(false);
    }
    let outcome = compute_file_outcome(&reverted_tree, &patch.files[index], paths)?;
    Ok(matches!(outcome, FileOutcome::AlreadyApplied))
}

/// Returns whether the reverse of `section` applied.
fn revert_section(tree: &mut PendingTree, patch: &Patch, section: &FileDiff) -> Result<bool> {
    let mut reversed = section.clone();
    reversed.reverse()?;
    let applied = apply_file(tree, &reversed, determine_strip_level(tree, patch)?)?;
    Ok(applied.is_some_and(|applied| !applied.is_already_applied))
}

/// A release replaces `next` in directives such as `.. versionadded:: next` with its version.
/// Reverts that in the file of `section`, and returns whether the section is then already applied.
fn restore_next_version(
    tree: &mut PendingTree,
    section: &FileDiff,
    paths: &FilePaths,
) -> Result<bool> {
    let next_directive = pattern!(r"\.\. [\w-]+:: next\b");
    let has_directive = section.hunks.iter().any(|hunk| next_directive.is_match(&hunk.new.text));
    let Some(entry) = tree.get_entry(&paths.to)?.filter(|_| has_directive) else {
        return Ok(false);
    };
    let content = tree.objects.read_blob(entry.blob)?;
    let directive = pattern!(r"(\.\. [\w-]+:: )(3\.[\d.]+)");
    let versions: BTreeSet<_> =
        directive.captures_iter(&content).map(|captures| captures[2].to_vec()).collect();
    for version in versions {
        let restored = directive.replace_all(&content, |captures: &regex::bytes::Captures| {
            [&captures[1], if captures[2] == *version { b"next" } else { &captures[2] }].concat()
        });
        tree.changes
            .insert(paths.to.clone(), Some(tree.objects.write_blob(&restored, entry.mode)?));
        if matches!(compute_file_outcome(tree, section, paths)?, FileOutcome::AlreadyApplied) {
            return Ok(true);
        }
    }
    tree.changes.insert(paths.to.clone(), Some(entry));
    Ok(false)
}
