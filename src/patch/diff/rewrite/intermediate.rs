//! Decides which version of a file a section has to produce when later sections of the same patch
//! change that file again, as the messages of a mailbox may.

use anyhow::Result;

use crate::patch::diff::apply::FileChange;
use crate::patch::diff::content::merge_contents;
use crate::source::objects::{Entry, Objects};

/// A file's entry, or `None` if it does not exist.
type Version = Option<Entry>;

/// `section` and `later_sections` are the changes that the original patch made. `current` is the
/// input of `section` now, and `result` is what the last of `later_sections` has to produce.
/// Returns `None` if neither direction merges, so that a later section has to take the change.
pub fn compute_intermediate_version(
    objects: &Objects,
    section: &FileChange,
    later_sections: &[&FileChange],
    current: Version,
    result: Version,
) -> Result<Option<Version>> {
    let forward = merge_versions(objects, section.before, section.after, current)?;
    let mut backward = result;
    for later in later_sections.iter().rev() {
        let reverted = merge_versions(objects, later.after, later.before, backward)?;
        match reverted {
            Some(version) if later.paths.from == later.paths.to => backward = version,
            _ => return Ok(forward),
        }
    }
    // Only an edit of this section's own lines belongs here; any other goes to a later section.
    let has_original_change =
        merge_versions(objects, section.before, section.after, backward)? == Some(backward);
    if has_original_change && forward.is_some() {
        return Ok(forward);
    }
    Ok(Some(backward))
}

/// Applies the change from `base` to `changed` onto `target`. Returns `None` on a conflict.
fn merge_versions(
    objects: &Objects,
    base: Version,
    changed: Version,
    target: Version,
) -> Result<Option<Version>> {
    if target == base || target == changed {
        return Ok(Some(changed));
    }
    let (Some(base), Some(changed), Some(target)) = (base, changed, target) else {
        return Ok(None);
    };
    let contents = [
        objects.read_blob(base.blob)?,
        objects.read_blob(target.blob)?,
        objects.read_blob(changed.blob)?,
    ];
    if contents.iter().any(|content| content.contains(&0)) {
        return Ok(None);
    }
    let merged = merge_contents(contents.each_ref().map(Vec::as_slice))?;
    if !merged.is_automergeable() {
        return Ok(None);
    }
    let mode = if changed.mode == base.mode { target.mode } else { changed.mode };
    Ok(Some(Some(objects.write_blob(merged.content(), mode)?)))
}
