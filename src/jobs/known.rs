//! Appends the failures of the last run to a known-failure list.

use std::path::Path;

use anyhow::Result;

use crate::bail_with_code;
use crate::config::document::Document;
use crate::model::event::emit_status;
use crate::model::run::BuildMetadata;
use crate::store::{Store, runs};
use crate::sys::user_file;
use crate::triage::known::KnownList;
use crate::triage::record::{EntryMetadata, format_entries};

/// Adds an entry to `file` for each failure that it does not cover yet, and creates `file` if it
/// does not exist. Returns the number of added entries.
pub fn record_failures(
    store: &Store,
    file: &Path,
    reason: &str,
    link: Option<&str>,
) -> Result<usize> {
    let Some(run) = runs::find_latest_run(store, |_| true)? else {
        bail_with_code!(
            BadInput,
            "this project has no finished run to record; run `cpatch test` or `cpatch triage` first"
        );
    };
    let match_context = run
        .build
        .as_ref()
        .map(BuildMetadata::create_match_context)
        .or(run.match_context)
        .unwrap_or_default();
    if file.exists() && !file.is_file() {
        bail_with_code!(
            BadInput,
            "cannot add entries to {}: it is not a regular file",
            file.display()
        );
    }
    let _lock = user_file::lock_files([file])?;
    let existing_file = file.exists().then_some(file);
    let known = KnownList::load(existing_file.as_slice(), &match_context)?;
    let mut findings = run.conclusion.findings;
    findings.retain(|finding| {
        !known
            .match_outcome(&finding.module, finding.case.as_deref(), &finding.outcome)
            .is_fully_known
    });
    let (entries, entry_count) =
        format_entries(&findings, &EntryMetadata { reason, link, context: &match_context })?;
    if entry_count == 0 {
        return Ok(0);
    }
    let old_text = existing_file.map(std::fs::read_to_string).transpose()?.unwrap_or_default();
    let new_text = append_entries(&old_text, &entries);
    KnownList::parse_entries(&Document::new(file.display().to_string(), &new_text))?;
    user_file::write_file(file, new_text.as_bytes())?;
    if run.build.is_none() && match_context.applied_patches.is_empty() {
        emit_status(
            "the run names no patch, so the new entries hold with any patch; give `triage` --patch to restrict them",
        );
    }
    Ok(entry_count)
}

/// Appends `entries`, which start with an empty line, using the line endings of `text`.
fn append_entries(text: &str, entries: &str) -> String {
    if text.is_empty() {
        return entries.trim_start().to_owned();
    }
    let missing_newline = if text.ends_with('\n') { "" } else { "\n" };
    let line_ending = if text.contains("\r\n") { "\r\n" } else { "\n" };
    text.to_owned() + &format!("{missing_newline}{entries}").replace('\n', line_ending)
}

#[cfg(test)]
mod tests {
    use super::append_entries;

    #[test]
    fn appended_entries_use_the_line_endings_of_the_list() {
        let entries = "\n[[known]]\n";
        assert_eq!(append_entries("", entries), "[[known]]\n");
        assert_eq!(append_entries("# a\n", entries), "# a\n\n[[known]]\n");
        assert_eq!(append_entries("# a\r\n# b", entries), "# a\r\n# b\r\n\r\n[[known]]\r\n");
    }
}
