//! The result of one of the checks of `cpatch check`.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CheckStatus {
    Passed,
    Failed,
    NotRun,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckResult {
    pub name: String,
    pub status: CheckStatus,
    /// Why the check was not run, or how much it covered.
    pub reason: Option<String>,
    pub details: Vec<String>,
    pub fix: Option<String>,
    #[serde(rename = "advice")]
    pub warning: Option<String>,
    /// Whether the check applies to the change but produced no result. Saved as a line of
    /// `unaccounted`.
    #[serde(skip)]
    pub is_inconclusive: bool,
}

impl CheckResult {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            status: CheckStatus::NotRun,
            reason: None,
            details: Vec::new(),
            fix: None,
            warning: None,
            is_inconclusive: false,
        }
    }

    pub fn mark_passed(self) -> Self {
        Self { status: CheckStatus::Passed, ..self }
    }

    pub fn mark_passed_with_warning(self, warning: impl Into<String>) -> Self {
        Self { warning: Some(warning.into()), ..self.mark_passed() }
    }

    pub fn mark_failed(self, details: Vec<String>, fix: impl Into<String>) -> Self {
        Self { status: CheckStatus::Failed, details, fix: Some(fix.into()), ..self }
    }

    pub fn mark_failed_if_any(self, problems: Vec<String>, fix: impl Into<String>) -> Self {
        if problems.is_empty() { self.mark_passed() } else { self.mark_failed(problems, fix) }
    }

    /// For a check that does not apply to the change, or that the user skipped.
    pub fn mark_not_run(self, reason: impl Into<String>) -> Self {
        Self { status: CheckStatus::NotRun, ..self.with_reason(reason) }
    }

    /// For a check that applies but produced no result. The run then cannot exit with 0.
    pub fn mark_inconclusive(self, reason: impl Into<String>, fix: impl Into<String>) -> Self {
        let fix = format!("{}, or pass --skip {}", fix.into(), self.name);
        Self { is_inconclusive: true, fix: Some(fix), ..self.mark_not_run(reason) }
    }

    pub fn with_reason(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }
}
