use std::path::PathBuf;

use anyhow::Result;
use cpatch::model::error::Exit;
use cpatch::patch::diff::{ApplyResult, Conflict, Patch, apply_patch, load_patches};
use cpatch::source::objects::Objects;
use git2::{FileMode, Oid};
use tempfile::TempDir;

/// Turns [`BASE_FILES`] into [`PATCHED_FILES`].
pub const EDIT_DIFF: &str = "--- a/Lib/x.py\n+++ b/Lib/x.py\n@@ -1,3 +1,3 @@\n a\n-b\n+B\n c\n";
pub const BASE_FILES: &[(&str, &str)] = &[("Lib/x.py", "a\nb\nc\n")];
pub const PATCHED_FILES: &[(&str, &str)] = &[("Lib/x.py", "a\nB\nc\n")];

pub struct Fixture {
    temp_directory: TempDir,
    pub objects: Objects,
}

impl Fixture {
    pub fn new() -> Self {
        let temp_directory = tempfile::tempdir().unwrap();
        Self {
            objects: Objects::open(&temp_directory.path().join("objects")).unwrap(),
            temp_directory,
        }
    }

    /// As in `ls -F`, a name that ends in `*` is executable and one that ends in `@` is a link.
    pub fn create_tree(&self, files: &[(&str, impl AsRef<[u8]>)]) -> Oid {
        let entries = files.iter().map(|(name, content)| {
            let mode = match name.chars().last() {
                Some('*') => FileMode::BlobExecutable,
                Some('@') => FileMode::Link,
                _ => FileMode::Blob,
            };
            (
                name.trim_end_matches(['*', '@']).into(),
                self.objects.write_blob(content.as_ref(), mode).unwrap(),
            )
        });
        self.objects.write_tree(entries).unwrap()
    }

    pub fn write_file(&self, name: &str, text: impl AsRef<[u8]>) -> PathBuf {
        let path = self.temp_directory.path().join(name);
        std::fs::write(&path, text).unwrap();
        path
    }

    pub fn load_text(&self, name: &str, text: impl AsRef<[u8]>) -> Result<Vec<Patch>> {
        load_patches(&self.write_file(name, text))
    }

    pub fn apply_text(&self, tree: Oid, text: impl AsRef<[u8]>) -> Result<ApplyResult> {
        apply_patch(&self.objects, tree, &self.load_text("fix.patch", text)?[0])
    }

    /// Asserts that the patch `text` turns `base_files` into `expected_files`, and returns its
    /// notes.
    #[track_caller]
    pub fn assert_applies(
        &self,
        base_files: &[(&str, &str)],
        text: impl AsRef<[u8]>,
        expected_files: &[(&str, &str)],
    ) -> Vec<String> {
        match self.apply_text(self.create_tree(base_files), text).unwrap() {
            ApplyResult::Changed { tree, notes } => {
                let unexpected_diff =
                    self.objects.format_diff(self.create_tree(expected_files), tree).unwrap();
                assert_eq!(String::from_utf8_lossy(&unexpected_diff), "");
                notes.iter().map(ToString::to_string).collect()
            }
            other => panic!("not applied: {other:?}"),
        }
    }

    #[track_caller]
    pub fn assert_upstream(&self, files: &[(&str, &str)], text: &str) {
        assert_eq!(self.apply_text(self.create_tree(files), text).unwrap(), ApplyResult::Upstream);
    }

    #[track_caller]
    pub fn expect_conflict(&self, files: &[(&str, &str)], text: &str) -> Conflict {
        match self.apply_text(self.create_tree(files), text).unwrap() {
            ApplyResult::Conflict(conflict) => conflict,
            other => panic!("no conflict: {other:?}"),
        }
    }
}

#[track_caller]
pub fn assert_bad_input(result: Result<impl std::fmt::Debug>, expected: &str) {
    let error = result.expect_err(expected);
    assert_eq!(Exit::from_error(&error), Exit::BadInput, "{error}");
    assert!(error.to_string().contains(expected), "expected `{expected}` in `{error}`");
}

/// Returns file content with one line for each character of `characters`.
pub fn format_lines(characters: &str) -> String {
    characters.chars().map(|character| format!("{character}\n")).collect()
}

pub fn format_mail(subject: &str, body: &str) -> String {
    format!(
        "From 1234abcd Mon Sep 17 00:00:00 2001\nFrom: Ada <ada@example.org>\n\
         Subject: {subject}\n\nFrom now on.\n---\n{body}-- \n2.40.0\n\n"
    )
}
