//! The result of a measurement, as it is saved and as `--json` prints it.

pub mod budget;
pub mod detail;
pub mod metric;
pub mod stats;

use std::path::PathBuf;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use self::budget::{Budget, BudgetViolation};
use self::detail::{BreakdownTable, Disassembly, HeapProfile};
use self::metric::{MIN_BUILDS_FOR_NOISE_ESTIMATE, Metric, MetricVerdict};
use super::error::Exit;
use super::event::StageSpan;
use super::patch_status::PatchStatus;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measurement {
    pub format: u32,
    pub exit_code: i32,
    /// Differences in a workload's output or exit status between the baseline and the patched
    /// build.
    pub differences: Vec<String>,
    /// Descriptions of the baseline and the patched build.
    #[serde(rename = "sides")]
    pub side_labels: [String; 2],
    pub base_python: PathBuf,
    pub python: PathBuf,
    pub patches: Vec<PatchStatus>,
    pub workloads: Vec<String>,
    pub metrics: Vec<Metric>,
    #[serde(rename = "over_budget")]
    pub budget_violations: Vec<String>,
    #[serde(rename = "unaccounted")]
    pub incomplete_reasons: Vec<String>,
    #[serde(rename = "advice")]
    pub warnings: Vec<String>,
    pub published: IndexMap<String, String>,
    pub tables: Vec<BreakdownTable>,
    #[serde(rename = "curves")]
    pub heap_profiles: Vec<HeapProfile>,
    #[serde(rename = "listings")]
    pub disassemblies: Vec<Disassembly>,
    pub timeline: Vec<StageSpan>,
    pub seconds: f64,
    #[serde(rename = "folder")]
    pub directory: PathBuf,
}

impl Measurement {
    pub fn format_title(&self) -> String {
        format!("{} against {}", self.side_labels[1], self.side_labels[0])
    }

    pub fn add_warning(&mut self, warning: &str) {
        if !self.warnings.iter().any(|existing| existing == warning) {
            self.warnings.push(warning.to_owned());
        }
    }

    /// Checks the metrics against `budgets`, and sets the exit code.
    pub fn finalize(&mut self, budgets: &[Budget]) -> Exit {
        for violation in budgets.iter().flat_map(|budget| budget.find_violations(&self.metrics)) {
            match violation {
                BudgetViolation::Exceeded(message) => self.budget_violations.push(message),
                BudgetViolation::Inconclusive(reason) => self.incomplete_reasons.push(reason),
            }
        }
        if self.metrics.iter().any(|metric| metric.verdict == MetricVerdict::Inconclusive) {
            self.add_warning(&format!(
                "an inconclusive difference is one that two PGO builds of the same sources could show. \
                 `--builds {MIN_BUILDS_FOR_NOISE_ESTIMATE}` or more measures that for each metric"
            ));
        }
        if self.metrics.is_empty() && self.disassemblies.is_empty() {
            self.incomplete_reasons.push("nothing was measured".to_owned());
        }
        let exit = match (
            &self.differences[..],
            &self.budget_violations[..],
            &self.incomplete_reasons[..],
        ) {
            ([], [], []) => Exit::Success,
            ([], [], _) => Exit::NoVerdict,
            _ => Exit::Regression,
        };
        self.exit_code = exit as i32;
        exit
    }
}
