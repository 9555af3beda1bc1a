//! Applies the difference between two trees to a third, by three-way merge.

use std::path::PathBuf;

use anyhow::Result;
use git2::{FileMode, IndexConflict, IndexEntry, Oid};

use super::content::merge_contents;
use super::paths::as_path;
use crate::source::objects::{Changes, Entry, Objects};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RebaseOutcome {
    Clean(Oid),
    Upstream,
    /// In `tree`, the text files among `files` have conflict markers, and the binary files have the
    /// patch's version.
    Conflicted {
        tree: Oid,
        files: Vec<PathBuf>,
    },
}

/// `patched` is `base` with one patch applied. Renamed files are followed.
pub fn rebase_tree(objects: &Objects, base: Oid, patched: Oid, onto: Oid) -> Result<RebaseOutcome> {
    let repo = objects.get_repository();
    let [ancestor, ours, theirs] = [base, onto, patched].map(|tree| repo.find_tree(tree));
    let mut index = repo.merge_trees(&ancestor?, &ours?, &theirs?, None)?;
    let mut conflicted_files = Changes::new();
    for conflict in index.conflicts()? {
        let conflict = conflict?;
        let sides = [&conflict.their, &conflict.our, &conflict.ancestor];
        if let Some(side) = sides.into_iter().flatten().next() {
            conflicted_files
                .insert(as_path(&side.path).to_owned(), write_conflicted_file(objects, &conflict)?);
        }
    }
    for path in conflicted_files.keys() {
        index.remove_path(path)?;
    }
    let tree = objects.apply_changes(index.write_tree_to(repo)?, &conflicted_files)?;
    Ok(if !conflicted_files.is_empty() {
        RebaseOutcome::Conflicted { tree, files: conflicted_files.into_keys().collect() }
    } else if tree == onto {
        RebaseOutcome::Upstream
    } else {
        RebaseOutcome::Clean(tree)
    })
}

/// A side without the file is merged as empty, so that a deletion appears between the markers.
fn write_conflicted_file(objects: &Objects, conflict: &IndexConflict) -> Result<Option<Entry>> {
    let Some(preferred_side) = conflict.their.as_ref().or(conflict.our.as_ref()) else {
        return Ok(None);
    };
    let read_content = |side: &Option<IndexEntry>| {
        side.as_ref().map_or(Ok(Vec::new()), |side| objects.read_blob(side.id))
    };
    let versions = [
        read_content(&conflict.ancestor)?,
        read_content(&conflict.our)?,
        read_content(&conflict.their)?,
    ];
    let mode = [FileMode::BlobExecutable, FileMode::Link]
        .into_iter()
        .find(|&mode| u32::from(mode) == preferred_side.mode);
    let mode = mode.unwrap_or(FileMode::Blob);
    if mode == FileMode::Link || versions.iter().any(|version| version.contains(&0)) {
        return Ok(Some(Entry { blob: preferred_side.id, mode }));
    }
    let merged = merge_contents(versions.each_ref().map(Vec::as_slice))?;
    Ok(Some(objects.write_blob(merged.content(), mode)?))
}
