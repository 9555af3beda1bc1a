//! Formats the hunks between two versions of a file. An original hunk that is still valid keeps
//! its bytes, except for its line numbers.

use std::ops::Range;

use anyhow::Result;
use git2::DiffOptions;

use super::SourceLines;
use crate::patch::diff::hunk::{DEFAULT_CONTEXT_LINES, Hunk};
use crate::patch::diff::reader::{pattern, strip_line_ending};
use crate::patch::diff::text::IndexedText;

/// How many occurrences of each side of an original hunk are compared, the nearest first.
const MAX_OCCURRENCES: usize = 3;
/// Git's limit for the function name after `@@`.
const MAX_HEADING_BYTES: usize = 80;

pub struct HunkWriter<'a> {
    pub old: IndexedText<'a>,
    pub new: IndexedText<'a>,
    pub source: &'a SourceLines<'a>,
    pub original_hunks: &'a [Hunk],
    pub context_lines: usize,
    /// Whether a new hunk names the enclosing function after `@@`.
    pub writes_headings: bool,
    /// Whether every new line of the patch ends with CRLF.
    pub writes_crlf: bool,
}

/// Corresponding ranges of line indices in the old and the new version.
#[derive(Clone)]
struct Region {
    old: Range<usize>,
    new: Range<usize>,
}

/// The changes that form one hunk of the output.
struct Group<'a> {
    changes: Vec<Region>,
    /// The hunk's lines in the old version, context included.
    span: Range<usize>,
    original: Option<&'a Hunk>,
}

/// The `-U` value that `hunks` were generated with. A hunk at the start of a file may have less.
pub fn infer_context_lines(hunks: &[Hunk]) -> usize {
    let widest = hunks
        .iter()
        .map(|hunk| hunk.count_leading_context().max(hunk.count_trailing_context()))
        .max()
        .unwrap_or(0);
    if hunks.iter().any(|hunk| hunk.old.start > 0) {
        return widest;
    }
    widest.max(DEFAULT_CONTEXT_LINES)
}

/// What follows the closing `@@` of `hunk`, without the line ending.
pub fn get_heading<'a>(source: &SourceLines<'a>, hunk: &Hunk) -> &'a [u8] {
    let header = strip_line_ending(source.get_line(hunk.lines.start));
    pattern!(r"^@@ [^@]*@@").find(header).map_or(b"", |ranges| &header[ranges.end()..])
}

impl<'a> HunkWriter<'a> {
    pub fn format_hunks(&self) -> Result<Vec<u8>> {
        let mut groups = Vec::new();
        let mut rest = Region { old: 0..self.old.count_lines(), new: 0..self.new.count_lines() };
        for hunk in self.original_hunks.iter().filter(|hunk| hunk.missing_line_count == 0) {
            let Some(matched) = self.locate_hunk(hunk, &rest)? else { continue };
            for change in self.compute_changes(&get_region_before(&rest, &matched))? {
                self.push_group(&mut groups, self.create_group(vec![change]));
            }
            rest = get_region_after(&rest, &matched);
            let changes = list_changes(hunk, &matched);
            self.push_group(
                &mut groups,
                Group { changes, span: matched.old, original: Some(hunk) },
            );
        }
        for change in self.compute_changes(&rest)? {
            self.push_group(&mut groups, self.create_group(vec![change]));
        }
        let mut output = Vec::new();
        for group in &groups {
            super::append_lines(&mut output, &self.format_group(group));
        }
        Ok(output)
    }

