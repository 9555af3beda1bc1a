//! Parses patch files in the common formats, and applies them to trees in the object database.
//!
//! `load` builds a [`Patch`] through `series` or `mail`, and then `parse`. `apply` resolves its
//! file names with `paths`, and computes each new file with `file_outcome` and `content`. `rebase`
//! and `rewrite` port it to another revision.

mod apply;
mod binary;
mod content;
mod directory;
mod embedded;
mod file_diff;
mod file_outcome;
mod header;
mod hunk;
mod load;
mod mail;
mod names;
mod parse;
mod paths;
mod pending_tree;
mod placement;
mod reader;
mod rebase;
mod report;
mod rewrite;
mod search;
mod series;
mod text;
mod upstream;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

pub use apply::{ApplyResult, apply_in_stack, apply_partially, apply_patch};
pub use directory::{is_patch_file_name, list_patch_files};
pub use load::{InvalidPatch, is_series, load_each_patch, load_patches, parse_patches};
pub use rebase::{RebaseOutcome, rebase_tree};
pub use report::{Conflict, Placement, PlacementNote, find_max_fuzz};
pub use rewrite::{PatchAction, TargetTrees, rewrite_file};
pub use series::{SeriesEntry, append_entry, is_valid_entry_name, remove_entries};
pub use upstream::is_news_path;

#[derive(Clone, Debug)]
pub struct Patch {
    /// As in the series, or the file's name; `name#2` is the second patch of a mailbox.
    pub name: String,
    /// The file that holds the diff.
    pub origin: PathBuf,
    /// The text above the diff, including mail headers, in its original encoding.
    pub description: Vec<u8>,
    /// Already reversed if the series entry has `-R`.
    files: Vec<file_diff::FileDiff>,
    /// The content of `origin` when it was read.
    pub file_content: Arc<[u8]>,
    /// The line numbers of each of its messages in `origin`. Only a mailbox that is listed in a
    /// series has several.
    pub messages: Vec<Range<usize>>,
    pub listing: Option<SeriesListing>,
    /// Whether it is in the stack because `origin` is in a directory of patches.
    pub is_directory_entry: bool,
    /// The number of context lines at each end of a hunk that need not match.
    pub max_fuzz: usize,
}

/// The series entry that a patch was loaded from.
#[derive(Clone, Debug)]
pub struct SeriesListing {
    pub path: PathBuf,
    /// The content of the series at `path` when it was read.
    pub file_content: Arc<[u8]>,
    pub entry: SeriesEntry,
}

impl Patch {
    /// Whether this patch changes the file of `conflict`.
    pub fn changes_file_of(&self, conflict: &Conflict) -> bool {
        self.list_sections_for(conflict).next().is_some()
    }

    /// Whether this patch adds the file or the line that `conflict` lacks.
    pub fn supplies_missing_part(&self, conflict: &Conflict) -> bool {
        self.list_sections_for(conflict).any(|section| {
            let mut added_lines = section.hunks.iter().flat_map(hunk::Hunk::list_added_lines);
            section.old.name.is_none()
                || added_lines.any(|line| Some(line) == conflict.missing_line.as_deref())
        })
    }

    fn list_sections_for(&self, conflict: &Conflict) -> impl Iterator<Item = &file_diff::FileDiff> {
        let is_file = |name| paths::as_path(name).ends_with(&conflict.file);
        self.files.iter().filter(move |section| section.list_names().any(is_file))
    }

    fn is_reversed(&self) -> bool {
        self.listing.as_ref().is_some_and(|listing| listing.entry.reversed)
    }
}
