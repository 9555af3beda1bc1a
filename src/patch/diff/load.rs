//! Reads patch files from disk, with limits on their size and number.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::directory::list_patch_files;
use super::mail::{is_cover_letter, split_messages};
use super::parse::{Diff, looks_like_diff, parse_diff};
use super::reader::{ParseError, ParseResult, split_lines, strip_bom};
use super::series::parse_series;
use super::{Patch, SeriesListing};
use crate::bail_with_code;
use crate::model::error::Exit;

/// The size limit for one file, or for a series and all its patches together.
const MAX_BYTES: u64 = 64 << 20;
const MAX_PATCHES: usize = 10_000;

/// A file of a stack that cannot be read or parsed.
#[derive(Debug)]
pub struct InvalidPatch {
    pub name: String,
    pub error: anyhow::Error,
}

type LoadResult = Result<Patch, InvalidPatch>;

/// Reads a diff, a mailbox, a directory of those, or a quilt series (a file with `series` in its
/// name and no diff in it).
pub fn load_patches(path: &Path) -> Result<Vec<Patch>> {
    load_each_patch(path)?.into_iter().map(|patch| patch.map_err(|invalid| invalid.error)).collect()
}

/// Like [`load_patches`], but an invalid file in a series or a directory affects only its own item.
pub fn load_each_patch(path: &Path) -> Result<Vec<LoadResult>> {
    if path.is_dir() {
        let series = path.join("series");
        return if series.is_file() { load_each_patch(&series) } else { load_directory(path) };
    }
    let mut remaining_bytes = MAX_BYTES;
    let text = read_file(path, &mut remaining_bytes)?;
    if is_series_content(path, &text) {
        return load_series(path, &text, remaining_bytes);
    }
    Ok(parse_patches(path, &text)?.into_iter().map(Ok).collect())
}

fn load_directory(directory: &Path) -> Result<Vec<LoadResult>> {
    let name = directory.display();
    let files = match list_patch_files(directory) {
        Ok(files) if (1..=MAX_PATCHES).contains(&files.len()) => files,
        Ok(files) if files.is_empty() => bail_with_code!(
            BadInput,
            "{name} has no recipe.toml, no series, and no file named *.patch, *.diff, *.mbox or patch-*"
        ),
        Ok(_) => bail_with_code!(BadInput, "{name} is over the limit of {MAX_PATCHES} patches"),
        Err(error) => bail_with_code!(BadInput, "cannot read {name}: {error}"),
    };
    let mut remaining_bytes = MAX_BYTES;
    let mut results = Vec::new();
    for file in files {
        match read_file(&file, &mut remaining_bytes).and_then(|text| parse_patches(&file, &text)) {
            Ok(patches) => results.extend(
                patches.into_iter().map(|patch| Ok(Patch { is_directory_entry: true, ..patch })),
            ),
            Err(error) => {
                let name = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
                results.push(Err(InvalidPatch { name, error }));
            }
        }
    }
    Ok(results)
}

fn read_file(path: &Path, remaining_bytes: &mut u64) -> Result<Vec<u8>> {
    read_limited(path, remaining_bytes)
        .map_err(|cause| Exit::BadInput.to_error(format!("{}: {cause}", path.display())))
}

/// Parses `content`, a diff or a mailbox, as the file at `path`.
pub fn parse_patches(path: &Path, content: &[u8]) -> Result<Vec<Patch>> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let messages = parse_messages(strip_bom(content)).map_err(|error| error.with_path(path))?;
    let has_several = messages.len() > 1;
    let file_content = Arc::from(content);
    let create_patch = |(message, number): (ParsedMessage, usize)| Patch {
        name: if has_several { format!("{name}#{number}") } else { name.to_string() },
        origin: path.to_owned(),
        description: message.diff.description,
        files: message.diff.files,
        file_content: Arc::clone(&file_content),
        messages: vec![message.lines],
        listing: None,
        is_directory_entry: false,
        max_fuzz: 0,
    };
    Ok(messages.into_iter().zip(1..).map(create_patch).collect())
}

/// Parses `content` as the new content of the file that `original` was loaded from.
pub fn reparse_patches(original: &Patch, content: &[u8]) -> Result<Vec<Patch>> {
    match &original.listing {
        Some(listing) => Ok(vec![parse_listed_patch(&original.origin, content, listing.clone())?]),
        None => parse_patches(&original.origin, content),
    }
}

pub fn is_series(path: &Path) -> bool {
    has_series_name(path)
        && read_limited(path, &mut { MAX_BYTES }).is_ok_and(|text| is_series_content(path, &text))
}

fn is_series_content(path: &Path, text: &[u8]) -> bool {
    has_series_name(path) && !looks_like_diff(strip_bom(text))
}

