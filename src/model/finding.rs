//! Verdicts and the findings of a run.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::outcome::{ModuleResult, Outcome};
use super::target::{Arch, Profile};
use super::version::Version;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Regression,
    Failed,
    /// The test failed only with the patch, and retries neither confirmed nor excluded the patch as
    /// the cause.
    Inconclusive,
    Flaky,
    Stale,
    Fixed,
    Known,
    Preexisting,
}

impl Verdict {
    pub fn is_blocking(self, strict: bool) -> bool {
        matches!(self, Self::Regression | Self::Failed) || (strict && self == Self::Stale)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RetryScope {
    #[serde(rename = "alone")]
    Isolated,
    /// With the other cases of its module, as in the first run.
    InModule,
    /// As in the first run, and with the same seed. The other scopes use a new seed for each retry.
    SameSeed,
}

/// The number of retries in one scope, and how many of them failed on each side.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RetryCounts {
    #[serde(rename = "setting")]
    pub scope: RetryScope,
    #[serde(rename = "rounds")]
    pub round_count: usize,
    #[serde(rename = "patched")]
    pub patched_failure_count: usize,
    /// Counts only failures that match the patched failure. `None` without a baseline.
    #[serde(rename = "base")]
    pub baseline_failure_count: Option<usize>,
    #[serde(skip)]
    pub seconds: f64,
}

/// The patched and baseline results of one module.
#[derive(Clone, Default)]
pub struct Comparison {
    pub patched: ModuleResult,
    /// The baseline's cases, with outcomes for those that had to be run on the baseline.
    pub base: Option<ModuleResult>,
    /// The result of running the full module on the baseline.
    pub baseline_full_result: Option<ModuleResult>,
    /// `patched` does not list every case, so a missing case does not count as removed.
    pub is_partial: bool,
    /// The seed that the patched side ran with, unless its result was reused.
    pub seed: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub module: String,
    pub case: Option<String>,
    pub verdict: Verdict,
    /// Findings with the same number have the same cause.
    pub group: usize,
    pub outcome: Outcome,
    #[serde(rename = "unpatched")]
    pub baseline_outcome: Option<Outcome>,
    /// Empty if the finding needed no retry, or representatives of its group were retried instead.
    pub repetitions: Vec<RetryCounts>,
    #[serde(rename = "known")]
    pub known_entry: Option<KnownEntryReference>,
    /// The patch of a stack that introduces the regression, if that was cheap to determine.
    #[serde(rename = "culprit")]
    pub first_bad_patch: Option<String>,
    /// If `outcome` is that of the original test: the outcome of the test as edited by the patch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "silenced_as")]
    pub edited_test_outcome: Option<Outcome>,
    /// A seed of `hash()` and `random` with which the test failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seed: Option<u32>,
    #[serde(rename = "reproduce")]
    pub reproduce_command: Option<String>,
    pub log: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KnownEntryReference {
    pub reason: String,
    pub link: Option<String>,
    #[serde(rename = "place")]
    pub location: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Conclusion {
    pub findings: Vec<Finding>,
    /// Messages that do not affect the exit code.
    #[serde(rename = "advice")]
    pub warnings: Vec<String>,
    /// Why the results are incomplete. A run with any such reason cannot exit with 0.
    #[serde(rename = "unaccounted")]
    pub incomplete_reasons: Vec<String>,
}

impl Conclusion {
    /// Iterates over the findings, one slice per group.
    pub fn iter_groups(&self) -> impl Iterator<Item = &[Finding]> {
        self.findings.chunk_by(|left, right| left.group == right.group)
    }

    pub fn merge_conclusion(&mut self, other: Self) {
        let offset = self.findings.iter().map(|finding| finding.group + 1).max().unwrap_or(0);
        self.findings.extend(
            other
                .findings
                .into_iter()
                .map(|finding| Finding { group: finding.group + offset, ..finding }),
        );
        self.findings.sort_by_key(|finding| (finding.verdict, finding.group));
        self.warnings.extend(other.warnings);
        self.incomplete_reasons.extend(other.incomplete_reasons);
    }
}

/// The configuration that the conditions of known-list entries are matched against. A condition on
/// a `None` value is not satisfied.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MatchContext {
    pub version: Option<Version>,
    pub arch: Option<Arch>,
    pub emulated: bool,
    pub profile: Option<Profile>,
    #[serde(rename = "applied")]
    pub applied_patches: Vec<String>,
}
