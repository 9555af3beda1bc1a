//! A cursor over the lines of a patch file, which tracks the line number for error messages.

use std::path::Path;

use crate::model::error::Exit;

#[derive(Debug, thiserror::Error)]
#[error("{line}: {cause}")]
pub struct ParseError {
    pub line: usize,
    pub cause: String,
}

impl ParseError {
    pub fn with_path(self, path: &Path) -> anyhow::Error {
        Exit::BadInput.to_error(format!("{}:{self}", path.display()))
    }
}

pub type ParseResult<T> = Result<T, ParseError>;

#[derive(Clone)]
pub struct Reader<'a> {
    current: &'a [u8],
    rest: &'a [u8],
    pub line_number: usize,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a [u8], line_number: usize) -> Self {
        let (current, rest) = split_first_line(text);
        Self { current, rest, line_number }
    }

    /// The current line with its ending; empty at the end of the text.
    pub fn get_raw_line(&self) -> &'a [u8] {
        self.current
    }

    pub fn get_line(&self) -> &'a [u8] {
        strip_line_ending(self.current)
    }

    pub fn is_at_end(&self) -> bool {
        self.current.is_empty()
    }

    pub fn starts_with(&self, prefix: &str) -> bool {
        self.current.starts_with(prefix.as_bytes())
    }

    pub fn advance(&mut self) {
        *self = self.peek_next();
    }

    pub fn peek_next(&self) -> Self {
        Self::new(self.rest, self.line_number + 1)
    }

    /// Consumes the current line if it starts with `prefix`, and returns the rest of that line.
    pub fn consume_line(&mut self, prefix: &str) -> Option<&'a [u8]> {
        let value = self.get_line().strip_prefix(prefix.as_bytes())?;
        self.advance();
        Some(value)
    }

    pub fn create_error(&self, cause: impl Into<String>) -> ParseError {
        ParseError { line: self.line_number, cause: cause.into() }
    }
}

fn split_first_line(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(memchr::memchr(b'\n', text).map_or(text.len(), |end| end + 1))
}

/// The lines of `text`, with their endings.
pub fn split_lines(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (line, rest) = split_first_line(text);
        text = rest;
        (!line.is_empty()).then_some(line)
    })
}

pub fn strip_line_ending(line: &[u8]) -> &[u8] {
    match line {
        [text @ .., b'\r', b'\n'] | [text @ .., b'\n' | b'\r'] | text => text,
    }
}

pub fn strip_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text)
}

/// A regular expression over bytes of any encoding, compiled once.
macro_rules! pattern {
    ($source:expr) => {{
        static PATTERN: std::sync::LazyLock<regex::bytes::Regex> = std::sync::LazyLock::new(|| {
            let regex = regex::bytes::RegexBuilder::new($source).unicode(false).build();
            regex.expect("the pattern is a valid constant")
        });
        &*PATTERN
    }};
}
pub(super) use pattern;
