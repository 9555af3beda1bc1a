//! Removes what a terminal or a build system adds to each line of a log.

use std::borrow::Cow;

use regex::{Regex, regex};

/// A longer text before a marker is not a prefix.
const MAX_PREFIX_BYTES: usize = 300;

/// Returns `line` without escape sequences and byte order marks.
pub fn strip_control_sequences(line: &str) -> Cow<'_, str> {
    // Most lines have none, and a byte search shows that several times faster than a pattern.
    if memchr::memchr2(0xef, b'\x1b', line.as_bytes()).is_none() {
        return Cow::Borrowed(line);
    }
    regex!(r"\x1b\[[0-9;?]*[A-Za-z]|\x1b[\]_][^\x07]*\x07|\u{feff}").replace_all(line, "")
}

/// The text before each line, such as a timestamp or the name of a build step.
#[derive(Default)]
pub struct LinePrefix {
    pattern: Option<Regex>,
}

impl LinePrefix {
    /// If `line` contains text with which regrtest starts a line, adopts what precedes that text.
    pub fn learn_from(&mut self, line: &str) {
        let marker = regex!(
            r"(?x-u)==\ CPython\ \d | Using\ random\ seed | Run\ tests\ (?:sequentially|in\ parallel)
            | \b\d+:\d\d:\d\d\ (?:load\ avg:\ [\d.]+\ )?(?:mem:\ [\d.]+\ \w+\ )?
              (?:Run\ (?:\d+\ )?test|\[\ *\d+(?:/\d+){0,2}\]\ test)
            | ==\ Tests\ result: | Total\ duration:"
        );
        let Some(marker) = marker.find(line).filter(|marker| marker.start() <= MAX_PREFIX_BYTES)
        else {
            return;
        };
        if self.strip_from(line) != &line[marker.start()..] {
            self.pattern = create_pattern(&line[..marker.start()]);
        }
    }

    pub fn strip_from<'a>(&self, line: &'a str) -> &'a str {
        let prefix = self.pattern.as_ref().and_then(|pattern| pattern.find(line));
        &line[prefix.map_or(0, |prefix| prefix.end())..]
    }
}

/// Returns a pattern for prefixes with the punctuation of `sample`. Words, numbers and padding may
/// vary. The final whitespace may not, because the line's own indentation follows it.
fn create_pattern(sample: &str) -> Option<Regex> {
    if sample.is_empty() {
        return None;
    }
    let mut pattern = "^".to_owned();
    for token in regex!(r"([[:word:]]+)|\S").captures_iter(sample) {
        pattern += r"[ \t]*";
        pattern += &token.get(1).map_or(regex::escape(&token[0]), |_| "[[:word:]]+".to_owned());
    }
    let separator = regex::escape(&sample[sample.trim_end().len()..]);
    Some(Regex::new(&format!("{pattern}(?:{separator}|$)")).expect("the sample is escaped"))
}
