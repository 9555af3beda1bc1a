//! Finds the position of one hunk in a file, or detects that it is already applied.
//!
//! A hunk that counts as already applied is dropped, so that requires more evidence than a match of
//! its new side at some position.

use std::cmp::Reverse;

use super::hunk::{Hunk, HunkSide};
use super::report::Placement;
use super::text::{IndexedText, SearchLimitExceeded};

/// The state of the file according to the blob ids on the `index` line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BlobState {
    Unpatched,
    Patched,
    Unknown,
}

/// `start` and `new_side_start` are line indices in the file.
pub enum HunkMatch {
    Applicable {
        start: usize,
        match_count: usize,
        new_side_start: Option<usize>,
    },
    AlreadyApplied {
        start: usize,
    },
    /// The old side matches at `start`, but the new side matches nearer to the expected line.
    Ambiguous {
        start: usize,
        new_side_start: usize,
    },
    NotFound,
}

pub struct HunkSearch<'a, 'text> {
    pub text: &'a IndexedText<'text>,
    pub hunk: &'a Hunk,
    pub leading_context: usize,
    pub trailing_context: usize,
    pub min_start: usize,
    pub must_start_file: bool,
    pub must_end_file: bool,
    /// The hunk's stated start, adjusted by the offset of the previous hunk.
    pub expected_start: usize,
    /// The lines before this index belong to earlier hunks; only context may overlap them.
    pub consumed_line_count: usize,
}

impl HunkSearch<'_, '_> {
    pub fn locate_hunk(&self, blob_state: BlobState) -> Result<HunkMatch, SearchLimitExceeded> {
        let Hunk { old, new, .. } = self.hunk;
        let start = self.expected_start;
        let old_side_matches = self.matches_at(old, start);
        let is_already_applied = self.matches_at(new, start)
            && match blob_state {
                BlobState::Unpatched => false,
                BlobState::Patched => true,
                // If both sides match, one is a prefix of the other, and the longer is stronger
                // evidence.
                BlobState::Unknown => {
                    new.line_count > 0 && !(old_side_matches && old.line_count > new.line_count)
                }
            };
        if is_already_applied {
            // The new side of a deletion is only context, which may match here by coincidence.
            let is_unverified_deletion =
                blob_state == BlobState::Unknown && !self.hunk.signs.contains(&b'+');
            let old_side_start = if is_unverified_deletion {
                self.find_nearest(&self.find_matches(old)?)
            } else {
                None
            };
            return Ok(match old_side_start {
                Some(old_side_start) => {
                    HunkMatch::Ambiguous { start: old_side_start, new_side_start: start }
                }
                None => HunkMatch::AlreadyApplied { start },
            });
        }
        if old_side_matches {
            let match_count =
                if start == old.start { 1 } else { self.find_matches(old)?.len().max(1) };
            let earlier_start = (start + old.line_count)
                .checked_sub(new.line_count)
                .filter(|&earlier_start| earlier_start < start);
            let new_side_start = earlier_start.filter(|&earlier_start| {
                blob_state == BlobState::Unknown && self.matches_at(new, earlier_start)
            });
            return Ok(HunkMatch::Applicable { start, match_count, new_side_start });
        }
        self.locate_at_offset(blob_state)
    }

