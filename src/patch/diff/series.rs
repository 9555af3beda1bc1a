//! Quilt's `series` files: one patch per line, with `-pN`, `-R` and comments.

use std::collections::HashSet;

use super::reader::{ParseError, ParseResult, pattern, strip_bom, strip_line_ending};

#[derive(Clone, Debug)]
pub struct SeriesEntry {
    pub line: usize,
    pub name: String,
    pub strip_level: usize,
    pub reversed: bool,
}

pub fn parse_series(text: &[u8]) -> ParseResult<Vec<SeriesEntry>> {
    let mut entries = Vec::new();
    let mut seen_names = HashSet::new();
    for (text, line) in split_series_lines(strip_bom(text)).zip(1..) {
        let create_error = |cause| ParseError { line, cause };
        let fields = str::from_utf8(strip_comment(text));
        let fields = fields.map_err(|_| create_error("the patch's name is not UTF-8".into()))?;
        let mut words = fields.split_ascii_whitespace();
        let Some(name) = words.next() else { continue };
        if !seen_names.insert(name) {
            return Err(create_error(format!("{name} is listed twice")));
        }
        let mut entry = SeriesEntry { line, name: name.into(), strip_level: 1, reversed: false };
        for option in words {
            match option.strip_prefix("-p").map(str::parse) {
                Some(Ok(strip_level)) => entry.strip_level = strip_level,
                _ if option == "-R" => entry.reversed = true,
                _ => return Err(create_error(format!("`{option}` is neither -pN nor -R"))),
            }
        }
        entries.push(entry);
    }
    Ok(entries)
}

/// Returns `series` without the entries at `line_numbers`, each with its trailing comment.
pub fn remove_entries(series: &[u8], line_numbers: &[usize]) -> Vec<u8> {
    let body = strip_bom(series);
    let mut updated = series[..series.len() - body.len()].to_vec();
    for (line, number) in split_series_lines(body).zip(1..) {
        if !line_numbers.contains(&number) {
            updated.extend(line);
        }
    }
    updated
}

/// Whether a line that consists of `name` is parsed as that name.
pub fn is_valid_entry_name(name: &str) -> bool {
    !name.starts_with(['#', '\u{feff}']) && !name.contains(char::is_whitespace)
}

/// Returns `series` with a last entry `name`, which gets the line ending of the first line.
pub fn append_entry(series: &[u8], name: &str) -> Vec<u8> {
    let ending =
        pattern!(r"\r\n?|\n").find(series).map_or(&b"\n"[..], |matched| matched.as_bytes());
    let mut updated = series.to_vec();
    if strip_bom(series).last().is_some_and(|byte| !b"\r\n".contains(byte)) {
        updated.extend(ending);
    }
    updated.extend(name.as_bytes());
    updated.extend(ending);
    updated
}

/// The lines of `text` with their endings, which are LF, CRLF or CR.
fn split_series_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    pattern!(r"[^\r\n]*(\r\n?|\n)|[^\r\n]+").find_iter(text).map(|line| line.as_bytes())
}

/// A `#` inside a word does not start a comment.
fn strip_comment(line: &[u8]) -> &[u8] {
    let text = strip_line_ending(line);
    let comment = memchr::memchr_iter(b'#', text)
        .find(|&index| index == 0 || text[index - 1].is_ascii_whitespace());
    &text[..comment.unwrap_or(text.len())]
}
