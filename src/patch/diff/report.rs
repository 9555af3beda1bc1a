//! Diagnostics from applying a patch: notes on inexact placement, and conflicts.

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;

use super::hunk::Hunk;
use super::reader::split_lines;
use super::text::IndexedText;
use crate::model::patch_status::UpstreamPart;

const COLUMN_WIDTH: usize = 56;
const MAX_ROWS: usize = 24;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlacementNote {
    pub file: PathBuf,
    pub placement: Placement,
}

/// Hunk and line numbers are 1-based; line numbers refer to the file before the patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// `match_count` is the number of positions where the context matches; the nearest was used.
    Offset {
        hunk: usize,
        line: usize,
        offset: isize,
        match_count: usize,
    },
    Merged,
    Fuzz {
        hunk: usize,
        fuzz: usize,
    },
    UnevenContext {
        hunk: usize,
    },
    CutShort {
        hunk: usize,
    },
    WithoutContext {
        hunk: usize,
        line: usize,
    },
    NewSideMatchesElsewhere {
        hunk: usize,
        line: usize,
    },
    LineEndings,
    NameTruncated,
    AlreadyApplied,
}

impl Placement {
    /// Whether `patch -F0` would apply the hunk elsewhere than stated, or not at all.
    pub fn is_inexact(self) -> bool {
        !matches!(
            self,
            Self::WithoutContext { .. }
                | Self::NewSideMatchesElsewhere { .. }
                | Self::LineEndings
                | Self::NameTruncated
        )
    }
}

/// Returns the highest fuzz that a hunk needed.
pub fn find_max_fuzz(notes: &[PlacementNote]) -> Option<usize> {
    let get_fuzz = |note: &PlacementNote| match note.placement {
        Placement::Fuzz { fuzz, .. } => Some(fuzz),
        _ => None,
    };
    notes.iter().filter_map(get_fuzz).max()
}

impl Display for PlacementNote {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        write!(formatter, "{}: ", self.file.display())?;
        match self.placement {
            Placement::Offset { hunk, line, offset, match_count } => {
                write!(formatter, "hunk {hunk} applied at line {line} (offset {offset:+})")?;
                if match_count > 1 {
                    write!(formatter, ", the nearest of {match_count} matches of its context")?;
                }
                Ok(())
            }
            Placement::Merged => write!(formatter, "applied by three-way merge"),
            Placement::Fuzz { hunk, fuzz } => {
                write!(formatter, "hunk {hunk} applied with fuzz {fuzz}")
            }
            Placement::UnevenContext { hunk } => {
                write!(formatter, "hunk {hunk} has uneven context, and applied as with git apply")
            }
            Placement::CutShort { hunk } => write!(
                formatter,
                "the patch ends within hunk {hunk}; the missing lines were taken as context, as by GNU patch"
            ),
            Placement::WithoutContext { hunk, line } => {
                write!(formatter, "hunk {hunk} has no context, and went to line {line} unchecked")
            }
            Placement::NewSideMatchesElsewhere { hunk, line } => {
                write!(
                    formatter,
                    "hunk {hunk} applied, although its new side also matches at line {line}"
                )
            }
            Placement::LineEndings => {
                write!(formatter, "the patch was given the file's line endings")
            }
            Placement::NameTruncated => {
                write!(
                    formatter,
                    "the name ends at its first space, as for GNU patch; end it with a tab to keep the full name"
                )
            }
            Placement::AlreadyApplied => {
                write!(formatter, "this part of the patch was there already")
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    pub file: PathBuf,
    /// The first line that differs from the hunk; 1 if the conflict concerns the entire file.
    pub line: usize,
    pub cause: String,
    /// The fuzz with which the entire patch would apply.
    pub required_fuzz: Option<usize>,
    pub upstream_parts: Vec<UpstreamPart>,
    /// The first line of the hunk that the file lacks.
    pub(super) missing_line: Option<Vec<u8>>,
    rows: Vec<String>,
}

impl Display for Conflict {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        write!(formatter, "{}:{}: {}", self.file.display(), self.line, self.cause)?;
        if let Some(fuzz) = self.required_fuzz {
            write!(formatter, "; the patch needs fuzz, and applies with --fuzz {fuzz}")?;
        }
        self.rows.iter().try_for_each(|row| write!(formatter, "\n  {}", row.trim_end()))
    }
}

/// A [`Conflict`] without its file path.
#[derive(Default)]
pub struct Mismatch {
    line: usize,
    cause: String,
    /// The numbers of the file's hunks that are already applied.
    pub upstream_hunks: Vec<usize>,
    missing_line: Option<Vec<u8>>,
    rows: Vec<String>,
}

impl Mismatch {
    pub fn for_entire_file(cause: impl Into<String>) -> Self {
        Self { line: 1, cause: cause.into(), ..Self::default() }
    }

    /// Formats `hunk` side by side with the lines of `text` from index `start`, and marks the lines
    /// that differ.
    pub fn for_hunk(cause: String, hunk: &Hunk, text: &IndexedText, start: usize) -> Self {
        let mut old_lines = split_lines(&hunk.old.text);
        let mut new_lines = split_lines(&hunk.new.text);
        let mut line = start;
        let mut rows = Vec::new();
        let mut first_difference = None;
        let mut missing_line = None;
        for &sign in &hunk.signs {
            let added = if sign == b'-' { None } else { new_lines.next() };
            let expected = if sign == b'+' { None } else { old_lines.next() };
            let mut row =
                format!("{}{}", sign as char, format_cell(expected.or(added).unwrap_or_default()));
            if expected.is_some() {
                let actual = text.get(line..line + 1);
                line += 1;
                if actual != expected {
                    first_difference.get_or_insert((rows.len(), line));
                    missing_line = missing_line.or(expected.filter(|l| !text.contains_line(l)));
                }
                let mark = if actual == expected { '|' } else { '!' };
                let actual = actual.map_or("(end of file)".into(), format_cell);
                row = format!("{row:0$} {mark} {line:5} {actual}", COLUMN_WIDTH + 1);
            }
            rows.push(row);
        }
        let (row, line) = first_difference.unwrap_or((0, start + 1));
        let heading = format!("{:1$}    line the file", " the hunk", COLUMN_WIDTH + 1);
        let window = rows.into_iter().skip(row.saturating_sub(MAX_ROWS / 2)).take(MAX_ROWS);
        let rows = [heading].into_iter().chain(window).collect();
        let missing_line = missing_line.map(<[u8]>::to_vec);
        Self { line, cause, upstream_hunks: Vec::new(), missing_line, rows }
    }

    pub fn with_upstream_hunks(self, upstream_hunks: Vec<usize>) -> Self {
        Self { upstream_hunks, ..self }
    }

    pub fn with_path(self, file: PathBuf) -> Conflict {
        let Self { line, cause, missing_line, rows, .. } = self;
        let (required_fuzz, upstream_parts) = (None, Vec::new());
        Conflict { file, line, cause, required_fuzz, upstream_parts, missing_line, rows }
    }
}

/// Escapes control characters, since a tab or a carriage return may be the only difference, and
/// truncates the line to `COLUMN_WIDTH`.
fn format_cell(line: &[u8]) -> String {
    let line = String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(line));
    let escaped = line.chars().flat_map(|character| {
        if character.is_control() { character.escape_default().collect() } else { vec![character] }
    });
    let mut characters: Vec<char> = escaped.take(COLUMN_WIDTH + 1).collect();
    if characters.len() > COLUMN_WIDTH {
        characters.splice(COLUMN_WIDTH - 1.., ['…']);
    }
    characters.into_iter().collect()
}
