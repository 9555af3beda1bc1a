//! Reads the diff of one file: git's header if there is one, the two names, then the body.

use git2::FileMode;

use super::binary::BinaryDiff;
use super::file_diff::{ChangeKind, FileDiff};
use super::hunk::{Hunk, HunkSide};
use super::names;
use super::names::MAX_NAME_BYTES;
use super::reader::{ParseResult, Reader, pattern};

const EMPTY_BLOB_ID: &str = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391";

pub fn is_at_file_header(reader: &Reader) -> bool {
    reader.starts_with("diff --git ") || is_at_file_names(reader)
}

fn is_at_file_names(reader: &Reader) -> bool {
    reader.starts_with("--- ") && reader.peek_next().starts_with("+++ ")
}

pub fn read_file_diff(reader: &mut Reader) -> ParseResult<FileDiff> {
    let is_saved_as_crlf = reader.get_raw_line().ends_with(b"\r\n");
    let mut file =
        FileDiff { header_line: reader.line_number, is_saved_as_crlf, ..FileDiff::default() };
    if let Some(name_pair) = reader.consume_line("diff --git ") {
        read_git_header(reader, name_pair, &mut file)?;
    }
    file.body_line = reader.line_number;
    if is_at_file_names(reader) {
        read_text_diff(reader, &mut file)?;
    } else if reader.consume_line("GIT binary patch").is_some() {
        file.new.binary = BinaryDiff::read(reader)?;
        file.old.binary = BinaryDiff::read(reader)?;
        if file.new.binary.is_none() || file.new.id.is_none() {
            return Err(file.create_error("the binary diff is missing its data or its index line"));
        }
    } else if reader.starts_with("Binary files ") {
        return Err(
            reader.create_error("the binary file's content is missing; use git diff --binary")
        );
    } else if !needs_no_body(&file) {
        return Err(
            file.create_error("the header is followed by no hunk; the patch may be truncated")
        );
    }
    file.lines = file.header_line..reader.line_number;
    let name_count = file.list_names().count();
    if name_count == 0 || name_count == 1 && file.kind != ChangeKind::Edit {
        return Err(file.create_error("cannot determine the file name from the header"));
    }
    if let Some(cause) = file.list_names().find_map(names::find_name_error) {
        return Err(file.create_error(cause));
    }
    Ok(file)
}

fn needs_no_body(file: &FileDiff) -> bool {
    let is_empty =
        |id: &Option<String>| id.as_ref().is_some_and(|id| EMPTY_BLOB_ID.starts_with(id));
    match (&file.old.name, &file.new.name) {
        (None, _) => is_empty(&file.new.id),
        (_, None) => is_empty(&file.old.id),
        _ => {
            file.old.id == file.new.id
                && (file.kind != ChangeKind::Edit || file.old.mode != file.new.mode)
        }
    }
}

fn read_git_header(reader: &mut Reader, name_pair: &[u8], file: &mut FileDiff) -> ParseResult<()> {
    if name_pair.len() > 2 * MAX_NAME_BYTES {
        return Err(
            file.create_error(format!("a name is over the limit of {MAX_NAME_BYTES} bytes"))
        );
    }
    if let Some((old, new, strip_level)) = names::parse_git_name_pair(name_pair) {
        file.old.name = Some(old);
        file.new.name = Some(new);
        file.strip_level = Some(strip_level);
    }
    let header_pattern = pattern!(
        r"^((?:old|new|new file|deleted file) mode|(?:rename|copy) (?:from|to)|(?:(?:dis)?similarity )?index) (.*)"
    );
    while let Some(captures) = header_pattern.captures(reader.get_line()) {
        let (_, [key, value]) = captures.extract();
        match key {
            b"old mode" => file.old.mode = Some(parse_mode(reader, value)?),
            b"new mode" => file.new.mode = Some(parse_mode(reader, value)?),
            b"deleted file mode" => {
                file.old.mode = Some(parse_mode(reader, value)?);
                file.new.name = None;
            }
            b"new file mode" => {
                file.new.mode = Some(parse_mode(reader, value)?);
                file.old.name = None;
            }
            b"index" => parse_index_line(reader, value, file)?,
            b"similarity index" | b"dissimilarity index" => {}
            _ => {
                file.kind =
                    if key.starts_with(b"copy") { ChangeKind::Copy } else { ChangeKind::Rename };
                let version = if key.ends_with(b"from") { &mut file.old } else { &mut file.new };
                version.name = Some(parse_name_and_date(reader, value)?.0);
                file.strip_level = Some(0);
            }
        }
        reader.advance();
    }
    Ok(())
}

