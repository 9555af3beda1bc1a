//! Computes the new content of one file: by applying hunks, by three-way merge, or from a binary
//! diff.

use std::borrow::Cow;

use anyhow::Result;
use git2::{ErrorCode, MergeFileInput, MergeFileOptions, MergeFileResult, ObjectType, Oid};

use super::binary::BinaryDiff;
use super::file_diff::{FileDiff, FileVersion};
use super::hunk::{Hunk, convert_line_endings};
use super::placement::{ContentResult, apply_hunks};
use super::reader::ParseError;
use super::report::{Mismatch, Placement};
use super::search::BlobState;
use crate::source::objects::Objects;

/// A shorter blob id is too likely to match an unrelated blob.
const MIN_BLOB_ID_DIGITS: usize = 7;

/// `blob` is `None` for a file that the patch creates.
pub fn patch_content(
    objects: &Objects,
    blob: Option<Oid>,
    file: &FileDiff,
    max_fuzz: usize,
) -> Result<ContentResult> {
    let current = blob.map(|blob| objects.read_blob(blob)).transpose()?.unwrap_or_default();
    let blob_state = match blob {
        None => BlobState::Unpatched,
        Some(blob) if file.old.has_blob_id(blob) => BlobState::Unpatched,
        Some(blob) if file.new.has_blob_id(blob) => BlobState::Patched,
        Some(_) => BlobState::Unknown,
    };
    if let Some(binary) = &file.new.binary {
        return patch_binary(&current, binary, blob_state, file);
    }
    match patch_text(&current, file, blob_state, max_fuzz)? {
        ContentResult::Failed(mismatch) => {
            Ok(apply_by_merge(objects, &current, file)?.unwrap_or(ContentResult::Failed(mismatch)))
        }
        // In a patch saved with CRLF, only the blob id shows whether a new file has CRLF itself.
        ContentResult::Changed(content, notes) if blob.is_none() && file.is_saved_as_crlf => {
            let crlf_content = convert_line_endings(&content, b"\r\n");
            Ok(ContentResult::Changed(
                if matches_blob_id(&file.new, &crlf_content)? { crlf_content } else { content },
                notes,
            ))
        }
        result => Ok(result),
    }
}

fn patch_binary(
    current: &[u8],
    binary: &BinaryDiff,
    blob_state: BlobState,
    file: &FileDiff,
) -> Result<ContentResult> {
    Ok(match blob_state {
        BlobState::Patched => ContentResult::AlreadyApplied,
        BlobState::Unknown => ContentResult::Failed(Mismatch::for_entire_file(
            "the binary file does not match the old blob id of the patch",
        )),
        BlobState::Unpatched => match binary.apply(current) {
            Some(content) if file.new.name.is_none() || matches_blob_id(&file.new, &content)? => {
                ContentResult::Changed(content, Vec::new())
            }
            _ => {
                Err(file
                    .create_error("the binary diff does not produce the blob on its index line"))?
            }
        },
    })
}

fn matches_blob_id(version: &FileVersion, content: &[u8]) -> Result<bool> {
    Ok(version.has_blob_id(Oid::hash_object(ObjectType::Blob, content)?))
}

fn patch_text(
    current: &[u8],
    file: &FileDiff,
    blob_state: BlobState,
    max_fuzz: usize,
) -> Result<ContentResult, ParseError> {
    let hunks = match_line_endings(current, &file.hunks);
    let mut result = apply_hunks(current, &hunks, blob_state, max_fuzz).map_err(|_| {
        file.create_error(
            "over the limit for searching so repetitive a file; correct the line numbers",
        )
    })?;
    if let (ContentResult::Changed(_, notes), Cow::Owned(_)) = (&mut result, hunks) {
        notes.push(Placement::LineEndings);
    }
    Ok(result)
}

/// Converts `hunks` to the line ending of `content`. Hunks with both LF and CRLF change line
/// endings on purpose, so they are not converted.
fn match_line_endings<'a>(content: &[u8], hunks: &'a [Hunk]) -> Cow<'a, [Hunk]> {
    let sides = hunks.iter().flat_map(|hunk| [&hunk.old.text[..], &hunk.new.text[..]]);
    match (detect_line_ending([content].into_iter()), detect_line_ending(sides)) {
        (Some(ending), Some(hunk_ending)) if ending != hunk_ending => {
            hunks.iter().map(|hunk| hunk.convert_line_endings(ending)).collect()
        }
        _ => Cow::Borrowed(hunks),
    }
}

/// Returns `None` if `texts` have no line ending, or both LF and CRLF.
pub fn detect_line_ending<'a>(texts: impl Iterator<Item = &'a [u8]>) -> Option<&'static [u8]> {
    let mut newline_count = 0;
    let mut crlf_count = 0;
    for text in texts {
        newline_count += memchr::memchr_iter(b'\n', text).count();
        crlf_count += memchr::memmem::find_iter(text, b"\r\n").count();
    }
    if newline_count == 0 {
        None
    } else if crlf_count == 0 {
        Some(b"\n")
    } else {
        (crlf_count == newline_count).then_some(b"\r\n")
    }
}

fn apply_by_merge(
    objects: &Objects,
    current: &[u8],
    file: &FileDiff,
) -> Result<Option<ContentResult>> {
    let Some(base) = read_base_content(objects, &file.old)? else { return Ok(None) };
    let ContentResult::Changed(theirs, notes) = patch_text(&base, file, BlobState::Unpatched, 0)?
    else {
        return Ok(None);
    };
    let merge_result = merge_contents([&base, current, &theirs])?;
    Ok(merge_result.is_automergeable().then(|| match merge_result.content() {
        content if content == current => ContentResult::AlreadyApplied,
        content => {
            ContentResult::Changed(content.to_vec(), [notes, vec![Placement::Merged]].concat())
        }
    }))
}

fn read_base_content(objects: &Objects, old: &FileVersion) -> Result<Option<Vec<u8>>> {
    // A longer id is from a SHA-256 repository, and cannot be in this object database.
    let Some(id) = old.id.as_ref().filter(|id| (MIN_BLOB_ID_DIGITS..=40).contains(&id.len()))
    else {
        return Ok(None);
    };
    match objects.get_repository().find_object_by_prefix(id, None) {
        Ok(object) => Ok(object.as_blob().map(|blob| blob.content().to_vec())),
        Err(error) if matches!(error.code(), ErrorCode::NotFound | ErrorCode::Ambiguous) => {
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}

/// Merges `versions` (base, revision, patch), and writes conflict markers where they conflict.
pub fn merge_contents(versions: [&[u8]; 3]) -> Result<MergeFileResult> {
    let [base, ours, theirs] = versions.map(|content| {
        let mut input = MergeFileInput::new();
        input.content(content);
        input
    });
    let mut options = MergeFileOptions::new();
    options.our_label("revision")?.ancestor_label("base")?.their_label("patch")?.style_diff3(true);
    Ok(git2::merge_file(&base, &ours, &theirs, Some(&mut options))?)
}
