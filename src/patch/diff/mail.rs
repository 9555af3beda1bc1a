//! Splits a mailbox into messages.

use super::reader::{pattern, split_lines};

pub struct Message<'a> {
    pub first_line: usize,
    pub text: &'a [u8],
}

/// Text that is not a mailbox is one message. No line of a hunk can start with `From`.
pub fn split_messages(text: &[u8]) -> Vec<Message<'_>> {
    let mut starts = vec![(0, 1)];
    if is_separator(text) {
        let mut offset = 0;
        for (index, line) in split_lines(text).enumerate() {
            if index > 0 && is_separator(line) {
                starts.push((offset, index + 1));
            }
            offset += line.len();
        }
    }
    let ends = starts.iter().skip(1).map(|&(offset, _)| offset).chain([text.len()]);
    let create_message =
        |(&(start, first_line), end)| Message { first_line, text: &text[start..end] };
    starts.iter().zip(ends).map(create_message).collect()
}

pub fn is_separator(line: &[u8]) -> bool {
    line.starts_with(b"From ") && pattern!(r"^From \S+ +\w{3} \w{3} +\d+ \d\d:\d\d").is_match(line)
}

pub fn is_cover_letter(description: &[u8]) -> bool {
    pattern!(r"(?m)^Subject: \[[^\]\n]*\b0+/\d+\]").is_match(description)
}
