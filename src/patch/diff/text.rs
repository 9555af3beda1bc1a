//! File content with an index of its lines, to find a sequence of lines without scanning the file.

use std::cell::{Cell, OnceCell};
use std::collections::HashMap;
use std::ops::Range;

use super::reader::split_lines;

/// The limit on the bytes compared by all searches in one file. Only files of nearly identical
/// lines approach it.
const MAX_SEARCH_BYTES: usize = 1 << 30;
const MIN_COMPARISON_COST: usize = 256;
/// `find_most_similar` ignores lines with more occurrences, since they do not identify a position.
const MAX_DISTINCTIVE_OCCURRENCES: usize = 16;

#[derive(Debug)]
pub struct SearchLimitExceeded;

pub struct IndexedText<'a> {
    bytes: &'a [u8],
    /// The byte offset of the start of each line, and of the end of the last.
    line_offsets: Vec<usize>,
    /// The indices of each distinct line. Built lazily, since most hunks match at their stated
    /// line.
    occurrences: OnceCell<HashMap<&'a [u8], Vec<usize>>>,
    remaining_search_bytes: Cell<usize>,
}

impl<'a> IndexedText<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut line_offsets = vec![0];
        line_offsets.extend(memchr::memchr_iter(b'\n', bytes).map(|newline| newline + 1));
        if line_offsets.last() != Some(&bytes.len()) {
            line_offsets.push(bytes.len());
        }
        Self {
            bytes,
            line_offsets,
            occurrences: OnceCell::new(),
            remaining_search_bytes: Cell::new(MAX_SEARCH_BYTES),
        }
    }

    pub fn count_lines(&self) -> usize {
        self.line_offsets.len() - 1
    }

    pub fn get(&self, lines: Range<usize>) -> Option<&'a [u8]> {
        self.bytes.get(*self.line_offsets.get(lines.start)?..*self.line_offsets.get(lines.end)?)
    }

    pub fn contains_line(&self, line: &[u8]) -> bool {
        !self.get_occurrences(line).is_empty()
    }

    /// Returns each line index at which `needle` starts, in order; none if `needle` is empty.
    pub fn find_all(&self, needle: &[u8]) -> Result<Vec<usize>, SearchLimitExceeded> {
        let occurrences = split_lines(needle).map(|line| self.get_occurrences(line)).enumerate();
        let Some((index, rarest)) = occurrences.min_by_key(|(_, indices)| indices.len()) else {
            return Ok(Vec::new());
        };
        let cost = rarest.len().saturating_mul(needle.len().max(MIN_COMPARISON_COST));
        self.remaining_search_bytes
            .set(self.remaining_search_bytes.get().checked_sub(cost).ok_or(SearchLimitExceeded)?);
        let line_count = split_lines(needle).count();
        let starts = rarest.iter().filter_map(|line_index| line_index.checked_sub(index));
        Ok(starts.filter(|&start| self.get(start..start + line_count) == Some(needle)).collect())
    }

    /// Returns the start index at which the most lines of `needle` match, the nearest to
    /// `expected_start` among ties. Used only to display a conflict.
    pub fn find_most_similar(&self, needle: &[u8], expected_start: usize) -> usize {
        let mut votes = HashMap::from([(expected_start.min(self.count_lines()), 0)]);
        for (index, occurrences) in
            split_lines(needle).map(|line| self.get_occurrences(line)).enumerate()
        {
            for line_index in
                occurrences.iter().filter(|_| occurrences.len() <= MAX_DISTINCTIVE_OCCURRENCES)
            {
                *votes.entry(line_index.saturating_sub(index)).or_default() -= 1;
            }
        }
        let best = votes.into_iter().min_by_key(|&(start, negated_votes)| {
            (negated_votes, start.abs_diff(expected_start), start)
        });
        best.map_or(expected_start, |(start, _)| start)
    }

    fn get_occurrences(&self, line: &[u8]) -> &[usize] {
        let occurrences = self.occurrences.get_or_init(|| {
            let mut occurrences = HashMap::<_, Vec<_>>::with_capacity(self.count_lines());
            for (index, bounds) in self.line_offsets.windows(2).enumerate() {
                occurrences.entry(&self.bytes[bounds[0]..bounds[1]]).or_default().push(index);
            }
            occurrences
        });
        occurrences.get(line).map_or(&[], Vec::as_slice)
    }
}
