//! Splits a patch into its description and the diffs of its files. Prose is allowed between them,
//! but text that looks like a change is an error and is never skipped.

use super::embedded::{CR_LINE_ENDS, check_prose, has_inner_carriage_return};
use super::file_diff::FileDiff;
use super::header::{is_at_file_header, read_file_diff};
use super::mail::is_separator;
use super::reader::{ParseResult, Reader, pattern, split_lines};

const MAX_FILES: usize = 10_000;

pub struct Diff {
    pub description: Vec<u8>,
    pub files: Vec<FileDiff>,
}

/// The position of a line outside the diffs, which determines whether it may start with `-` or `+`.
#[derive(Clone, Copy, PartialEq)]
enum ProseState {
    /// In a description, a commit message or a mail signature, where any text is allowed.
    Message,
    /// Below a hunk, with no line in between that a hunk could not contain.
    AfterHunk,
    /// In a note below a hunk, where list items and horizontal rules are allowed.
    Note,
}

pub fn parse_diff(text: &[u8], first_line: usize) -> ParseResult<Diff> {
    let mut reader = Reader::new(text, first_line);
    let mut diff = Diff { description: Vec::new(), files: Vec::new() };
    loop {
        let state = if diff.files.is_empty() { ProseState::Message } else { ProseState::AfterHunk };
        let prose = read_prose(&mut reader, state)?;
        let text = if reader.is_at_end() { &prose[..] } else { strip_preamble(&prose) };
        if diff.files.is_empty() {
            diff.description = text.to_vec();
        }
        if reader.is_at_end() {
            break;
        }
        if diff.files.len() == MAX_FILES {
            return Err(
                reader.create_error(format!("over the limit of {MAX_FILES} files in a patch"))
            );
        }
        // With CR line ends, a complete diff would be read as one header line.
        if has_inner_carriage_return(reader.get_raw_line()) {
            return Err(reader.create_error(CR_LINE_ENDS));
        }
        let mut file = read_file_diff(&mut reader)?;
        file.lines.start -= split_lines(&prose[text.len()..]).count();
        diff.files.push(file);
    }
    clear_ambiguous_strip_levels(&mut diff.files);
    Ok(diff)
}

/// Reads up to the next file header, and fails on any line that may be part of a change.
fn read_prose(reader: &mut Reader, mut state: ProseState) -> ParseResult<Vec<u8>> {
    let first_line = reader.line_number;
    let mut prose = Vec::new();
    let mut error = None;
    while !reader.is_at_end() && !is_at_file_header(reader) {
        if let Some(cause) = find_unsupported_syntax(reader) {
            return Err(error.unwrap_or(reader.create_error(cause)));
        }
        state = get_next_state(state, reader.get_line());
        if error.is_none()
            && let Some(cause) = find_diff_fragment(reader, state)
        {
            error = Some(reader.create_error(cause));
        }
        prose.extend_from_slice(reader.get_raw_line());
        reader.advance();
    }
    // An embedded diff is the more specific cause, so it is reported first.
    check_prose(&prose, first_line)?;
    error.map_or(Ok(prose), Err)
}

fn get_next_state(state: ProseState, line: &[u8]) -> ProseState {
    if matches!(line, b"-- " | b"--" | b"# HG changeset patch")
        || is_separator(line)
        || pattern!(r"^commit [0-9a-f]{40}\b").is_match(line)
    {
        return ProseState::Message;
    }
    let is_hunk_line = line.first().is_none_or(|sign| b" \t+-@\\".contains(sign));
    if state == ProseState::AfterHunk && !is_hunk_line { ProseState::Note } else { state }
}

/// `git diff --no-index old new` writes `a/old/x b/new/x`, but only `b/new/y` for a new file, where
/// `b/` would be mistaken for the complete prefix.
fn clear_ambiguous_strip_levels(files: &mut [FileDiff]) {
    let has_b_prefix = |file: &FileDiff| file.list_names().any(|name| name.starts_with(b"b/"));
    if files.iter().any(|file| file.strip_level.is_none() && has_b_prefix(file)) {
        for file in files {
            file.strip_level = file.strip_level.filter(|&level| level == 0);
        }
    }
}

/// Removes the `Index:` and `diff` lines that diff, quilt and svn write above a file header.
fn strip_preamble(description: &[u8]) -> &[u8] {
    let start =
        pattern!(r"(?m)^(Index: .*\n(=+\r?\n)?(diff -.*\n)?|diff -.*\n)\z").find(description);
    &description[..start.map_or(description.len(), |start| start.start())]
}

pub fn looks_like_diff(text: &[u8]) -> bool {
    split_lines(text).any(|line| line.starts_with(b"@@ ") || line.starts_with(b"diff -"))
}

fn find_unsupported_syntax(reader: &Reader) -> Option<&'static str> {
    let line = reader.get_line();
    let next = reader.peek_next();
    Some(if reader.starts_with("diff --cc ") || reader.starts_with("diff --combined ") || reader.starts_with("@@@ ") {
        "combined diffs of merges are not supported; diff against one parent"
    } else if reader.starts_with("***************") && next.starts_with("*** ") && next.get_line().ends_with(b" ****") {
        "context diffs are not supported; use diff -u"
    } else if (next.starts_with("<") || next.starts_with(">")) && pattern!(r"^\d+(,\d+)?[acd]\d+(,\d+)?$").is_match(line) {
        "diffs without context are not supported; use diff -u"
    } else if reader.starts_with("@@ -") || reader.starts_with("GIT binary patch") {
        "this hunk has no file header; the line counts in the previous hunk header may be too small"
    } else if line.trim_ascii_start().starts_with(b"+++ ") && next.get_line().trim_ascii_start().starts_with(b"@@ -") {
        "this diff is indented or has no `---` line; fix it or remove it"
    } else if reader.starts_with("Only in ") && pattern!(r"^Only in \S+: ").is_match(line) {
        "the diff omits this file's content; use diff -N, or remove this line"
    } else if pattern!(
        r"^((Binary files|Files|Symbolic links) .* differ|Binary file .* has changed|File .* while file .*|Cannot display: .*|Property changes on: .*)$"
    ).is_match(line) {
        "the diff omits this change's content; use git diff --binary"
    } else if reader.starts_with("Content-") && pattern!(r"(?i)^Content-Transfer-Encoding: *(base64|quoted-printable)").is_match(line) {
        "the mail is encoded; decode it with git am, then use git format-patch"
    } else {
        return None;
    })
}

/// Below the first diff, these lines can only be fragments of a corrupt diff.
fn find_diff_fragment(reader: &Reader, state: ProseState) -> Option<&'static str> {
    let is_list_item_or_rule = pattern!(r"^(- \S|-{3,}\s*$)").is_match(reader.get_line());
    if state == ProseState::Message || state == ProseState::Note && is_list_item_or_rule {
        return None;
    }
    // A MIME boundary closes the attachment of `git format-patch --attach`.
    let is_boundary = reader.starts_with("------------") && reader.get_line().ends_with(b"--");
    if (reader.starts_with("+") || reader.starts_with("-") || reader.starts_with("@"))
        && !is_boundary
    {
        Some(
            "this line belongs to no hunk; the line counts in the previous hunk header may be too small",
        )
    } else if reader.starts_with("diff -") && !is_at_file_header(&reader.peek_next()) {
        Some("the header is followed by no unified diff; the patch may be truncated")
    } else {
        None
    }
}
