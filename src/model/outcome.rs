//! The outcome of a test case, and the result of a test module.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::failure::{Failure, FailureKind};
use super::signature::Signature;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Passed,
    /// `subtests` is the number of skipped subtests, or 0 if the entire test was skipped.
    Skipped {
        reason: String,
        subtests: usize,
    },
    /// The test failed, and is marked as an expected failure.
    ExpectedFailure,
    Failed(Vec<Failure>),
    /// The known list excludes the test with `run = false`.
    Excluded,
    /// The test exists, but the run ended before executing it.
    #[default]
    NotRun,
    /// The test does not exist in this build.
    Absent,
}

impl Outcome {
    pub fn skipped(reason: impl Into<String>) -> Self {
        Self::Skipped { reason: reason.into(), subtests: 0 }
    }

    pub fn get_failures(&self) -> &[Failure] {
        match self {
            Self::Failed(failures) => failures,
            _ => &[],
        }
    }

    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failed(_))
    }

    pub fn has_failure_kind(&self, kind: FailureKind) -> bool {
        self.get_failures().iter().any(|failure| failure.kind == kind)
    }

    /// Whether the interpreter crashed or hung.
    pub fn is_crash_or_hang(&self) -> bool {
        self.has_failure_kind(FailureKind::Crash) || self.has_failure_kind(FailureKind::Hang)
    }

    /// Whether any of the test's own code ran.
    pub fn was_executed(&self) -> bool {
        matches!(
            self,
            Self::Passed
                | Self::ExpectedFailure
                | Self::Failed(_)
                | Self::Skipped { subtests: 1.., .. }
        )
    }

    pub fn compute_signatures(&self) -> BTreeSet<Signature> {
        self.get_failures().iter().map(Signature::from_failure).collect()
    }

    pub fn has_same_signatures(&self, other: &Self) -> bool {
        self.compute_signatures() == other.compute_signatures()
    }

    /// Merges a second outcome of the same test. The more severe outcome takes precedence.
    pub fn merge_outcome(&mut self, other: Self) {
        match (&mut *self, other) {
            (Self::Failed(failures), Self::Failed(other_failures)) => {
                let new_failures: Vec<_> = other_failures
                    .into_iter()
                    .filter(|failure| !failures.contains(failure))
                    .collect();
                failures.extend(new_failures);
            }
            (Self::Failed(_), _) | (_, Self::NotRun) | (Self::Skipped { .. }, Self::Passed) => {}
            (_, other) => *self = other,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ModuleResult {
    /// The outcome that belongs to no single case: an import error, an environment change or a
    /// leak.
    pub module: Outcome,
    /// Every case of the module, in load order.
    pub cases: IndexMap<String, Outcome>,
}

impl ModuleResult {
    /// Whether the module and every selected case have an outcome.
    pub fn is_complete(&self) -> bool {
        self.iter_outcomes().all(|(_, outcome)| *outcome != Outcome::NotRun)
    }

    pub fn from_module_outcome(module: Outcome) -> Self {
        Self { module, cases: IndexMap::new() }
    }

    /// Returns the outcome of `case`, or of the module itself for `None`. If the module did not
    /// load, every case has the outcome of the module.
    pub fn get_outcome(&self, case: Option<&str>) -> &Outcome {
        match case.map(|case| self.cases.get(case)) {
            Some(Some(outcome)) => outcome,
            Some(None) if self.is_loaded() => &Outcome::Absent,
            _ => &self.module,
        }
    }

    pub fn is_loaded(&self) -> bool {
        self.module == Outcome::Passed || !self.cases.is_empty()
    }

    /// Iterates over the module's outcome, then each case's.
    pub fn iter_outcomes(&self) -> impl Iterator<Item = (Option<&str>, &Outcome)> {
        let cases = self.cases.iter().map(|(case, outcome)| (Some(case.as_str()), outcome));
        [(None, &self.module)].into_iter().chain(cases)
    }

    pub fn iter_outcomes_mut(&mut self) -> impl Iterator<Item = (Option<&str>, &mut Outcome)> {
        let cases = self.cases.iter_mut().map(|(case, outcome)| (Some(case.as_str()), outcome));
        [(None, &mut self.module)].into_iter().chain(cases)
    }

    /// Whether no outcome is `Failed` or `NotRun`.
    pub fn is_successful(&self) -> bool {
        self.iter_outcomes()
            .all(|(_, outcome)| !matches!(outcome, Outcome::Failed(_) | Outcome::NotRun))
    }

    /// Whether rerunning only the failing cases can reproduce every failure. Those cases may cause
    /// an environment change, but a crash, a hang or an import error needs a full run.
    pub fn can_rerun_failures_only(&self) -> bool {
        let is_caused_by_cases = |failure: &Failure| {
            failure.kind == FailureKind::Environment && self.cases.values().any(Outcome::is_failure)
        };
        self.module.get_failures().iter().all(is_caused_by_cases)
            && !self.cases.values().any(Outcome::is_crash_or_hang)
    }

    pub fn list_failing_cases(&self) -> BTreeSet<String> {
        let failing = self.cases.iter().filter(|(_, outcome)| outcome.is_failure());
        failing.map(|(case, _)| case.clone()).collect()
    }

    /// Replaces each failure with its counterpart in `rerun`. Returns `None` if a failure did not
    /// recur with the same signatures.
    pub fn replace_failures(mut self, rerun: &Self) -> Option<Self> {
        for (case, outcome) in self.iter_outcomes_mut().filter(|(_, outcome)| outcome.is_failure())
        {
            *outcome = Some(rerun.get_outcome(case))
                .filter(|rerun_outcome| rerun_outcome.has_same_signatures(outcome))?
                .clone();
        }
        Some(self)
    }

    pub fn merge_result(&mut self, other: Self) {
        self.module.merge_outcome(other.module);
        for (case, outcome) in other.cases {
            self.cases.entry(case).or_default().merge_outcome(outcome);
        }
    }
}
