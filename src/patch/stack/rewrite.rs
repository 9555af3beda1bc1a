//! Computes the new content of a stack's patch files and series. Files are identified by their
//! resolved paths, and series entries by their line numbers.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;

use super::install::FileUpdate;
use crate::bail_with_code;
use crate::patch::diff::{PatchAction, remove_entries, rewrite_file};
use crate::patch::{Patch, diff};
use crate::source::objects::Objects;
use crate::sys::user_file::resolve_path;

type PlannedPatch<'a> = (&'a diff::Patch, PatchAction);

/// `actions` has one item for each patch of `stack`. A dropped patch is removed from its series
/// or mailbox. A file that holds only dropped patches is deleted from a directory of patches, and
/// is otherwise left as it is.
pub fn compute_updates(
    objects: &Objects,
    stack: &[Patch],
    actions: &[PatchAction],
) -> Result<Vec<FileUpdate>> {
    let mut by_patch_file = BTreeMap::<PathBuf, Vec<PlannedPatch>>::new();
    let mut by_series = BTreeMap::<PathBuf, Vec<_>>::new();
    for (patch, &action) in stack.iter().zip(actions) {
        let Some(patch) = patch.as_diff() else { continue };
        by_patch_file.entry(resolve_path(&patch.origin)?).or_default().push((patch, action));
        if let Some(listing) = &patch.listing {
            by_series.entry(resolve_path(&listing.path)?).or_default().push((listing, action));
        }
    }
    let mut updates = Vec::new();
    for patches in by_patch_file.into_values() {
        updates.extend(compute_patch_file_update(objects, patches)?);
    }
    for entries in by_series.into_values() {
        updates.push(compute_series_update(&entries));
    }
    updates.retain(|update| update.old_content != update.new_content);
    Ok(updates)
}

fn compute_patch_file_update(
    objects: &Objects,
    mut patches: Vec<PlannedPatch>,
) -> Result<Option<FileUpdate>> {
    // Dropping a listed patch changes only its series.
    patches.retain(|(patch, action)| patch.listing.is_none() || *action != PatchAction::Drop);
    let has_only = |expected| patches.iter().all(|(_, action)| *action == expected);
    if has_only(PatchAction::Keep) {
        return Ok(None);
    } else if has_only(PatchAction::Drop) {
        let entry = patches.iter().find(|(patch, _)| patch.is_directory_entry);
        return Ok(entry.map(|(patch, _)| FileUpdate {
            path: patch.origin.clone(),
            old_content: Some(patch.file_content.to_vec()),
            new_content: None,
        }));
    }
    let first = patches[0].0;
    let are_in_file_order = patches.is_sorted_by(|(left, _), (right, _)| {
        left.messages[left.messages.len() - 1].end <= right.messages[0].start
    });
    if !are_in_file_order {
        bail_with_code!(
            BadInput,
            "cannot rewrite {}: the stack contains it more than once",
            first.origin.display()
        );
    }
    Ok(Some(FileUpdate {
        path: first.origin.clone(),
        old_content: Some(first.file_content.to_vec()),
        new_content: Some(rewrite_file(objects, &patches)?),
    }))
}

/// If the stack contains a series twice, an entry stays unless both occurrences are dropped.
fn compute_series_update(entries: &[(&diff::SeriesListing, PatchAction)]) -> FileUpdate {
    let mut is_dropped = BTreeMap::new();
    for (listing, action) in entries {
        *is_dropped.entry(listing.entry.line).or_insert(true) &= *action == PatchAction::Drop;
    }
    is_dropped.retain(|_, is_dropped| *is_dropped);
    let series = entries[0].0;
    FileUpdate {
        path: series.path.clone(),
        old_content: Some(series.file_content.to_vec()),
        new_content: Some(remove_entries(
            &series.file_content,
            &Vec::from_iter(is_dropped.into_keys()),
        )),
    }
}
