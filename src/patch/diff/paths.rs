//! Resolves the file names in a patch to paths in a tree.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Patch;
use super::file_diff::{ChangeKind, FileDiff};
use super::names::{escapes_tree, split_components, strip_first_component};
use super::pending_tree::PendingTree;

#[derive(Clone, Copy)]
pub enum StripLevel {
    /// As in `patch -pN`, where `.` counts as a directory.
    Explicit(usize),
    /// Applies to the files whose header does not determine a strip level.
    Inferred(usize),
}

impl StripLevel {
    fn get_explicit_count(self) -> usize {
        if let Self::Explicit(level) = self { level } else { 0 }
    }
}

/// `from` and `to` differ only for a rename or a copy.
#[derive(Clone)]
pub struct FilePaths {
    pub from: PathBuf,
    pub to: PathBuf,
}

impl FilePaths {
    pub fn contains(&self, path: &Path) -> bool {
        self.from == path || self.to == path
    }
}

/// Returns the level from the series, or else the unique level with the highest score in the tree.
pub fn determine_strip_level(pending_tree: &PendingTree, patch: &Patch) -> Result<StripLevel> {
    if let Some(listing) = &patch.listing {
        return Ok(StripLevel::Explicit(listing.entry.strip_level));
    }
    let files: Vec<_> = patch.files.iter().filter(|file| file.strip_level.is_none()).collect();
    let mut max_level = usize::MAX;
    for file in &files {
        max_level = max_level.min(compute_max_strip_level(pending_tree, file)?);
    }
    if files.is_empty() || max_level == 0 {
        return Ok(StripLevel::Inferred(0));
    }
    let mut scores = Vec::new();
    for level in 0..=max_level {
        scores.push(score_strip_level(pending_tree, &files, level)?);
    }
    let best_levels: Vec<_> =
        (0..=max_level).filter(|&level| Some(&scores[level]) == scores.iter().max()).collect();
    match best_levels[..] {
        [level] => Ok(StripLevel::Inferred(level)),
        _ => Err(files[0].create_error(format!(
            "cannot tell whether its paths need -p{} or -p{}; \
             give them a/ and b/ prefixes, or list the patch in a series with -pN",
            best_levels[0], best_levels[1]
        )))?,
    }
}

/// Returns the maximum strip level for `file`. A top-level directory of the tree that is in both
/// names is never stripped; otherwise a missing `Doc/README.rst` would resolve to `README.rst`.
fn compute_max_strip_level(pending_tree: &PendingTree, file: &FileDiff) -> Result<usize> {
    let mut max_level = 0;
    for name in file.list_names().filter(|name| !escapes_tree(name, 0)) {
        let components: Vec<_> =
            split_components(name).filter(|&component| component != b".").collect();
        let mut level = 0;
        while level + 1 < components.len()
            && pending_tree.find_base_directory(as_path(components[level]))?.is_none()
        {
            level += 1;
        }
        max_level = max_level.max(level);
    }
    Ok(max_level)
}

/// Scores `level` by three counts, most significant first: files that exist, top-level directories
/// that exist, and pairs of names that differ only in their first directory.
fn score_strip_level(
    pending_tree: &PendingTree,
    files: &[&FileDiff],
    level: usize,
) -> Result<[usize; 3]> {
    let mut score = [0; 3];
    for file in files {
        let mut file_exists = false;
        let mut top_directory_exists = false;
        for path in
            file.list_names().filter_map(|name| strip_name(name, StripLevel::Inferred(level)))
        {
            file_exists |= file.old.name.is_some() && pending_tree.get_entry(&path)?.is_some();
            top_directory_exists |= pending_tree
                .find_base_directory(&path.components().take(1).collect::<PathBuf>())?
                .is_some();
        }
        let name_pair = file.old.name.as_ref().zip(file.new.name.as_ref());
        let differs_in_first_directory = name_pair.is_some_and(|(old, new)| {
            old != new && strip_first_component(old) == strip_first_component(new)
        });
        for (total, is_satisfied) in score.iter_mut().zip([
            file_exists,
            top_directory_exists,
            differs_in_first_directory && level == 1,
        ]) {
            *total += usize::from(is_satisfied);
        }
    }
    Ok(score)
}

pub fn resolve_paths(
    pending_tree: &PendingTree,
    file: &FileDiff,
    strip_level: StripLevel,
) -> Result<FilePaths> {
    let strip_level = match strip_level {
        // Git writes no prefix on its `rename` and `copy` lines.
        StripLevel::Explicit(level) if file.kind != ChangeKind::Edit => {
            StripLevel::Explicit(level.saturating_sub(1))
        }
        StripLevel::Explicit(_) => strip_level,
        StripLevel::Inferred(level) => StripLevel::Inferred(file.strip_level.unwrap_or(level)),
    };
    let paths: Vec<_> =
        file.list_names().filter_map(|name| strip_name(name, strip_level)).collect();
    let path = match (file.kind, &paths[..]) {
        (ChangeKind::Edit, [path]) => path,
        (ChangeKind::Edit, [new, old]) if new == old || pending_tree.get_entry(old)?.is_none() => {
            new
        }
        (ChangeKind::Edit, [new, old]) if pending_tree.get_entry(new)?.is_none() => old,
        (ChangeKind::Edit, [new, old]) => Err(file.create_error(format!(
            "both {} and {} exist; name the one to patch on both lines",
            old.display(),
            new.display()
        )))?,
        (_, [to, from]) => return Ok(FilePaths { from: from.clone(), to: to.clone() }),
        _ => Err(file.create_error(describe_unusable_name(file, strip_level)))?,
    };
    Ok(FilePaths { from: path.clone(), to: path.clone() })
}

fn describe_unusable_name(file: &FileDiff, strip_level: StripLevel) -> String {
    match file.list_names().find(|name| escapes_tree(name, strip_level.get_explicit_count())) {
        Some(name) => format!(
            "`{}` reaches outside the tree; generate the diff with paths inside it",
            String::from_utf8_lossy(name)
        ),
        None => "stripping the prefix leaves an empty name; check -pN in the series".to_owned(),
    }
}

/// Returns `None` for a name that is then empty or outside the tree. The other name of the file may
/// still be usable, as after `diff -ru ../pristine .`.
fn strip_name(name: &[u8], strip_level: StripLevel) -> Option<PathBuf> {
    if escapes_tree(name, strip_level.get_explicit_count()) {
        return None;
    }
    let (given_level, inferred_level) = match strip_level {
        StripLevel::Explicit(level) => (level - usize::from(name.starts_with(b"/")), 0),
        StripLevel::Inferred(level) => (0, level),
    };
    let components = split_components(name)
        .skip(given_level)
        .filter(|&component| component != b".")
        .skip(inferred_level);
    Some(components.map(as_path).collect::<PathBuf>()).filter(|path| !path.as_os_str().is_empty())
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