    fn locate_at_offset(&self, blob_state: BlobState) -> Result<HunkMatch, SearchLimitExceeded> {
        let Hunk { old, new, .. } = self.hunk;
        let old_side_starts = self.find_matches(old)?;
        let new_side_starts =
            if blob_state == BlobState::Unpatched { Vec::new() } else { self.find_matches(new)? };
        let new_side_start = self.find_nearest(&new_side_starts);
        if let Some(start) = self.find_nearest(&old_side_starts) {
            // Added lines often repeat their context, so that the old side matches inside the new
            // side.
            let enclosing_start = new_side_starts.iter().find(|&&new_start| {
                new_start <= start && start + old.line_count <= new_start + new.line_count
            });
            let is_inside_old_side = |new_start| {
                start <= new_start && new_start + new.line_count <= start + old.line_count
            };
            let new_side_start = new_side_start.filter(|&new_start| !is_inside_old_side(new_start));
            return Ok(match (enclosing_start, new_side_start) {
                (Some(&start), _) => HunkMatch::AlreadyApplied { start },
                // The nearer position has the change, and the farther one may only be similar code.
                (_, Some(new_start))
                    if new_start.abs_diff(self.expected_start)
                        < start.abs_diff(self.expected_start) =>
                {
                    HunkMatch::Ambiguous { start, new_side_start: new_start }
                }
                _ => HunkMatch::Applicable {
                    start,
                    match_count: old_side_starts.len(),
                    new_side_start,
                },
            });
        }
        Ok(match new_side_start {
            Some(start) if !self.may_be_false_match(start)? => HunkMatch::AlreadyApplied { start },
            _ => HunkMatch::NotFound,
        })
    }

    /// Whether the match of the new side at `start` may be unrelated similar code, while the code
    /// that the hunk targets has changed.
    fn may_be_false_match(&self, start: usize) -> Result<bool, SearchLimitExceeded> {
        let old = IndexedText::new(&self.hunk.old.text);
        let old_line_count = self.hunk.old.line_count;
        let occurs_elsewhere = |lines| -> Result<bool, SearchLimitExceeded> {
            let starts = self.text.find_all(old.get(lines).unwrap_or_default())?;
            Ok(starts.iter().any(|other_start| {
                !(start..start + self.hunk.new.line_count).contains(other_start)
            }))
        };
        let changes_end = old_line_count - self.trailing_context;
        if self.hunk.signs.contains(&b'-')
            && (occurs_elsewhere(0..changes_end)?
                || occurs_elsewhere(self.leading_context..old_line_count)?)
        {
            return Ok(true);
        }
        Ok(occurs_elsewhere(0..self.leading_context)?
            && occurs_elsewhere(changes_end..old_line_count)?)
    }

    fn matches_at(&self, side: &HunkSide, start: usize) -> bool {
        self.can_start_at(side, start)
            && self.text.get(start..start + side.line_count) == Some(&side.text)
    }

    fn can_start_at(&self, side: &HunkSide, start: usize) -> bool {
        let lacks_newline = |text: &[u8]| text.last().is_some_and(|&last| last != b'\n');
        let must_end_file = self.must_end_file || lacks_newline(&self.hunk.new.text);
        start + self.leading_context >= self.consumed_line_count
            && start >= self.min_start
            && (!self.must_start_file || start == 0)
            && (!must_end_file || start + side.line_count == self.text.count_lines())
            && !self.text.get(0..start).is_some_and(lacks_newline)
    }

    fn find_matches(&self, side: &HunkSide) -> Result<Vec<usize>, SearchLimitExceeded> {
        let mut starts = self.text.find_all(&side.text)?;
        starts.retain(|&start| self.can_start_at(side, start));
        Ok(starts)
    }

    /// Returns the item of `starts` nearest to `expected_start`. The later wins a tie, as in GNU
    /// patch.
    fn find_nearest(&self, starts: &[usize]) -> Option<usize> {
        starts
            .iter()
            .copied()
            .min_by_key(|&start| (start.abs_diff(self.expected_start), Reverse(start)))
    }

    pub fn list_notes(
        &self,
        hunk: usize,
        start: usize,
        match_count: usize,
        new_side_start: Option<usize>,
    ) -> Vec<Placement> {
        let line = start + 1;
        let offset = start as isize - self.hunk.old.start as isize;
        let mut notes = Vec::new();
        if offset != 0 {
            notes.push(Placement::Offset { hunk, line, offset, match_count });
        }
        if self.hunk.old.line_count == 0 && self.text.count_lines() > 0 {
            notes.push(Placement::WithoutContext { hunk, line });
        }
        if let Some(new_start) = new_side_start {
            notes.push(Placement::NewSideMatchesElsewhere { hunk, line: new_start + 1 });
        }
        notes
    }
}