    /// Finds both sides of `hunk` in `rest`. Repeated text can match at unrelated positions, so a
    /// match counts only if it reduces the number of changed lines that are left.
    fn locate_hunk(&self, hunk: &Hunk, rest: &Region) -> Result<Option<Region>> {
        let must_start_file =
            hunk.count_leading_context() < hunk.count_trailing_context() && hunk.old.start == 0;
        let must_end_file = hunk.count_trailing_context() < hunk.count_leading_context()
            || !hunk.new.text.ends_with(b"\n");
        let mut best = None;
        let mut best_cost = self.count_changed_lines(rest)?;
        for old_start in find_nearest(&self.old, &hunk.old.text, rest.old.start, hunk.old.start) {
            let old = old_start..old_start + hunk.old.line_count;
            if must_start_file && old.start != 0 || must_end_file && old.end != rest.old.end {
                continue;
            }
            let expected = rest.new.start + (old_start - rest.old.start);
            for new_start in find_nearest(&self.new, &hunk.new.text, rest.new.start, expected) {
                let matched =
                    Region { old: old.clone(), new: new_start..new_start + hunk.new.line_count };
                let cost = self.count_changed_lines(&get_region_before(rest, &matched))?
                    + self.count_changed_lines(&get_region_after(rest, &matched))?;
                if cost < best_cost {
                    best_cost = cost;
                    best = Some(matched);
                }
            }
        }
        Ok(best)
    }

    fn count_changed_lines(&self, region: &Region) -> Result<usize> {
        let changes = self.compute_changes(region)?;
        Ok(changes.iter().map(|change| change.old.len() + change.new.len()).sum())
    }

    fn compute_changes(&self, region: &Region) -> Result<Vec<Region>> {
        let old = self.old.get(region.old.clone()).unwrap_or_default();
        let new = self.new.get(region.new.clone()).unwrap_or_default();
        let mut options = DiffOptions::new();
        options.context_lines(0).force_text(true).indent_heuristic(true);
        let diff = git2::Patch::from_buffers(old, None, new, None, Some(&mut options))?;
        let to_range = |offset: usize, first_line: u32, line_count: u32| {
            // An empty range names the line before it.
            let start = offset + first_line as usize - usize::from(line_count > 0);
            start..start + line_count as usize
        };
        let mut changes = Vec::new();
        for index in 0..diff.num_hunks() {
            let (hunk, _) = diff.hunk(index)?;
            changes.push(Region {
                old: to_range(region.old.start, hunk.old_start(), hunk.old_lines()),
                new: to_range(region.new.start, hunk.new_start(), hunk.new_lines()),
            });
        }
        Ok(changes)
    }

