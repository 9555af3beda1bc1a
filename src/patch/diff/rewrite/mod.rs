//! Rewrites a patch file by replacing only the lines that must change. Descriptions, notes,
//! signatures, other messages, line endings, header style and valid hunks keep their bytes.
//!
//! `edits` decides what each file section has to do, `section` formats it from `headers` and
//! `hunks`, and the new text is parsed and applied again before it is returned.

mod edits;
mod headers;
mod hunks;
mod intermediate;
mod section;

use std::ops::Range;

use anyhow::{Context, Result};
use git2::Oid;

use super::load::reparse_patches;
use super::reader::{split_lines, strip_bom};
use super::{ApplyResult, Patch, apply_patch};
use crate::bail_with_code;
use crate::source::objects::Objects;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TargetTrees {
    /// A tree that the patch applies to as it is.
    pub original_base: Oid,
    /// The rewritten patch turns `base` into `result`.
    pub base: Oid,
    pub result: Oid,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PatchAction {
    Keep,
    /// Removes the patch from its series or mailbox.
    Drop,
    /// Changes only the sections of the files that were edited.
    Amend(TargetTrees),
    /// Makes every section apply exactly, and removes those that are upstream.
    Refresh(TargetTrees),
}

/// Replaces a range of line numbers with `text`.
struct LineEdit {
    lines: Range<usize>,
    text: Vec<u8>,
}

/// The lines of a patch file, addressed by the 1-based numbers that the parser records.
struct SourceLines<'a>(Vec<&'a [u8]>);

impl<'a> SourceLines<'a> {
    fn get_line(&self, number: usize) -> &'a [u8] {
        self.0[number - 1]
    }

    fn join_lines(&self, numbers: Range<usize>) -> Vec<u8> {
        self.0[numbers.start - 1..numbers.end - 1].concat()
    }
}

/// Returns the new content of the one file that holds all of `patches`, which is not empty and
/// has each patch once. `Drop` removes a message.
pub fn rewrite_file(objects: &Objects, patches: &[(&Patch, PatchAction)]) -> Result<Vec<u8>> {
    let original = &patches[0].0.file_content;
    let body = strip_bom(original);
    let source = SourceLines(split_lines(body).collect());
    let mut edits = Vec::new();
    for &(patch, action) in patches {
        match action {
            PatchAction::Keep => {}
            PatchAction::Drop => edits.extend(patch.messages.iter().cloned().map(remove_lines)),
            PatchAction::Amend(trees) | PatchAction::Refresh(trees) => {
                let is_amendment = matches!(action, PatchAction::Amend(_));
                let mut patch_edits =
                    edits::compute_edits(objects, patch, &source, trees, is_amendment)?;
                if let Some(empty) = find_trailing_empty_messages(patch, &patch_edits) {
                    if is_amendment {
                        bail_with_code!(
                            BadInput,
                            "these edits undo the entire message at {}:{}; remove that message instead",
                            patch.origin.display(),
                            empty.start
                        );
                    }
                    patch_edits.retain(|edit| edit.lines.end <= empty.start);
                    patch_edits.push(remove_lines(empty));
                }
                edits.append(&mut patch_edits);
            }
        }
    }
    let bom = &original[..original.len() - body.len()];
    let content = [bom, &apply_edits(&source, edits)].concat();
    verify_content(objects, patches, &content).with_context(|| {
        format!("cannot rewrite {}; no file was changed", patches[0].0.origin.display())
    })?;
    Ok(content)
}

fn remove_lines(lines: Range<usize>) -> LineEdit {
    LineEdit { lines, text: Vec::new() }
}

/// The lines of the messages at the end of `patch` that `edits` leave without a diff.
/// A mailbox that ends with such a message cannot be told from a truncated one.
fn find_trailing_empty_messages(patch: &Patch, edits: &[LineEdit]) -> Option<Range<usize>> {
    let is_removed = |lines: &Range<usize>| {
        edits.iter().any(|edit| edit.lines == *lines && edit.text.is_empty())
    };
    let has_new_sections = edits.iter().any(|edit| edit.lines.is_empty());
    let remaining = patch.files.iter().filter(|file| !is_removed(&file.lines));
    let last_header_line = remaining.map(|file| file.header_line).max()?;
    let first_empty = patch.messages.iter().find(|message| message.start > last_header_line)?;
    let end = patch.messages.last()?.end;
    (!has_new_sections).then_some(first_empty.start..end)
}

fn apply_edits(source: &SourceLines, mut edits: Vec<LineEdit>) -> Vec<u8> {
    edits.sort_by_key(|edit| (edit.lines.start, edit.lines.end));
    let mut output = Vec::new();
    let mut next_line = 1;
    for edit in edits {
        append_lines(&mut output, &source.join_lines(next_line..edit.lines.start));
        append_lines(&mut output, &edit.text);
        next_line = edit.lines.end;
    }
    append_lines(&mut output, &source.join_lines(next_line..source.0.len() + 1));
    output
}

/// Appends `text` on a new line, since the last line of the original may lack its line ending.
fn append_lines(output: &mut Vec<u8>, text: &[u8]) {
    if !text.is_empty() && output.last().is_some_and(|&byte| byte != b'\n') {
        if split_lines(text).next().is_some_and(|line| line.ends_with(b"\r\n")) {
            output.push(b'\r');
        }
        output.push(b'\n');
    }
    output.extend(text);
}

/// Checks that each rewritten patch, as parsed from `content`, produces its result tree.
fn verify_content(
    objects: &Objects,
    patches: &[(&Patch, PatchAction)],
    content: &[u8],
) -> Result<()> {
    let mut reparsed = reparse_patches(patches[0].0, content)?;
    let remaining: Vec<_> =
        patches.iter().filter(|(_, action)| *action != PatchAction::Drop).collect();
    anyhow::ensure!(reparsed.len() == remaining.len(), "its number of messages would be wrong");
    for (patch, (original, action)) in reparsed.iter_mut().zip(remaining) {
        if let PatchAction::Amend(trees) | PatchAction::Refresh(trees) = action {
            if matches!(action, PatchAction::Amend(_)) {
                patch.max_fuzz = original.max_fuzz;
            }
            let applied = apply_patch(objects, trees.base, patch)?;
            let is_correct =
                matches!(applied, ApplyResult::Changed { tree, .. } if tree == trees.result);
            anyhow::ensure!(
                is_correct,
                "the new {} would not produce the expected tree",
                patch.name
            );
        }
    }
    Ok(())
}
