//! Applies the hunks of one file, each where GNU patch would with the same fuzz.

use std::borrow::Cow;

use super::hunk::Hunk;
use super::report::{Mismatch, Placement};
use super::search::{BlobState, HunkMatch, HunkSearch};
use super::text::{IndexedText, SearchLimitExceeded};

pub enum ContentResult {
    Changed(Vec<u8>, Vec<Placement>),
    AlreadyApplied,
    Failed(Mismatch),
}

/// A hunk with the context that one attempt to locate it compares.
struct Attempt<'a> {
    hunk: Cow<'a, Hunk>,
    /// The number of leading lines that are ignored. The file must still have that many.
    ignored_line_count: usize,
    must_start_file: bool,
    must_end_file: bool,
    /// Why a match is inexact.
    note: Option<Placement>,
}

/// Lists the attempts for `hunk`, strictest first. diff writes less context on one side only at the
/// start or end of a file, so such a hunk must match there until the fuzz covers the difference.
fn list_attempts(hunk: &Hunk, number: usize, max_fuzz: usize) -> impl Iterator<Item = Attempt<'_>> {
    let leading = hunk.count_leading_context();
    let trailing = hunk.count_trailing_context();
    let is_cut_short = hunk.missing_line_count > 0;
    let widest = leading.max(trailing);
    let create_attempt = move |fuzz: usize| {
        let [leading_fuzz, trailing_fuzz] =
            [leading, trailing].map(|count| (fuzz + count).checked_sub(widest));
        let (context, note) = match fuzz {
            0 => {
                (Cow::Borrowed(hunk), is_cut_short.then_some(Placement::CutShort { hunk: number }))
            }
            _ => (
                Cow::Owned(
                    hunk.trim_context(leading_fuzz.unwrap_or(0), trailing_fuzz.unwrap_or(0)),
                ),
                Some(Placement::Fuzz { hunk: number, fuzz }),
            ),
        };
        Attempt {
            hunk: context,
            ignored_line_count: leading_fuzz.unwrap_or(0),
            must_start_file: leading_fuzz.is_none() && hunk.old.start == 0,
            must_end_file: trailing_fuzz.is_none() && !is_cut_short,
            note,
        }
    };
    // For `git apply`, only a hunk with no trailing context at all must end the file.
    let uneven_attempt = (1..leading).contains(&trailing).then(|| Attempt {
        must_end_file: false,
        note: Some(Placement::UnevenContext { hunk: number }),
        ..create_attempt(0)
    });
    let fuzzy_attempts = (1..=max_fuzz.min(widest)).map(create_attempt);
    [create_attempt(0)].into_iter().chain(uneven_attempt).chain(fuzzy_attempts)
}

#[derive(Default)]
struct FilePatcher {
    result: Vec<u8>,
    notes: Vec<Placement>,
    /// The distance of the previous hunk from its stated line.
    line_offset: isize,
    /// The lines before this index belong to earlier hunks.
    consumed_line_count: usize,
    upstream_hunks: Vec<usize>,
    /// The position of the first of `upstream_hunks`.
    upstream_start: usize,
}

pub fn apply_hunks(
    bytes: &[u8],
    hunks: &[Hunk],
    blob_state: BlobState,
    max_fuzz: usize,
) -> Result<ContentResult, SearchLimitExceeded> {
    let text = IndexedText::new(bytes);
    let mut patcher = FilePatcher::default();
    let mut first_mismatch = None;
    for (hunk, number) in hunks.iter().zip(1..) {
        let attempts = list_attempts(hunk, number, max_fuzz);
        let (cause, start) = match patcher.apply_hunk(&text, attempts, number, blob_state)? {
            HunkMatch::Applicable { .. } | HunkMatch::AlreadyApplied { .. } => continue,
            _ if first_mismatch.is_some() => continue,
            HunkMatch::Ambiguous { start, new_side_start } => {
                let line = new_side_start + 1;
                (format!("fits here, but its result stands nearer, at line {line}"), start)
            }
            HunkMatch::NotFound => {
                let expected_start = hunk.old.start.saturating_add_signed(patcher.line_offset);
                ("does not fit".to_owned(), text.find_most_similar(&hunk.old.text, expected_start))
            }
        };
        first_mismatch =
            Some(Mismatch::for_hunk(format!("hunk {number} {cause}"), hunk, &text, start));
    }
    let FilePatcher { mut result, notes, consumed_line_count, upstream_hunks, .. } = patcher;
    let mismatch = match (first_mismatch, upstream_hunks.first()) {
        (Some(mismatch), _) => mismatch,
        (None, None) => {
            result.extend(text.get(consumed_line_count..text.count_lines()).unwrap_or_default());
            return Ok(ContentResult::Changed(result, notes));
        }
        _ if upstream_hunks.len() == hunks.len() => return Ok(ContentResult::AlreadyApplied),
        (None, Some(&number)) => {
            let cause = format!("hunk {number} is there already, but others are not");
            Mismatch::for_hunk(cause, &hunks[number - 1], &text, patcher.upstream_start)
        }
    };
    Ok(ContentResult::Failed(mismatch.with_upstream_hunks(upstream_hunks)))
}

impl FilePatcher {
    /// Applies the first of `attempts` that matches `text`. `number` is the hunk's.
    fn apply_hunk<'a>(
        &mut self,
        text: &IndexedText,
        attempts: impl Iterator<Item = Attempt<'a>>,
        number: usize,
        blob_state: BlobState,
    ) -> Result<HunkMatch, SearchLimitExceeded> {
        for Attempt { hunk, ignored_line_count, must_start_file, must_end_file, note } in attempts {
            let leading_context = hunk.count_leading_context();
            let trailing_context = hunk.count_trailing_context();
            let search = HunkSearch {
                text,
                hunk: &hunk,
                leading_context,
                trailing_context,
                min_start: ignored_line_count,
                must_start_file,
                must_end_file,
                expected_start: hunk.old.start.saturating_add_signed(self.line_offset),
                consumed_line_count: self.consumed_line_count,
            };
            let hunk_match = search.locate_hunk(blob_state)?;
            let (start, side) = match hunk_match {
                HunkMatch::NotFound => continue,
                HunkMatch::Ambiguous { .. } => return Ok(hunk_match),
                // Part of the context is too little evidence for dropping a change.
                HunkMatch::AlreadyApplied { .. }
                    if matches!(note, Some(Placement::Fuzz { .. })) =>
                {
                    break;
                }
                HunkMatch::AlreadyApplied { start } => {
                    if self.upstream_hunks.is_empty() {
                        self.upstream_start = start;
                    }
                    self.upstream_hunks.push(number);
                    (start, &hunk.new)
                }
                HunkMatch::Applicable { start, match_count, new_side_start } => {
                    let new = IndexedText::new(&hunk.new.text);
                    let unchanged = text.get(self.consumed_line_count..start + leading_context);
                    let changed = new.get(leading_context..hunk.new.line_count - trailing_context);
                    self.result.extend(unchanged.unwrap_or_default());
                    self.result.extend(changed.unwrap_or_default());
                    self.notes.extend(note);
                    self.notes.extend(search.list_notes(
                        number,
                        start,
                        match_count,
                        new_side_start,
                    ));
                    (start, &hunk.old)
                }
            };
            let end = start + side.line_count;
            self.line_offset = end as isize - (hunk.old.start + hunk.old.line_count) as isize;
            self.consumed_line_count = end - trailing_context;
            return Ok(hunk_match);
        }
        Ok(HunkMatch::NotFound)
    }
}
