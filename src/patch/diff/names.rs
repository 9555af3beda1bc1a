//! Parses and validates the file names in diff headers.

use super::reader::pattern;

pub const MAX_NAME_BYTES: usize = 4096;
const MAX_DEPTH: usize = 64;

/// Splits the rest of a `---` or `+++` line into the name and the date after it.
pub fn parse_name_and_date(field: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    if field.starts_with(b"\"") {
        return parse_quoted_name(field);
    }
    // A tab ends the name, unless copying and pasting has converted it to spaces.
    let end = pattern!(r"\t| +\d{4}-\d\d-\d\d \d\d:| +$").find(field);
    let (name, date) = field.split_at(end.map_or(field.len(), |end| end.start()));
    Some((name.to_vec(), date))
}

/// `diff -N` gives a missing file the Unix epoch as its timestamp, in local time.
pub fn is_epoch(date: &[u8]) -> bool {
    pattern!(r"^\s*(1970-01-01|1969-12-31|Thu Jan +1 .* 1970|Wed Dec 31 .* 1969)").is_match(date)
}

/// Returns the two names of a `diff --git` line and their strip level, if they refer to one file.
pub fn parse_git_name_pair(field: &[u8]) -> Option<(Vec<u8>, Vec<u8>, usize)> {
    // Spaces are not quoted, so the names are split at the space where both refer to the same path.
    memchr::memchr_iter(b' ', field).find_map(|space| {
        let old = parse_name_and_date(&field[..space])?.0;
        let new = parse_name_and_date(&field[space + 1..])?.0;
        let is_same_when_stripped = strip_first_component(&old).is_some()
            && strip_first_component(&old) == strip_first_component(&new);
        let strip_level = usize::from(old != new);
        (old == new || is_same_when_stripped).then_some((old, new, strip_level))
    })
}

pub fn strip_first_component(name: &[u8]) -> Option<&[u8]> {
    Some(&name[memchr::memchr(b'/', name)? + 1..])
}

pub fn split_components(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    name.split(|&byte| byte == b'/').filter(|component| !component.is_empty())
}

/// Whether `name` is absolute or contains `..` after its first `strip_count` components. As for
/// GNU patch, a leading slash counts as one.
pub fn escapes_tree(name: &[u8], strip_count: usize) -> bool {
    let is_absolute = name.starts_with(b"/");
    let Some(strip_count) = strip_count.checked_sub(usize::from(is_absolute)) else { return true };
    split_components(name).skip(strip_count).any(|component| component == b"..")
}

/// Returns the error message if `name` is not allowed in a patch.
pub fn find_name_error(name: &[u8]) -> Option<String> {
    if name.len() > MAX_NAME_BYTES || split_components(name).count() > MAX_DEPTH {
        return Some(format!(
            "a name is over the limit of {MAX_NAME_BYTES} bytes or {MAX_DEPTH} directories"
        ));
    }
    let cause = if split_components(name).any(|component| component.eq_ignore_ascii_case(b".git")) {
        "is inside .git"
    } else if name.is_empty() || name.ends_with(b"/") || name.contains(&0) {
        "is not a file name"
    } else {
        return None;
    };
    Some(format!("`{}` {cause}", String::from_utf8_lossy(name)))
}

/// Parses a name quoted as a C string. Returns it and the rest of `field`.
fn parse_quoted_name(field: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut name = Vec::new();
    let mut rest = &field[1..];
    loop {
        let (byte, remainder) = match rest {
            [b'"', remainder @ ..] => return Some((name, remainder)),
            [
                b'\\',
                high @ b'0'..=b'3',
                middle @ b'0'..=b'7',
                low @ b'0'..=b'7',
                remainder @ ..,
            ] => ((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'), remainder),
            [b'\\', letter, remainder @ ..] => {
                (b"\x07\x08\t\n\x0b\x0c\r\"\\"[memchr::memchr(*letter, b"abtnvfr\"\\")?], remainder)
            }
            [byte, remainder @ ..] => (*byte, remainder),
            [] => return None,
        };
        name.push(byte);
        rest = remainder;
    }
}
