//! A hunk of a unified diff, and its parser.

use std::ops::Range;

use super::reader::{ParseError, ParseResult, Reader, pattern, split_lines, strip_line_ending};

/// The number of context lines that diff writes by default.
pub const DEFAULT_CONTEXT_LINES: usize = 3;
/// The number of context lines at each end of a hunk that GNU patch ignores by default.
pub const DEFAULT_FUZZ: usize = 2;

#[derive(Clone, Debug, Default)]
pub struct HunkSide {
    /// The 0-based index of its first line in the file.
    pub start: usize,
    pub line_count: usize,
    pub text: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct Hunk {
    pub old: HunkSide,
    pub new: HunkSide,
    /// A space, `-` or `+` for each line, in the patch's order.
    pub signs: Vec<u8>,
    /// Its line numbers in the patch file, the `@@` line included.
    pub lines: Range<usize>,
    /// The number of trailing context lines that the header counts and the patch file lacks.
    pub missing_line_count: usize,
}

impl Hunk {
    /// Reads the hunk whose `@@` line is current. If `is_saved_as_crlf` is set, CRLF is converted
    /// to LF.
    pub fn read(reader: &mut Reader, is_saved_as_crlf: bool) -> ParseResult<Self> {
        let header_line = reader.line_number;
        let (old, new) = parse_ranges(reader.get_line())
            .ok_or_else(|| reader.create_error("malformed hunk header"))?;
        let mut old_remaining = old.line_count;
        let mut new_remaining = new.line_count;
        let lines = header_line..header_line;
        let mut hunk = Self { old, new, signs: Vec::new(), lines, missing_line_count: 0 };
        let mut old_has_ended = false;
        let mut new_has_ended = false;
        reader.advance();
        while old_remaining + new_remaining > 0 {
            // Editors and mail clients trim the single space of an empty context line.
            let (sign, line) = match reader.get_raw_line() {
                blank @ (b"\n" | b"\r\n") => (b' ', blank),
                [sign @ (b' ' | b'-' | b'+'), line @ ..] => (*sign, line),
                b"" if old_remaining == new_remaining && hunk.lacks_only_context(old_remaining) => {
                    hunk.omit_trailing_context(old_remaining);
                    break;
                }
                _ => {
                    return Err(reader.create_error(format!(
                        "the hunk from line {header_line} is cut short: \
                         {old_remaining} old and {new_remaining} new lines are missing"
                    )));
                }
            };
            let in_old = sign != b'+';
            let in_new = sign != b'-';
            if in_old && (old_remaining == 0 || old_has_ended)
                || in_new && (new_remaining == 0 || new_has_ended)
            {
                return Err(reader.create_error("the hunk has more lines than its header says"));
            }
            // A truncated context or removed line fails to match the file, but a truncated added
            // line would go undetected.
            if sign == b'+' && !line.ends_with(b"\n") {
                return Err(reader.create_error(
                    "the patch ends within an added line; if that line is complete, add a newline",
                ));
            }
            let line = if is_saved_as_crlf { strip_line_ending(line) } else { strip_newline(line) };
            reader.advance();
            let has_no_newline = reader.consume_line("\\").is_some();
            if has_no_newline && line.is_empty() {
                return Err(
                    reader.create_error("an empty line cannot be marked as having no newline")
                );
            }
            for (is_in_side, side, remaining, has_ended) in [
                (in_old, &mut hunk.old, &mut old_remaining, &mut old_has_ended),
                (in_new, &mut hunk.new, &mut new_remaining, &mut new_has_ended),
            ] {
                if is_in_side {
                    side.text.extend_from_slice(line);
                    if !has_no_newline {
                        side.text.push(b'\n');
                    }
                    *remaining -= 1;
                    *has_ended = has_no_newline;
                }
            }
            hunk.signs.push(sign);
        }
        if hunk.old.text == hunk.new.text {
            return Err(ParseError { line: header_line, cause: "the hunk changes nothing".into() });
        }
        hunk.lines.end = reader.line_number;
        Ok(hunk)
    }