fn has_series_name(path: &Path) -> bool {
    path.file_name().unwrap_or_default().to_string_lossy().contains("series")
}

/// Entries are relative to the directory of `path` even if it is a symbolic link, as in quilt.
fn load_series(path: &Path, content: &[u8], mut remaining_bytes: u64) -> Result<Vec<LoadResult>> {
    let entries = parse_series(content).map_err(|error| error.with_path(path))?;
    check_patch_count(entries.len(), "the series lists no patch")
        .map_err(|error| error.with_path(path))?;
    let file_content = Arc::from(content);
    let mut patches = Vec::new();
    for entry in entries {
        let origin = path.with_file_name(&entry.name);
        let name = entry.name.clone();
        let text = read_limited(&origin, &mut remaining_bytes).map_err(|cause| {
            ParseError { line: entry.line, cause: format!("{name}: {cause}") }.with_path(path)
        });
        let listing =
            SeriesListing { path: path.to_owned(), file_content: Arc::clone(&file_content), entry };
        let patch = text.and_then(|text| parse_listed_patch(&origin, &text, listing));
        patches.push(patch.map_err(|error| InvalidPatch { name, error }));
    }
    Ok(patches)
}

/// A file in a series is one patch, regardless of its number of messages.
fn parse_listed_patch(origin: &Path, content: &[u8], listing: SeriesListing) -> Result<Patch> {
    let mut parsed = parse_messages(strip_bom(content)).map_err(|error| error.with_path(origin))?;
    let description = std::mem::take(&mut parsed[0].diff.description);
    let messages = parsed.iter().map(|message| message.lines.clone()).collect();
    let mut files: Vec<_> = parsed.into_iter().flat_map(|message| message.diff.files).collect();
    if listing.entry.reversed {
        files.reverse();
        let reversed = files.iter_mut().try_for_each(|file| file.reverse());
        reversed.map_err(|error| error.with_path(origin))?;
    }
    Ok(Patch {
        name: listing.entry.name.clone(),
        origin: origin.to_owned(),
        description,
        files,
        file_content: content.into(),
        messages,
        listing: Some(listing),
        is_directory_entry: false,
        max_fuzz: 0,
    })
}

struct ParsedMessage {
    diff: Diff,
    /// Its line numbers, including those of the squashed messages above it.
    lines: Range<usize>,
}

/// Returns one item for each message that has a diff. Fails if there is none.
fn parse_messages(text: &[u8]) -> ParseResult<Vec<ParsedMessage>> {
    let mut diffs = Vec::new();
    let mut description = Vec::new();
    let mut squashed_start_line = None;
    for message in split_messages(text) {
        let diff = parse_diff(message.text, message.first_line)?;
        if diff.files.is_empty() && is_cover_letter(&diff.description) {
            continue;
        }
        // Squashed commits keep all their mail headers above one diff.
        description.extend(diff.description);
        if diff.files.is_empty() {
            squashed_start_line.get_or_insert(message.first_line);
            continue;
        }
        let start = squashed_start_line.take().unwrap_or(message.first_line);
        diffs.push(ParsedMessage {
            diff: Diff { description: std::mem::take(&mut description), files: diff.files },
            lines: start..message.first_line + split_lines(message.text).count(),
        });
    }
    if let Some(line) = squashed_start_line {
        let cause =
            "no diff found, so it changes nothing (a quilt series needs `series` in its name)";
        return Err(ParseError { line, cause: cause.into() });
    }
    check_patch_count(diffs.len(), "a cover letter alone changes nothing")?;
    Ok(diffs)
}

fn check_patch_count(patch_count: usize, cause_if_empty: &str) -> ParseResult<()> {
    let cause = match patch_count {
        0 => cause_if_empty.into(),
        1..=MAX_PATCHES => return Ok(()),
        _ => format!("over the limit of {MAX_PATCHES} patches"),
    };
    Err(ParseError { line: 1, cause })
}

fn read_limited(path: &Path, remaining_bytes: &mut u64) -> Result<Vec<u8>, String> {
    let mut text = Vec::new();
    // The limit is enforced while reading, because the length of a pipe is not known in advance.
    let length =
        File::open(path).and_then(|file| file.take(*remaining_bytes + 1).read_to_end(&mut text));
    let length = length.map_err(|error| format!("cannot read it: {error}"))?;
    if length as u64 > *remaining_bytes {
        *remaining_bytes = 0;
        return Err(format!("over the limit of {} MiB of patches", MAX_BYTES >> 20));
    }
    *remaining_bytes -= length as u64;
    match text[..] {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Err("the file is UTF-16; save it as UTF-8".into()),
        [0x1f, 0x8b, ..] | [0xfd, b'7', b'z', ..] => {
            Err("the file is compressed; decompress it".into())
        }
        _ => Ok(text),
    }
}
