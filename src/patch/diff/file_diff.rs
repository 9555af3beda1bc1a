//! The section of a patch that changes one file.

use std::ops::Range;

use git2::{FileMode, Oid};

use super::binary::BinaryDiff;
use super::hunk::Hunk;
use super::reader::{ParseError, ParseResult};

/// The file before or after the patch.
#[derive(Clone, Debug, Default)]
pub struct FileVersion {
    /// The name as written, including its prefix; `None` if the file does not exist.
    pub name: Option<Vec<u8>>,
    pub mode: Option<FileMode>,
    /// The blob id from git's `index` line, which may be abbreviated.
    pub id: Option<String>,
    /// The binary diff that produces this version from the other.
    pub binary: Option<BinaryDiff>,
}

impl FileVersion {
    pub fn has_blob_id(&self, blob: Oid) -> bool {
        self.id.as_ref().is_some_and(|id| blob.to_string().starts_with(id))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ChangeKind {
    /// Both names refer to one file, even if they differ.
    #[default]
    Edit,
    Rename,
    Copy,
}

#[derive(Clone, Debug, Default)]
pub struct FileDiff {
    /// The line number of the header in the patch file.
    pub header_line: usize,
    /// The line after the header, where the hunks or the binary data start.
    pub body_line: usize,
    /// The line numbers of the complete section, including the `Index:` and `diff` lines above
    /// `header_line`.
    pub lines: Range<usize>,
    pub kind: ChangeKind,
    pub old: FileVersion,
    pub new: FileVersion,
    /// The number of leading directories to strip from the names, if the header determines it.
    pub strip_level: Option<usize>,
    pub hunks: Vec<Hunk>,
    pub is_saved_as_crlf: bool,
    /// Whether the new name was truncated at its first space, as GNU patch does.
    pub is_name_truncated: bool,
}

impl FileDiff {
    pub fn list_names(&self) -> impl Iterator<Item = &[u8]> {
        [&self.new, &self.old].into_iter().filter_map(|version| version.name.as_deref())
    }

    pub fn reverse(&mut self) -> ParseResult<()> {
        if self.kind == ChangeKind::Copy || self.new.binary.is_some() && self.old.binary.is_none() {
            return Err(self.create_error("a copy or a one-way binary diff cannot be reversed"));
        }
        std::mem::swap(&mut self.old, &mut self.new);
        for hunk in &mut self.hunks {
            hunk.reverse();
        }
        Ok(())
    }

    pub fn create_error(&self, cause: impl Into<String>) -> ParseError {
        ParseError { line: self.header_line, cause: cause.into() }
    }
}