    /// Whether `line_count` more lines would make the trailing context as long as the leading.
    fn lacks_only_context(&self, line_count: usize) -> bool {
        let context_lines =
            if self.old.start == 0 { DEFAULT_CONTEXT_LINES } else { self.count_leading_context() };
        line_count <= DEFAULT_CONTEXT_LINES
            && self.count_trailing_context() + line_count == context_lines
    }

    /// GNU patch assumes that lines missing at the end of a patch were blank, and its default fuzz
    /// then ignores the last two.
    fn omit_trailing_context(&mut self, line_count: usize) {
        let blank_count = line_count.saturating_sub(DEFAULT_FUZZ);
        self.signs.extend(b" ".repeat(blank_count));
        for side in [&mut self.old, &mut self.new] {
            side.text.extend(b"\n".repeat(blank_count));
            side.line_count -= line_count - blank_count;
        }
        self.missing_line_count = line_count;
    }

    /// Returns this hunk without its first `leading_count` and last `trailing_count` lines.
    pub fn trim_context(&self, leading_count: usize, trailing_count: usize) -> Self {
        let trim_side = |side: &HunkSide| {
            let line_count = side.line_count - leading_count - trailing_count;
            let lines = split_lines(&side.text).skip(leading_count).take(line_count);
            HunkSide {
                start: side.start + leading_count,
                line_count,
                text: lines.flatten().copied().collect(),
            }
        };
        Self {
            old: trim_side(&self.old),
            new: trim_side(&self.new),
            signs: self.signs[leading_count..self.signs.len() - trailing_count].to_vec(),
            lines: self.lines.clone(),
            ..*self
        }
    }

    pub fn list_added_lines(&self) -> impl Iterator<Item = &[u8]> {
        let signs = self.signs.iter().filter(|&&sign| sign != b'-');
        split_lines(&self.new.text).zip(signs).filter(|(_, sign)| **sign == b'+').map(|(l, _)| l)
    }

    /// Returns the number of context lines before the first change.
    pub fn count_leading_context(&self) -> usize {
        self.signs.iter().take_while(|&&sign| sign == b' ').count()
    }

    pub fn count_trailing_context(&self) -> usize {
        self.signs.iter().rev().take_while(|&&sign| sign == b' ').count()
    }

    pub fn reverse(&mut self) {
        std::mem::swap(&mut self.old, &mut self.new);
        for sign in &mut self.signs {
            *sign = match *sign {
                b'+' => b'-',
                b'-' => b'+',
                context => context,
            };
        }
    }

    pub fn convert_line_endings(&self, ending: &[u8]) -> Self {
        let convert_side =
            |side: &HunkSide| HunkSide { text: convert_line_endings(&side.text, ending), ..*side };
        Self {
            old: convert_side(&self.old),
            new: convert_side(&self.new),
            signs: self.signs.clone(),
            lines: self.lines.clone(),
            ..*self
        }
    }
}

pub fn convert_line_endings(text: &[u8], ending: &[u8]) -> Vec<u8> {
    let converted = split_lines(text).flat_map(|line| {
        if line.ends_with(b"\n") { [strip_line_ending(line), ending] } else { [line, b""] }
    });
    converted.collect::<Vec<_>>().concat()
}

fn strip_newline(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").unwrap_or(line)
}

fn parse_ranges(header: &[u8]) -> Option<(HunkSide, HunkSide)> {
    let captures = pattern!(r"^@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
        .captures(header)?;
    let parse_number =
        |group| str::from_utf8(captures.get(group)?.as_bytes()).ok()?.parse::<usize>().ok();
    let parse_side = |group| {
        let line_count = parse_number(group + 1).unwrap_or(1);
        // The number in an empty range is the preceding line; otherwise it is the first line.
        let start = parse_number(group)?.checked_sub(usize::from(line_count > 0))?;
        Some(HunkSide { start, line_count, text: Vec::new() })
    };
    Some((parse_side(1)?, parse_side(3)?))
}