    fn create_group(&self, changes: Vec<Region>) -> Group<'a> {
        let start = changes[0].old.start.saturating_sub(self.context_lines);
        let end = changes[changes.len() - 1].old.end + self.context_lines;
        Group { changes, span: start..end.min(self.old.count_lines()), original: None }
    }

    /// Merges `group` with the groups whose context it overlaps, which `git apply` would reject.
    fn push_group(&self, groups: &mut Vec<Group<'a>>, mut group: Group<'a>) {
        while let Some(mut previous) = groups.pop_if(|previous| {
            let are_both_new = previous.original.is_none() && group.original.is_none();
            previous.span.end > group.span.start
                || are_both_new && previous.span.end == group.span.start
        }) {
            previous.changes.append(&mut group.changes);
            group = self.create_group(previous.changes);
        }
        groups.push(group);
    }

    fn format_group(&self, group: &Group) -> Vec<u8> {
        let old = group.span.clone();
        let first = &group.changes[0];
        let last = &group.changes[group.changes.len() - 1];
        let new = first.new.start - (first.old.start - old.start)
            ..last.new.end + (old.end - last.old.end);
        if let Some(hunk) = group.original {
            return self.renumber_hunk(hunk, old.start, new.start);
        }
        let mut output = Vec::new();
        let ranges = format!("@@ -{} +{} @@", format_range(&old), format_range(&new));
        self.write_line(&mut output, ranges.as_bytes(), &self.compute_heading(old.start));
        let mut position = old.start;
        for change in &group.changes {
            self.write_lines(&mut output, b" ", &self.old, position..change.old.start);
            self.write_lines(&mut output, b"-", &self.old, change.old.clone());
            self.write_lines(&mut output, b"+", &self.new, change.new.clone());
            position = change.old.end;
        }
        self.write_lines(&mut output, b" ", &self.old, position..old.end);
        output
    }

    /// Neither side of `hunk` is empty, since `locate_hunk` has found both.
    fn renumber_hunk(&self, hunk: &Hunk, old_start: usize, new_start: usize) -> Vec<u8> {
        let ranges = format!("@@ -{}${{1}} +{}", old_start + 1, new_start + 1);
        let text = self.source.join_lines(hunk.lines.clone());
        pattern!(r"\A@@ -\d+(,\d+)? \+\d+").replace(&text, ranges.as_bytes()).into_owned()
    }

    fn compute_heading(&self, old_start: usize) -> Vec<u8> {
        if let Some(hunk) = self.original_hunks.iter().find(|hunk| hunk.old.start == old_start) {
            return get_heading(self.source, hunk).to_vec();
        }
        if !self.writes_headings {
            return Vec::new();
        }
        let mut preceding = (0..old_start).rev().filter_map(|index| self.old.get(index..index + 1));
        let Some(line) = preceding.find(|line| pattern!(r"^[A-Za-z_$]").is_match(line)) else {
            return Vec::new();
        };
        let is_continuation_byte =
            |index: usize| line.get(index).is_some_and(|byte| byte >> 6 == 2);
        let length =
            (0..=line.len().min(MAX_HEADING_BYTES)).rfind(|&end| !is_continuation_byte(end));
        [b" ", line[..length.unwrap_or(0)].trim_ascii_end()].concat()
    }

    fn write_lines(
        &self,
        output: &mut Vec<u8>,
        sign: &[u8],
        text: &IndexedText,
        range: Range<usize>,
    ) {
        for line in range.filter_map(|index| text.get(index..index + 1)) {
            self.write_line(output, sign, line.strip_suffix(b"\n").unwrap_or(line));
            if !line.ends_with(b"\n") {
                self.write_line(output, b"\\", b" No newline at end of file");
            }
        }
    }

    fn write_line(&self, output: &mut Vec<u8>, prefix: &[u8], text: &[u8]) {
        output.extend(prefix);
        output.extend(text);
        if self.writes_crlf {
            output.push(b'\r');
        }
        output.push(b'\n');
    }
}

/// The line indices from `minimum` on at which `needle` starts, the nearest to `expected` first.
fn find_nearest(text: &IndexedText, needle: &[u8], minimum: usize, expected: usize) -> Vec<usize> {
    let mut starts = text.find_all(needle).unwrap_or_default();
    starts.retain(|&start| start >= minimum);
    starts.sort_by_key(|start| start.abs_diff(expected));
    starts.truncate(MAX_OCCURRENCES);
    starts
}

fn get_region_before(outer: &Region, inner: &Region) -> Region {
    Region { old: outer.old.start..inner.old.start, new: outer.new.start..inner.new.start }
}

fn get_region_after(outer: &Region, inner: &Region) -> Region {
    Region { old: inner.old.end..outer.old.end, new: inner.new.end..outer.new.end }
}

/// The runs of removed and added lines of `hunk`, which is located at `region`.
fn list_changes(hunk: &Hunk, region: &Region) -> Vec<Region> {
    let mut changes = Vec::new();
    let mut old_start = region.old.start;
    let mut new_start = region.new.start;
    for run in hunk.signs.chunk_by(|left, right| (*left == b' ') == (*right == b' ')) {
        let old_end = old_start + run.iter().filter(|&&sign| sign != b'+').count();
        let new_end = new_start + run.iter().filter(|&&sign| sign != b'-').count();
        if run[0] != b' ' {
            changes.push(Region { old: old_start..old_end, new: new_start..new_end });
        }
        old_start = old_end;
        new_start = new_end;
    }
    changes
}

fn format_range(range: &Range<usize>) -> String {
    match range.len() {
        0 => format!("{},0", range.start),
        1 => format!("{}", range.start + 1),
        line_count => format!("{},{line_count}", range.start + 1),
    }
}