fn parse_index_line(reader: &Reader, value: &[u8], file: &mut FileDiff) -> ParseResult<()> {
    let captures =
        pattern!(r"^([0-9a-f]{4,64})\.\.([0-9a-f]{4,64})(?: (\d+))?\s*$").captures(value);
    let captures = captures.ok_or_else(|| reader.create_error("malformed index line"))?;
    file.old.id = Some(String::from_utf8_lossy(&captures[1]).into());
    file.new.id = Some(String::from_utf8_lossy(&captures[2]).into());
    if let Some(unchanged_mode) = captures.get(3) {
        file.old.mode = Some(parse_mode(reader, unchanged_mode.as_bytes())?);
        file.new.mode = file.old.mode;
    }
    Ok(())
}

fn parse_mode(reader: &Reader, value: &[u8]) -> ParseResult<FileMode> {
    match value.trim_ascii() {
        b"100644" | b"100664" => Ok(FileMode::Blob),
        b"100755" => Ok(FileMode::BlobExecutable),
        b"120000" => Ok(FileMode::Link),
        other => Err(reader.create_error(format!(
            "mode {} is not the mode of a regular file or a symbolic link",
            other.escape_ascii()
        ))),
    }
}

fn parse_name_and_date<'a>(reader: &Reader, field: &'a [u8]) -> ParseResult<(Vec<u8>, &'a [u8])> {
    names::parse_name_and_date(field).ok_or_else(|| reader.create_error("malformed quoted name"))
}

fn read_text_diff(reader: &mut Reader, file: &mut FileDiff) -> ParseResult<()> {
    let (old_name, old_date) = parse_name_and_date(reader, &reader.get_line()[4..])?;
    reader.advance();
    let (mut new_name, new_date) = parse_name_and_date(reader, &reader.get_line()[4..])?;
    // Distributions build with GNU patch, which ends a name at a space unless a tab follows.
    let is_plain_creation = old_name == b"/dev/null" && file.strip_level.is_none();
    let is_undelimited = new_date.is_empty() && !reader.starts_with("+++ \"");
    if is_plain_creation
        && is_undelimited
        && let Some(space) = memchr::memchr(b' ', &new_name)
    {
        new_name.truncate(space);
        file.is_name_truncated = true;
    }
    reader.advance();
    file.body_line = reader.line_number;
    while reader.starts_with("@@ ") {
        file.hunks.push(Hunk::read(reader, file.is_saved_as_crlf)?);
    }
    let Some(first) = file.hunks.first() else {
        // libgit2 writes the two names even for an empty file.
        if needs_no_body(file) {
            return Ok(());
        }
        return Err(reader.create_error("expected a hunk that starts with `@@ `"));
    };
    if file.kind != ChangeKind::Edit {
        return Ok(());
    }
    let get_name_if_present = |name: Vec<u8>, date: &[u8], side: &HunkSide| {
        let is_missing =
            name == b"/dev/null" || names::is_epoch(date) && side.start + side.line_count == 0;
        (!is_missing).then_some(name)
    };
    file.old.name = get_name_if_present(old_name, old_date, &first.old);
    file.new.name = get_name_if_present(new_name, new_date, &first.new);
    if file.old.name.is_none() && (file.hunks.len() > 1 || first.old.line_count > 0)
        || file.new.name.is_none() && (file.hunks.len() > 1 || first.new.line_count > 0)
    {
        return Err(
            file.create_error("the hunk has lines on the side where the file does not exist")
        );
    }
    if file.strip_level.is_none() && has_standard_prefixes(file) {
        file.strip_level = Some(1);
    }
    Ok(())
}

fn has_standard_prefixes(file: &FileDiff) -> bool {
    let stripped_names: Vec<_> = file.list_names().map(names::strip_first_component).collect();
    file.list_names().all(|name| name.starts_with(b"a/") || name.starts_with(b"b/"))
        && stripped_names.first() == stripped_names.last()
}
