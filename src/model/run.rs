//! The result of a run, as it is saved and as `--json` prints it. All reports are rendered from it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::check::CheckResult;
use super::coverage::FileCoverage;
use super::error::Exit;
use super::event::StageSpan;
use super::finding::{Comparison, Conclusion, MatchContext};
use super::outcome::Outcome;
use super::patch_status::PatchStatus;
use super::shard::Shard;
use super::target::{Arch, Profile};
use super::{check, patch_status};

/// The version of the saved format, which docs/reference.md describes.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BuildMetadata {
    pub rev: String,
    pub commit: Option<String>,
    pub version: String,
    pub profile: Profile,
    pub arch: Arch,
    #[serde(default)]
    pub emulated: bool,
    /// The git id of the patched sources.
    #[serde(default)]
    pub tree: String,
    pub python: PathBuf,
    pub patches: Vec<PatchStatus>,
    pub missing_modules: Vec<String>,
    pub training: Option<TrainingSummary>,
    pub autoconf: Option<String>,
}

impl BuildMetadata {
    pub fn create_match_context(&self) -> MatchContext {
        MatchContext {
            version: self.version.parse().ok(),
            arch: Some(self.arch),
            emulated: self.emulated,
            profile: Some(self.profile),
            applied_patches: patch_status::list_applied_names(&self.patches)
                .into_iter()
                .map(str::to_owned)
                .collect(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShardMetadata {
    #[serde(flatten)]
    pub shard: Shard,
    /// Equal for shards that partition the same modules in the same way.
    #[serde(rename = "deal")]
    pub partition_key: String,
}

/// Identifies a run's cell in a matrix.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CellMetadata {
    pub id: String,
    /// Describes the revision, patch set and profile.
    #[serde(rename = "row")]
    pub row_label: String,
    pub arch: Arch,
    /// The ids of all cells of the matrix, so that a missing cell is detected.
    #[serde(rename = "planned")]
    pub planned_cell_ids: Vec<String>,
    /// A hash of all inputs that determine the result.
    #[serde(rename = "inputs")]
    pub input_key: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    pub format: u32,
    /// `None` until the run has ended.
    pub exit_code: Option<i32>,
    #[serde(flatten)]
    pub build: Option<BuildMetadata>,
    /// The arguments of `cpatch test` that reproduce the builds and the test settings.
    pub arguments: Vec<String>,
    /// Whether the run was compared with a baseline.
    #[serde(rename = "compared")]
    pub has_baseline: bool,
    #[serde(rename = "unpatched_python")]
    pub baseline_python: Option<PathBuf>,
    pub modules_run: usize,
    pub modules_reused: usize,
    #[serde(rename = "cases")]
    pub case_count: usize,
    pub cases_skipped: usize,
    #[serde(flatten)]
    pub conclusion: Conclusion,
    /// For `check`: the branch and commit that the change is compared with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckResult>,
    /// `None` if it was not measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coverage: Option<Vec<FileCoverage>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<ShardMetadata>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cell: Option<CellMetadata>,
    /// The error that ended the run before it had a verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(default)]
    pub timeline: Vec<StageSpan>,
    /// Why each module ran rather than being reused.
    #[serde(rename = "ran_because")]
    pub cache_miss_reasons: BTreeMap<String, String>,
    pub seconds: f64,
    #[serde(rename = "folder")]
    pub directory: Option<PathBuf>,
    /// The directory of the project that the run was started in. Older runs have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project_directory: Option<String>,
    /// For `triage`, which has no build: the context that the known list's conditions were matched
    /// against.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "conditions")]
    pub match_context: Option<MatchContext>,
}

impl Run {
    pub fn new() -> Self {
        Self { format: FORMAT_VERSION, ..Self::default() }
    }

    pub fn is_emulated(&self) -> bool {
        self.build.as_ref().is_some_and(|build| build.emulated)
    }

    pub fn with_error(self, error: &anyhow::Error) -> Self {
        Self {
            exit_code: Some(Exit::from_error(error) as i32),
            error: Some(crate::model::credentials::redact_credentials(&format!("{error:#}"))),
            ..self
        }
    }

    /// Sets the module and case counts and the exit code.
    pub fn finalize(&mut self, comparisons: &BTreeMap<String, Comparison>, strict: bool) -> Exit {
        let iter_cases =
            || comparisons.values().flat_map(|comparison| comparison.patched.cases.values());
        self.modules_run = comparisons
            .values()
            .filter(|comparison| comparison.patched.module != Outcome::Absent)
            .count()
            - self.modules_reused;
        self.cases_skipped = iter_cases()
            .filter(|outcome| matches!(outcome, Outcome::Skipped { subtests: 0, .. }))
            .count();
        self.case_count =
            iter_cases().filter(|outcome| outcome.was_executed()).count() + self.cases_skipped;
        let has_failed_check =
            self.checks.iter().any(|check| check.status == check::CheckStatus::Failed);
        let exit = if has_failed_check
            || self.conclusion.findings.iter().any(|finding| finding.verdict.is_blocking(strict))
        {
            Exit::Regression
        } else if self.conclusion.incomplete_reasons.is_empty() {
            Exit::Success
        } else {
            Exit::NoVerdict
        };
        self.exit_code = Some(exit as i32);
        exit
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TrainingSummary {
    #[serde(rename = "modules")]
    pub module_count: usize,
    pub cases_passed: usize,
    /// Each failing test, with its error.
    pub failures: Vec<String>,
    #[serde(rename = "profile_files")]
    pub profile_file_count: usize,
}
