//! Detects a diff in the text that the parser would skip as prose: one that is quoted, indented,
//! coloured, escaped or encoded. Skipping it would apply only part of the patch file.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use regex::bytes::Captures;

use super::reader::{ParseError, ParseResult, pattern, split_lines};

pub const CR_LINE_ENDS: &str = "this diff has CR line ends; convert them to LF";

/// Fails if `prose`, which starts at line `first_line` of the patch file, contains a diff.
pub fn check_prose(prose: &[u8], first_line: usize) -> ParseResult<()> {
    match find_embedded_diff(prose) {
        Some((line_index, cause)) => {
            Err(ParseError { line: first_line + line_index, cause: cause.into() })
        }
        None => Ok(()),
    }
}

/// Returns the index of the line and the cause. Every decoding step preserves the line count.
fn find_embedded_diff(prose: &[u8]) -> Option<(usize, &'static str)> {
    if let Some(matched) = pattern!(r"[\x00-\x06]|BZh[1-9]1AY&SY").find(prose) {
        let cause = "this line has NUL or other binary bytes, as UTF-16 or compressed data does; \
                     convert the entire file to uncompressed UTF-8";
        return Some((get_line_index(prose, matched.start()), cause));
    }
    let uncoloured = pattern!(r"\x1b\[[0-9;:]*[A-Za-z]").replace_all(prose, b"");
    if let Some(index) = find_diff_marker(&uncoloured) {
        let line = split_lines(prose).nth(index).unwrap_or_default();
        return Some((index, describe_unparsed_line(line)));
    }
    if let Some(index) = find_diff_marker(&unescape_markup(&uncoloured)) {
        return Some((index, "this diff is HTML-escaped or URL-encoded; use the raw patch"));
    }
    // uuencode's header, then the start of a hunk header in UTF-7 and in EBCDIC.
    let other_encoding = pattern!(r"(?m)^begin(-base64)? [0-7]{3} \S|\+AEAAQA|\|\|@`[\xf0-\xf9]");
    if let Some(matched) = other_encoding.find(prose) {
        let cause = "this part is encoded with uuencode, UTF-7 or EBCDIC; decode it to UTF-8";
        return Some((get_line_index(prose, matched.start()), cause));
    }
    let index = find_base64_diff(prose)?;
    Some((index, "this part is a base64-encoded diff or archive; decode it"))
}

fn describe_unparsed_line(line: &[u8]) -> &'static str {
    if line.contains(&0x1b) {
        "this diff has ANSI colour escapes; generate it with --no-color"
    } else if has_inner_carriage_return(line) {
        CR_LINE_ENDS
    } else if pattern!(r"</?[a-z]+[ >]|&#?\w+;").is_match(line) {
        "this diff is HTML-escaped; use the raw patch"
    } else {
        "this diff is quoted, indented or escaped, so it would not be applied; \
         restore its original form, or remove it"
    }
}

pub fn has_inner_carriage_return(line: &[u8]) -> bool {
    line.trim_ascii_end().contains(&b'\r')
}

fn get_line_index(text: &[u8], offset: usize) -> usize {
    memchr::memchr_iter(b'\n', &text[..offset]).count()
}

/// The index of the first line with syntax that only a diff has, whatever prefix the line has.
fn find_diff_marker(text: &[u8]) -> Option<usize> {
    // `\W` also accepts the no-break spaces and dashes that word processors substitute.
    let marker = pattern!(
        r"(?x) @@ [\W&&[^\n]]{1,8} \d+(,\d+)? [\W&&[^\n]]{1,8} \d+(,\d+)? [\W&&[^\n]]{1,8} @@
        | diff\ --git\ .* (\r|\n|\\n) .* ((old|new\ file|deleted\ file)\ mode\ \d{6} | similarity\ index\ \d)
        | GIT\ binary\ patch \s*? (\r|\n|\\n) .* (literal|delta)\ \d
        | \*{15} \s*? (\r|\n|\\n) .* \*{3}\ \d+(,\d+)?\ \*{4}
        | \b \d+(,\d+)? c \d+(,\d+)? [\r\n]+ \W* <\x20"
    );
    let matched = marker.find_iter(text).find(|matched| !is_in_sentence(text, matched.range()))?;
    Some(get_line_index(text, matched.start()))
}

/// Whether the marker at `range` is only mentioned: words precede it, and no hunk line follows.
fn is_in_sentence(text: &[u8], range: std::ops::Range<usize>) -> bool {
    let line_start = memchr::memrchr(b'\n', &text[..range.start]).map_or(0, |end| end + 1);
    let prefix = &text[line_start..range.start];
    let mut peek_next = split_lines(&text[range.end..]);
    let suffix = peek_next.next().unwrap_or_default();
    let next_line = peek_next.next().unwrap_or_default();
    pattern!(r#"[A-Za-z] [`'"(]?$"#).is_match(prefix)
        && text[range].starts_with(b"@@")
        && !pattern!(r"\\n|\r.*\S").is_match(suffix)
        && !next_line.starts_with(prefix)
        && !pattern!(r"^[-+ ]").is_match(next_line)
}

/// Removes HTML tags, and decodes character references, `%XX` and quoted-printable `=XX`.
fn unescape_markup(text: &[u8]) -> Vec<u8> {
    let escape =
        pattern!(r"<[^<>\n]*>|&#(\d+);|&#[xX]([[:xdigit:]]+);|[%=]([[:xdigit:]]{2})|&\w+;");
    let decode = |matched: &Captures| {
        let parse_group = |group, radix| {
            let digits = str::from_utf8(matched.get(group)?.as_bytes()).ok()?;
            u8::from_str_radix(digits, radix).ok().filter(|&byte| byte != b'\n')
        };
        let byte = parse_group(1, 10).or(parse_group(2, 16)).or(parse_group(3, 16));
        match &matched[0] {
            [b'<', ..] => Vec::new(),
            b"&commat;" => b"@".to_vec(),
            b"&comma;" => b",".to_vec(),
            _ => vec![byte.unwrap_or(b' ')],
        }
    };
    escape.replace_all(text, decode).into_owned()
}

/// Base64 that holds neither a diff nor an archive, such as a PGP signature, is prose.
fn find_base64_diff(prose: &[u8]) -> Option<usize> {
    let block = pattern!(r"[A-Za-z0-9+/]{32,}(\r?\n[ \t>]*[A-Za-z0-9+/]+)*");
    let archive = pattern!(r"\A(\x1f\x8b\x08|\xfd7zXZ|PK\x03\x04|BZh[1-9]|\x28\xb5\x2f\xfd)");
    let matched = block.find_iter(prose).find(|matched| {
        let mut encoded = matched.as_bytes().to_vec();
        encoded.retain(|byte| !b"\r\n \t>".contains(byte));
        encoded.truncate(encoded.len() / 4 * 4);
        let mut decoded = STANDARD_NO_PAD.decode(encoded).unwrap_or_default();
        decoded.retain(|&byte| byte != 0);
        archive.is_match(&decoded) || find_diff_marker(&decoded).is_some()
    })?;
    Some(get_line_index(prose, matched.start()))
}
