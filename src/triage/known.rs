//! The known-failure list.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::Result;
use serde::Deserialize;
use toml::Spanned;

use crate::config::document::{Document, LazyPattern, one_or_many};
use crate::model::case_selection::Glob;
use crate::model::failure::{Failure, FailureKind};
use crate::model::finding::MatchContext;
use crate::model::outcome::{ModuleResult, Outcome};
use crate::model::signature::{mask_message, mask_volatile_values};
use crate::model::target::{Arch, Profile};
use crate::model::test_id::{get_case_id, list_matchable_names};
use crate::model::version::VersionRange;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KnownListFile {
    #[serde(default)]
    known: Vec<Spanned<Entry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub test: Glob,
    pub reason: String,
    pub link: Option<String>,
    signature: Option<LazyPattern>,
    /// `false` excludes the test from every run.
    run: Option<bool>,
    revisions: Option<VersionRange>,
    #[serde(default, deserialize_with = "one_or_many")]
    arch: Vec<Arch>,
    emulated: Option<bool>,
    #[serde(default, deserialize_with = "one_or_many")]
    profile: Vec<Profile>,
    #[serde(default, deserialize_with = "one_or_many")]
    patch: Vec<String>,
    /// Where the entry is defined, as `file:line`.
    #[serde(skip)]
    pub location: String,
}

impl Entry {
    fn matches_context(&self, context: &MatchContext) -> bool {
        let is_applied = |patch: &String| {
            context.applied_patches.iter().any(|name| {
                name == patch
                    || Path::new(name)
                        .file_name()
                        .is_some_and(|file_name| file_name == patch.as_str())
            })
        };
        self.revisions
            .as_ref()
            .is_none_or(|range| context.version.is_some_and(|version| range.contains(version)))
            && (self.arch.is_empty() || context.arch.is_some_and(|arch| self.arch.contains(&arch)))
            && (self.profile.is_empty()
                || context.profile.is_some_and(|profile| self.profile.contains(&profile)))
            && self.emulated.is_none_or(|emulated| emulated == context.emulated)
            && self.patch.iter().all(is_applied)
    }

    /// Whether the entry has a `signature` that matches any of `texts`.
    fn matches_signature(&self, texts: &[String]) -> bool {
        self.signature
            .as_ref()
            .is_some_and(|signature| texts.iter().any(|text| signature.is_match(text)))
    }
}

/// Formats the text from which the signature of `failure` is recorded.
pub(super) fn format_masked_failure(failure: &Failure) -> String {
    format!("{}: {}", failure.exception, mask_message(failure))
}

/// Formats the text that a signature is matched against if the test is skipped, absent or an
/// expected failure.
pub(super) fn format_non_failure(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Skipped { reason, .. } => format!("skipped: {reason}"),
        Outcome::ExpectedFailure => "expected failure".to_owned(),
        _ => "vanished".to_owned(),
    }
}

/// Lists the texts of `failure` that a signature is matched against.
fn list_matchable_texts(failure: &Failure) -> [String; 4] {
    let summary = format!("{}: {}", failure.exception, failure.message);
    let masked_summary = mask_volatile_values(&summary);
    [summary, masked_summary, format_masked_failure(failure), failure.traceback.clone()]
}

/// The result of matching an outcome against the list.
pub struct KnownFailureMatch {
    /// The outcome without its known failures, or the original outcome if it is fully known.
    pub remaining_outcome: Outcome,
    pub is_fully_known: bool,
    /// The indices of the entries that matched.
    pub matched_entries: Vec<usize>,
}

/// An entry that matched no outcome, with one of its tests that ran without failing.
pub(super) struct StaleEntry<'a> {
    pub entry: &'a Entry,
    pub module: &'a str,
    pub case: Option<&'a str>,
}

/// Maps each name that an entry can refer to a test by to that test's module and case.
type TestsByName<'a> = HashMap<&'a str, (&'a str, Option<&'a str>)>;

/// The entries whose conditions match the configuration of a run.
#[derive(Default)]
pub struct KnownList {
    pub entries: Vec<Entry>,
    /// Indices into `entries` by literal `test` pattern, to avoid a linear search per failure.
    literal_indices: HashMap<String, Vec<usize>>,
    wildcard_indices: Vec<usize>,
}

impl KnownList {
    fn from_entries(entries: Vec<Entry>) -> Self {
        let mut list = Self::default();
        for (index, Entry { test, .. }) in entries.iter().enumerate() {
            if test.is_literal() {
                list.literal_indices.entry(test.text.clone()).or_default().push(index);
            } else {
                list.wildcard_indices.push(index);
            }
        }
        Self { entries, ..list }
    }

    /// Returns the indices of the entries whose `test` pattern matches `module` or `case`.
    fn find_entry_indices(&self, module: &str, case: Option<&str>) -> BTreeSet<usize> {
        let list_names = || [module].into_iter().chain(case).flat_map(list_matchable_names);
        let literal_matches =
            list_names().filter_map(|name| self.literal_indices.get(name)).flatten();
        let wildcard_matches = self.wildcard_indices.iter().filter(|&&index| {
            list_names().any(|name| self.entries[index].test.matches_full_text(name))
        });
        literal_matches.chain(wildcard_matches).copied().collect()
    }

