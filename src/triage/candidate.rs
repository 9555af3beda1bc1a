//! Finds the outcomes of a comparison that need a verdict.

use super::known::KnownList;
use super::verdict;
use super::verdict::{Decision, Evidence};
use crate::model::finding::{Comparison, RetryScope};
use crate::model::outcome::{ModuleResult, Outcome};
use crate::model::signature;

/// A case or a module that did not pass, or that passed and failed on the baseline.
#[derive(Default)]
pub struct CandidateFinding {
    pub module: String,
    pub case: Option<String>,
    pub evidence: Evidence,
    /// Candidates with equal keys are retried and reported together.
    pub group_key: String,
    /// The seed of the first run.
    pub seed: Option<u32>,
    /// The seed of the last retry that failed.
    pub retry_seed: Option<u32>,
    /// The indices of the known-list entries that matched.
    pub(super) matched_entries: Vec<usize>,
}

impl CandidateFinding {
    /// Sets the first outcome to `outcome` without the failures that `known_list` covers.
    pub fn set_first_outcome(&mut self, outcome: &Outcome, known_list: &KnownList) {
        let known_match = known_list.match_outcome(&self.module, self.case.as_deref(), outcome);
        self.group_key = signature::compute_group_key(&self.module, &known_match.remaining_outcome);
        self.evidence.first_outcome = known_match.remaining_outcome;
        self.evidence.is_known = known_match.is_fully_known;
        self.matched_entries = known_match.matched_entries;
    }

    /// Whether the test did not pass with the patch, and its verdict depends on retries.
    pub fn may_be_regression(&self) -> bool {
        self.evidence.first_outcome != Outcome::Passed
            && matches!(verdict::decide_verdict(&self.evidence), Decision::Retry(_))
    }
}

impl Comparison {
    /// Returns the candidate findings of `module`. `can_retry` is false for imported results.
    pub fn find_candidates(
        &self,
        module: &str,
        known_list: &KnownList,
        can_retry: bool,
    ) -> Vec<CandidateFinding> {
        let reported_outcomes = self.patched.iter_outcomes().filter(|(case, outcome)| {
            **outcome != Outcome::Passed || self.has_baseline_failure(*case)
        });
        let absent_outcomes = self.list_absent_cases().map(|case| (Some(case), &Outcome::Absent));
        let create_candidate = |(case, outcome): (Option<&str>, &Outcome)| {
            let mut candidate = CandidateFinding {
                module: module.to_owned(),
                case: case.map(str::to_owned),
                evidence: self.create_evidence(case, can_retry),
                seed: self.seed,
                ..CandidateFinding::default()
            };
            candidate.set_first_outcome(outcome, known_list);
            candidate
        };
        reported_outcomes
            .chain(absent_outcomes)
            .map(create_candidate)
            .filter(|candidate| verdict::decide_verdict(&candidate.evidence) != Decision::NoFinding)
            .collect()
    }

    /// Whether `case` failed in a run of the full module on the baseline.
    fn has_baseline_failure(&self, case: Option<&str>) -> bool {
        self.baseline_full_result.as_ref().is_some_and(|baseline| {
            baseline.get_outcome(case).is_failure() && (case.is_none() || baseline.is_loaded())
        })
    }

    /// Lists the baseline's cases that the patched module is known not to have.
    fn list_absent_cases(&self) -> impl Iterator<Item = &str> {
        let lists_all_cases = self.patched.is_loaded() && !self.is_partial;
        self.base
            .iter()
            .filter(move |_| lists_all_cases)
            .flat_map(|baseline| baseline.cases.keys())
            .filter(|case| !self.patched.cases.contains_key(*case))
            .map(String::as_str)
    }

    /// Creates the evidence for `case` with its baseline outcomes and its retry scopes.
    fn create_evidence(&self, case: Option<&str>, can_retry: bool) -> Evidence {
        let get_outcome = |result: &Option<ModuleResult>| {
            result.as_ref().map(|result| result.get_outcome(case).clone())
        };
        // A module-level failure that occurs after the cases needs all of them to run.
        let needs_full_module = case.is_none() && self.patched.is_loaded();
        let baseline_outcome = if needs_full_module {
            get_outcome(&self.baseline_full_result).or(get_outcome(&self.base))
        } else {
            get_outcome(&self.base)
        };
        let baseline_in_module = if self.patched.is_loaded() {
            get_outcome(&self.baseline_full_result)
        } else {
            baseline_outcome.clone()
        };
        let retry_scopes = if !can_retry {
            Vec::new()
        } else if case.is_some() {
            vec![RetryScope::Isolated, RetryScope::InModule]
        } else if needs_full_module {
            vec![RetryScope::InModule]
        } else {
            vec![RetryScope::Isolated]
        };
        Evidence { base: baseline_outcome, baseline_in_module, retry_scopes, ..Evidence::default() }
    }
}
