//! Computes the line edits that make one patch turn a base tree into a result tree.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use git2::Oid;

use super::headers::Template;
use super::intermediate::compute_intermediate_version;
use super::section::{TemplateRole, format_section};
use super::{LineEdit, SourceLines, TargetTrees};
use crate::patch::diff::Patch;
use crate::patch::diff::apply::{AppliedFile, FileChange, apply_file, skip_file};
use crate::patch::diff::file_diff::ChangeKind;
use crate::patch::diff::file_outcome::get_source_entry;
use crate::patch::diff::parse::parse_diff;
use crate::patch::diff::paths::{FilePaths, StripLevel, determine_strip_level};
use crate::patch::diff::pending_tree::PendingTree;
use crate::source::objects::{Entry, Objects};

struct Rewriter<'a> {
    patch: &'a Patch,
    source: &'a SourceLines<'a>,
    strip_level: StripLevel,
    /// What each section of `patch` did to the original base tree.
    originals: &'a [AppliedFile],
    /// The new base tree with the sections so far applied.
    pending_tree: PendingTree<'a>,
    result: Oid,
    /// Whether a section that applies at an offset, or is already applied, may stay as it is.
    keeps_inexact_sections: bool,
}

pub fn compute_edits(
    objects: &Objects,
    patch: &Patch,
    source: &SourceLines,
    trees: TargetTrees,
    keeps_inexact_sections: bool,
) -> Result<Vec<LineEdit>> {
    let mut pending_tree = PendingTree::new(objects, trees.original_base, patch.max_fuzz);
    let strip_level = determine_strip_level(&pending_tree, patch)?;
    let mut originals = Vec::new();
    for file in &patch.files {
        // The patch applies to this tree, so a section that conflicts is upstream by its net effect.
        originals.push(match apply_file(&mut pending_tree, file, strip_level)? {
            Some(applied) => applied,
            None => skip_file(&pending_tree, file, strip_level)?,
        });
    }
    let mut rewriter = Rewriter {
        patch,
        source,
        strip_level,
        originals: &originals,
        pending_tree: PendingTree::new(objects, trees.base, patch.max_fuzz),
        result: trees.result,
        keeps_inexact_sections,
    };
    let changed_paths: BTreeSet<_> =
        objects.compute_changes(Some(trees.base), trees.result)?.into_keys().collect();
    let mut edits = Vec::new();
    for (index, file) in patch.files.iter().enumerate() {
        if let Some(text) = rewriter.rewrite_section(index, &changed_paths)? {
            edits.push(LineEdit { lines: file.lines.clone(), text });
        }
    }
    let text = rewriter.format_new_sections(changed_paths)?;
    if !text.is_empty() {
        let end = patch.files.iter().map(|file| file.lines.end).max().unwrap_or(1);
        edits.push(LineEdit { lines: end..end, text });
    }
    Ok(edits)
}