    /// Loads the entries of `files` and of the built-in list whose conditions match `context`.
    pub fn load(files: &[impl AsRef<Path>], context: &MatchContext) -> Result<Self> {
        let mut entries = Vec::new();
        for file in files {
            entries.extend(Self::parse_entries(&Document::read(file.as_ref())?)?);
        }
        entries.extend(Self::parse_entries(&Document::new(
            "ci/known-failures.toml",
            include_str!("../../ci/known-failures.toml"),
        ))?);
        entries.retain(|entry| entry.matches_context(context));
        Ok(Self::from_entries(entries))
    }

    pub fn parse_entries(document: &Document) -> Result<Vec<Entry>> {
        let mut line_number = 1;
        let mut counted_offset = 0;
        let validate_entry = |spanned: Spanned<Entry>| {
            let span = spanned.span();
            let entry = spanned.into_inner();
            if entry.reason.trim().is_empty() {
                return Err(document.create_error_at(span, "the `reason` is empty"));
            }
            if entry.signature.is_none() && entry.run != Some(false) {
                let message = "missing field `signature`; without one, any new failure of this \
                               test would match the entry";
                return Err(document.create_error_at(span, message));
            }
            line_number += document.text[counted_offset..span.start].matches('\n').count();
            counted_offset = span.start;
            Ok(Entry { location: format!("{}:{line_number}", document.name), ..entry })
        };
        document.parse_toml::<KnownListFile>()?.known.into_iter().map(validate_entry).collect()
    }

    /// Returns the `test` patterns of the entries with `run = false`.
    pub fn list_excluded_patterns(&self) -> Vec<Glob> {
        self.entries
            .iter()
            .filter(|entry| entry.run == Some(false))
            .map(|entry| entry.test.clone())
            .collect()
    }

    pub fn match_outcome(
        &self,
        module: &str,
        case: Option<&str>,
        outcome: &Outcome,
    ) -> KnownFailureMatch {
        let mut matched_entries = Vec::new();
        let mut match_texts = |texts: &[String]| {
            let previous_count = matched_entries.len();
            let indices = self.find_entry_indices(module, case).into_iter();
            matched_entries
                .extend(indices.filter(|&index| self.entries[index].matches_signature(texts)));
            matched_entries.len() > previous_count
        };
        let unknown_outcome = match outcome {
            Outcome::Failed(failures) => {
                let is_unknown = |failure: &&Failure| {
                    failure.kind == FailureKind::Unreported
                        || !match_texts(&list_matchable_texts(failure))
                };
                let unknown_failures: Vec<_> =
                    failures.iter().filter(is_unknown).cloned().collect();
                (!unknown_failures.is_empty()).then_some(Outcome::Failed(unknown_failures))
            }
            Outcome::Skipped { .. } | Outcome::ExpectedFailure | Outcome::Absent
                if match_texts(&[format_non_failure(outcome)]) =>
            {
                None
            }
            _ => Some(outcome.clone()),
        };
        KnownFailureMatch {
            is_fully_known: unknown_outcome.is_none(),
            remaining_outcome: unknown_outcome.unwrap_or_else(|| outcome.clone()),
            matched_entries,
        }
    }

    /// Returns the entries outside `matched_entries` whose tests ran without failing. Unless
    /// `ran_full_modules` is true, only an entry that names a full case id can be stale.
    pub(super) fn find_stale_entries<'a>(
        &'a self,
        results: impl Iterator<Item = (&'a str, &'a ModuleResult)>,
        matched_entries: &BTreeSet<usize>,
        ran_full_modules: bool,
    ) -> Vec<StaleEntry<'a>> {
        let unmatched_entries: Vec<_> = self
            .entries
            .iter()
            .enumerate()
            .filter(|(index, entry)| entry.signature.is_some() && !matched_entries.contains(index))
            .map(|(_, entry)| entry)
            .collect();
        if unmatched_entries.is_empty() {
            return Vec::new();
        }
        let mut passed_tests = TestsByName::new();
        let mut failed_tests = TestsByName::new();
        for (module, result) in results {
            let executed_outcomes = result.iter_outcomes().filter(|(case, outcome)| {
                outcome.was_executed() && (case.is_some() || ran_full_modules)
            });
            for (case, outcome) in executed_outcomes {
                let id = case.map_or(module, get_case_id);
                let tests =
                    if outcome.is_failure() { &mut failed_tests } else { &mut passed_tests };
                tests.entry(id).or_insert((module, case));
                if ran_full_modules {
                    for component in id.split('.').chain([module]) {
                        tests.entry(component).or_insert((module, case));
                    }
                }
            }
        }
        let find_test = |tests: &TestsByName<'a>, pattern: &Glob| {
            if pattern.is_literal() {
                return tests.get(pattern.text.as_str()).copied();
            }
            tests
                .iter()
                .filter(|(name, _)| ran_full_modules && pattern.matches_full_text(name))
                .map(|(_, test)| *test)
                .min()
        };
        unmatched_entries
            .into_iter()
            .filter(|entry| find_test(&failed_tests, &entry.test).is_none())
            .filter_map(|entry| {
                let (module, case) = find_test(&passed_tests, &entry.test)?;
                Some(StaleEntry { entry, module, case })
            })
            .collect()
    }
}
