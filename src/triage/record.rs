//! Writes findings as entries of a known list.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;

use super::known::{format_masked_failure, format_non_failure};
use crate::model::finding::{Finding, MatchContext};
use crate::model::outcome::Outcome;
use crate::model::target::{Arch, Profile};
use crate::model::test_id::get_case_id;

/// Longer messages are truncated, to keep the list readable.
const MAX_SIGNATURE_CHARACTERS: usize = 400;

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct RecordedEntry<'a> {
    test: &'a str,
    reason: &'a str,
    link: Option<&'a str>,
    signature: String,
}

/// The conditions that restrict an entry to the configuration of the recorded run.
#[derive(Serialize)]
struct Conditions<'a> {
    revisions: Option<String>,
    arch: Option<Arch>,
    emulated: Option<bool>,
    profile: Option<Profile>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    patch: &'a [String],
}

impl<'a> From<&'a MatchContext> for Conditions<'a> {
    fn from(context: &'a MatchContext) -> Self {
        Self {
            revisions: context.version.map(|version| version.to_string()),
            arch: context.arch,
            emulated: context.arch.map(|_| context.emulated),
            profile: context.profile,
            patch: &context.applied_patches,
        }
    }
}

/// The fields that all new entries share.
pub struct EntryMetadata<'a> {
    pub reason: &'a str,
    pub link: Option<&'a str>,
    pub context: &'a MatchContext,
}

/// Returns the TOML to append to a known list, and its number of entries. Appending, unlike
/// rewriting, preserves the file's comments.
pub fn format_entries(findings: &[Finding], metadata: &EntryMetadata) -> Result<(String, usize)> {
    let mut entries = BTreeSet::new();
    for finding in findings.iter().filter(|finding| finding.verdict.is_blocking(false)) {
        let texts = match &finding.outcome {
            Outcome::Failed(failures) => failures.iter().map(format_masked_failure).collect(),
            outcome => vec![format_non_failure(outcome)],
        };
        entries.extend(texts.iter().map(|text| RecordedEntry {
            test: finding.case.as_deref().map_or(finding.module.as_str(), get_case_id),
            reason: metadata.reason,
            link: metadata.link,
            signature: create_signature_pattern(text),
        }));
    }
    let conditions = toml::to_string(&Conditions::from(metadata.context))?;
    let tables = entries
        .iter()
        .map(|entry| Ok(format!("\n[[known]]\n{}{conditions}", toml::to_string(entry)?)));
    Ok((tables.collect::<Result<_>>()?, entries.len()))
}

/// Returns a regular expression that matches exactly `text`, or its prefix if it is too long.
fn create_signature_pattern(text: &str) -> String {
    let prefix: String = text.chars().take(MAX_SIGNATURE_CHARACTERS).collect();
    let end_anchor = if prefix == text { r"\z" } else { "" };
    format!(r"\A{}{end_anchor}", regex::escape(&prefix).replace('\n', r"\n"))
}