impl Rewriter<'_> {
    /// Returns the section's new text, which is empty to remove it, or `None` to keep it.
    fn rewrite_section(
        &mut self,
        index: usize,
        changed_paths: &BTreeSet<PathBuf>,
    ) -> Result<Option<Vec<u8>>> {
        let file = &self.patch.files[index];
        let original = &self.originals[index];
        let paths = self.follow_upstream_rename(index, changed_paths)?;
        let before = get_source_entry(&self.pending_tree, file.kind, &paths)?;
        let keeps_inexact = self.keeps_inexact_sections && before == original.change.before;
        // A section that is already in this revision may be needed for another revision.
        if keeps_inexact && original.is_already_applied {
            return Ok(None);
        }
        let after = self.compute_section_result(index, &paths, before)?;
        let change = FileChange { paths, before, after };
        let is_obsolete = match file.kind {
            ChangeKind::Edit => before == after,
            _ => before.is_none() || after.is_none(),
        };
        if is_obsolete {
            return Ok(Some(Vec::new()));
        }
        let original_text = self.source.join_lines(file.lines.clone());
        if self.produces_change(&original_text, &change, keeps_inexact) {
            self.pending_tree.record_change(file.kind, &change.paths, change.after);
            return Ok(None);
        }
        // If no form of this section works, `format_new_sections` makes the change.
        let Some(text) = self.format_change(index, TemplateRole::Replaced, &change)? else {
            return Ok(Some(Vec::new()));
        };
        self.pending_tree.record_change(file.kind, &change.paths, change.after);
        Ok(Some(text))
    }

    /// The paths of section `index`. If the new base lacks its file, and the result changes a
    /// file that no section names, that is the same file under a new name.
    fn follow_upstream_rename(
        &self,
        index: usize,
        changed: &BTreeSet<PathBuf>,
    ) -> Result<FilePaths> {
        let FileChange { paths, before, .. } = &self.originals[index].change;
        if paths.from != paths.to
            || before.is_none()
            || self.pending_tree.get_entry(&paths.to)?.is_some()
        {
            return Ok(paths.clone());
        }
        let mut candidates = Vec::new();
        for path in changed {
            let is_named = self.originals.iter().any(|other| other.change.paths.contains(path));
            if !is_named
                && !self.pending_tree.changes.contains_key(path)
                && self.pending_tree.get_entry(path)?.is_some()
            {
                candidates.push(path);
            }
        }
        if candidates.len() > 1 {
            candidates.retain(|path| path.file_name() == paths.to.file_name());
        }
        Ok(match candidates[..] {
            [path] => FilePaths { from: path.clone(), to: path.clone() },
            _ => paths.clone(),
        })
    }

    fn compute_section_result(
        &self,
        index: usize,
        paths: &FilePaths,
        before: Option<Entry>,
    ) -> Result<Option<Entry>> {
        let objects = self.pending_tree.objects;
        let result = objects.find_entry(self.result, &paths.to)?;
        let mut later_sections = Vec::new();
        for (file, later) in self.patch.files.iter().zip(self.originals).skip(index + 1) {
            let later_paths = &later.change.paths;
            if later_paths.to == paths.to
                || file.kind == ChangeKind::Rename && later_paths.from == paths.to
            {
                later_sections.push(&later.change);
            }
        }
        if later_sections.is_empty() {
            return Ok(result);
        }
        let original = &self.originals[index];
        if !original.is_already_applied
            && let Some(version) = compute_intermediate_version(
                objects,
                &original.change,
                &later_sections,
                before,
                result,
            )?
        {
            return Ok(version);
        }
        let applied = apply_file(
            &mut self.pending_tree.copy_at(paths)?,
            &self.patch.files[index],
            self.strip_level,
        )?;
        Ok(applied.map_or(before, |applied| applied.change.after))
    }

    /// Sections for the differences between `self.pending_tree` and the result that no section covers.
    fn format_new_sections(&mut self, mut paths: BTreeSet<PathBuf>) -> Result<Vec<u8>> {
        paths.extend(self.pending_tree.changes.keys().cloned());
        let is_modification = |index: &usize| {
            let file = &self.patch.files[*index];
            file.kind == ChangeKind::Edit && file.list_names().count() == 2
        };
        let last_index = self.patch.files.len() - 1;
        let template_index = (0..=last_index).rfind(is_modification).unwrap_or(last_index);
        let mut text = Vec::new();
        for path in paths {
            let before = self.pending_tree.get_entry(&path)?;
            let after = self.pending_tree.objects.find_entry(self.result, &path)?;
            if before == after {
                continue;
            }
            let paths = FilePaths { from: path.clone(), to: path.clone() };
            let change = FileChange { paths, before, after };
            let section = self.format_change(template_index, TemplateRole::StyleOnly, &change)?;
            text.extend(section.with_context(|| self.describe_failure(&path))?);
        }
        Ok(text)
    }

    fn describe_failure(&self, path: &Path) -> String {
        format!("cannot express the change to {} in {}", path.display(), self.patch.name)
    }

    fn format_change(
        &self,
        template_index: usize,
        role: TemplateRole,
        change: &FileChange,
    ) -> Result<Option<Vec<u8>>> {
        let mut file = self.patch.files[template_index].clone();
        let mut written_change = change.clone();
        if self.patch.is_reversed() {
            file.reverse()?;
            std::mem::swap(&mut written_change.before, &mut written_change.after);
            std::mem::swap(&mut written_change.paths.from, &mut written_change.paths.to);
        }
        let path = &self.originals[template_index].change.paths.to;
        let template = Template { source: self.source, file, path, strip_level: self.strip_level };
        format_section(self.pending_tree.objects, &template, role, &written_change, |section| {
            self.produces_change(section, change, false)
        })
    }

    /// Whether the text of `section` parses, and applying it to `self.pending_tree` produces `change`.
    fn produces_change(&self, section: &[u8], change: &FileChange, allows_inexact: bool) -> bool {
        let apply_section = || {
            let mut files = parse_diff(section, 1)?.files;
            if self.patch.is_reversed() {
                files.reverse();
                files.iter_mut().try_for_each(|file| file.reverse())?;
            }
            let mut pending_tree = self.pending_tree.copy_at(&change.paths)?;
            for file in &mut files {
                // Parsed alone, `b/new/y` of `git diff --no-index` appears to have the prefix `b/`.
                if matches!(self.strip_level, StripLevel::Inferred(2..)) {
                    file.strip_level = file.strip_level.filter(|&level| level == 0);
                }
                match apply_file(&mut pending_tree, file, self.strip_level)? {
                    Some(applied) if allows_inexact || applied.is_exact => {}
                    _ => return Ok(false),
                }
            }
            anyhow::Ok(pending_tree.get_entry(&change.paths.to)? == change.after)
        };
        apply_section().unwrap_or(false)
    }
}
