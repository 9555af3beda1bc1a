//! Formats the section of one file. Candidates are tried in order of similarity to the original
//! text, and the caller accepts the first that applies correctly.

use anyhow::Result;

use super::headers::Template;
use super::hunks::{HunkWriter, get_heading, infer_context_lines};
use crate::patch::diff::apply::FileChange;
use crate::patch::diff::content::detect_line_ending;
use crate::patch::diff::file_diff::ChangeKind;
use crate::patch::diff::hunk::{Hunk, convert_line_endings};
use crate::patch::diff::text::IndexedText;
use crate::source::objects::{Entry, Objects};

/// Added to the context in turn, when repeated lines make a hunk look already applied.
const EXTRA_CONTEXT_LINES: [usize; 3] = [0, 8, 1 << 30];

#[derive(Clone, Copy, PartialEq)]
pub enum TemplateRole {
    /// The section replaces the template, and keeps its header and hunks where possible.
    Replaced,
    /// The section is new, and only imitates the template's style.
    StyleOnly,
}

/// Returns `None` if `is_correct` accepts no candidate.
pub fn format_section(
    objects: &Objects,
    template: &Template,
    role: TemplateRole,
    change: &FileChange,
    is_correct: impl Fn(&[u8]) -> bool,
) -> Result<Option<Vec<u8>>> {
    let read_content =
        |entry: Option<Entry>| entry.map_or(Ok(Vec::new()), |entry| objects.read_blob(entry.blob));
    let mut contents = [read_content(change.before)?, read_content(change.after)?];
    let is_binary = contents.iter().any(|content| content.contains(&0));
    let original_hunks =
        if role == TemplateRole::Replaced { &template.file.hunks[..] } else { &[] };
    convert_to_patch_endings(&mut contents, original_hunks, template.file.is_saved_as_crlf);

    let is_same_path =
        [&change.paths.from, &change.paths.to].iter().any(|path| *path == template.path);
    let keeps_header = role == TemplateRole::Replaced && is_same_path;
    let is_move = keeps_header && template.file.kind != ChangeKind::Edit;
    let preamble = if keeps_header { template.get_preamble() } else { Vec::new() };
    let git_section = template.format_git_section(objects, change)?;

    let mut headers = Vec::new();
    if keeps_header {
        headers.push(template.update_header(change));
    } else if change.before.is_some() && change.after.is_some() {
        headers.extend(template.substitute_path(&change.paths.to));
    }
    if !template.is_git() {
        headers.push([&preamble[..], &template.format_plain_header(change)].concat());
    }
    if !is_move && let Some(end) = memchr::memmem::find(&git_section, b"\n@@ ") {
        headers
            .push([&preamble[..], &template.convert_line_endings(&git_section[..=end])].concat());
    }
    if is_binary {
        headers.clear();
    }

    let has_heading = |hunk| !get_heading(template.source, hunk).is_empty();
    for header in headers {
        for extra_lines in EXTRA_CONTEXT_LINES {
            let writer = HunkWriter {
                old: IndexedText::new(&contents[0]),
                new: IndexedText::new(&contents[1]),
                source: template.source,
                original_hunks: if extra_lines == 0 { original_hunks } else { &[] },
                context_lines: infer_context_lines(&template.file.hunks) + extra_lines,
                writes_headings: template.is_git() || template.file.hunks.iter().any(has_heading),
                writes_crlf: template.file.is_saved_as_crlf,
            };
            let section = [&header[..], &writer.format_hunks()?].concat();
            if is_correct(&section) {
                return Ok(Some(section));
            }
        }
    }
    // A patch with CRLF line ends cannot express a file with mixed ones, so LF is the last resort.
    let bodies = [template.convert_line_endings(&git_section), git_section];
    let mut sections = bodies.iter().map(|body| [&preamble[..], body].concat());
    Ok(sections.find(|section| !is_move && is_correct(section)))
}

/// Gives `contents` the line ending of the parsed `hunks`, undoing the conversion that applying
/// them performs. Hunks of a patch that is saved with CRLF are parsed with LF.
fn convert_to_patch_endings(contents: &mut [Vec<u8>; 2], hunks: &[Hunk], is_crlf_patch: bool) {
    let sides = hunks.iter().flat_map(|hunk| [&hunk.old.text[..], &hunk.new.text[..]]);
    let patch_ending = if is_crlf_patch { Some(&b"\n"[..]) } else { detect_line_ending(sides) };
    let file_ending = detect_line_ending(contents.iter().map(Vec::as_slice));
    // The ending of a new file is whatever its hunk says.
    if let Some(ending) = patch_ending
        && file_ending.is_some()
        && (is_crlf_patch || !contents[0].is_empty())
    {
        for content in contents {
            *content = convert_line_endings(content, ending);
        }
    }
}
