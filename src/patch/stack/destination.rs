//! Resolves the `FILE` of `patch save`: a patch of the stack, or a new file.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::install::FileUpdate;
use crate::bail_with_code;
use crate::patch::Patch;
use crate::patch::diff::{append_entry, is_patch_file_name, is_valid_entry_name};
use crate::sys::user_file::{is_same_file, resolve_parent};

/// The index in `stack` of the patch at `file`, or `None` if `file` is new.
/// `FILE#2` is the second message of the mailbox `FILE`.
pub fn find_patch_index(stack: &[Patch], file: &Path) -> Result<Option<usize>> {
    let name = file.display();
    match find_patches_in_file(stack, file)[..] {
        [index] => return Ok(Some(index)),
        [_, second, ..] => {
            bail_with_code!(
                BadInput,
                "{name} holds several patches; name one, such as {}",
                stack[second].name()
            )
        }
        [] if file.exists() => {
            bail_with_code!(
                BadInput,
                "{name} exists and is not in this checkout's stack; choose a new name"
            )
        }
        [] => {}
    }
    let Some((mailbox, number)) = split_message_number(file) else { return Ok(None) };
    let indices = find_patches_in_file(stack, &mailbox);
    match indices[..] {
        [] => Ok(None),
        [_] => bail_with_code!(
            BadInput,
            "{} is one patch of the stack; omit #{number}",
            mailbox.display()
        ),
        _ if (1..=indices.len()).contains(&number) => Ok(Some(indices[number - 1])),
        _ => bail_with_code!(
            BadInput,
            "{} has no message {number}: it has {}",
            mailbox.display(),
            indices.len()
        ),
    }
}

fn find_patches_in_file(stack: &[Patch], file: &Path) -> Vec<usize> {
    let is_in_file = |index: &usize| {
        stack[*index].as_diff().is_some_and(|patch| is_same_file(&patch.origin, file))
    };
    (0..stack.len()).filter(is_in_file).collect()
}

fn split_message_number(file: &Path) -> Option<(PathBuf, usize)> {
    let (mailbox, number) = file.to_str()?.rsplit_once('#')?;
    Some((mailbox.into(), number.parse().ok()?))
}

/// Adds the new patch `file` to the series at the top of `stack`. Returns `None` if the stack
/// does not end with a series, or `file` is outside the directory of that series.
pub fn compute_series_addition(stack: &[Patch], file: &Path) -> Result<Option<FileUpdate>> {
    let last_patch = stack.last().and_then(Patch::as_diff);
    let Some(series) = last_patch.and_then(|patch| patch.listing.as_ref()) else { return Ok(None) };
    let directory = resolve_parent(&series.path)?.with_file_name("");
    let resolved_file = resolve_parent(file)?;
    // The second form covers a subdirectory that is a symbolic link to elsewhere.
    let Ok(relative) = resolved_file.strip_prefix(&directory).or(file.strip_prefix(&directory))
    else {
        return Ok(None);
    };
    if relative.starts_with("..") {
        return Ok(None);
    }
    let Some(name) = relative.to_str().filter(|name| is_valid_entry_name(name)) else {
        bail_with_code!(
            BadInput,
            "{} cannot list `{}`: an entry must be UTF-8, without whitespace or a leading `#`. Choose another name",
            series.path.display(),
            relative.display()
        );
    };
    Ok(Some(FileUpdate {
        path: series.path.clone(),
        old_content: Some(series.file_content.to_vec()),
        new_content: Some(append_entry(&series.file_content, name)),
    }))
}

/// Whether the new patch `file` joins `stack` by being in one of its directories. Fails if it would
/// not be the last patch.
pub fn joins_directory(stack: &[Patch], file: &Path) -> Result<bool> {
    let is_sibling = |patch: &Patch| {
        let entry = patch.as_diff().filter(|patch| patch.is_directory_entry);
        entry.is_some_and(|entry| {
            is_same_file(&entry.origin.with_file_name(""), &file.with_file_name(""))
        })
    };
    if !is_patch_file_name(file) || !stack.iter().any(is_sibling) {
        return Ok(false);
    }
    let last = &stack[stack.len() - 1];
    if !is_sibling(last)
        || last.as_diff().and_then(|last| last.origin.file_name()) > file.file_name()
    {
        bail_with_code!(
            BadInput,
            "{} would apply before {}, because a directory's patches apply in name order. Choose another name",
            file.display(),
            last.name()
        );
    }
    Ok(true)
}
