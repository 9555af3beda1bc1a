//! Decides whether a patch's edits to the tests explain why a case no longer runs, by running the
//! original tests on the patched code.

use std::collections::BTreeMap;

use anyhow::Result;

use super::ComparisonRun;
use super::retry::{JobSpec, select_candidate_cases};
use crate::model::case_selection::CaseSelection;
use crate::model::finding::Comparison;
use crate::model::outcome::{ModuleResult, Outcome};
use crate::suite::Target;
use crate::triage::CandidateFinding;
use crate::triage::known::KnownList;
use crate::triage::verdict::TestEdit;

/// Whether the case is skipped, expected to fail or absent, but only on the patched build.
pub(super) fn is_disabled_by_patch(candidate: &CandidateFinding) -> bool {
    !candidate.evidence.first_outcome.is_failure() && candidate.may_be_regression()
}

fn is_module_skip(candidate: &CandidateFinding) -> bool {
    candidate.case.is_none() && matches!(candidate.evidence.first_outcome, Outcome::Skipped { .. })
}

impl ComparisonRun<'_> {
    /// `original_tests` is the patched interpreter with the baseline's tests.
    pub(super) fn classify_test_edits(
        &self,
        candidates: &mut Vec<CandidateFinding>,
        original_tests: &Target,
    ) -> Result<()> {
        let disabled: Vec<_> =
            candidates.iter().filter(|candidate| is_disabled_by_patch(candidate)).collect();
        let mut specs = BTreeMap::new();
        for (module, selection) in select_candidate_cases(&disabled) {
            specs.insert(module.clone(), JobSpec { module, selection, seed: None });
        }
        // A skipped module has no cases to compare, so both builds run the full original module.
        let mut requests = Vec::new();
        for candidate in disabled.iter().filter(|candidate| is_module_skip(candidate)) {
            let spec = JobSpec {
                module: candidate.module.clone(),
                selection: CaseSelection::All,
                seed: None,
            };
            if let Some(base) = self.base {
                requests.push((base, spec.clone()));
            }
            specs.insert(candidate.module.clone(), spec);
        }
        requests.extend(specs.values().map(|spec| (original_tests, spec.clone())));
        let reports = self.run_isolated_jobs(&requests)?;

        let mut silenced_cases = Vec::new();
        for candidate in candidates.iter_mut().filter(|candidate| is_disabled_by_patch(candidate)) {
            let spec = &specs[&candidate.module];
            let get_report = |target: &Target| &reports[&(target.key.clone(), spec.clone())];
            let report = get_report(original_tests);
            if let Some(base) = self.base.filter(|_| is_module_skip(candidate)) {
                let baseline = &get_report(base).result;
                for mut case in find_silenced_cases(candidate, &report.result, baseline, self.known)
                {
                    case.seed = Some(report.seed);
                    silenced_cases.push(case);
                }
            } else {
                candidate.seed = Some(report.seed);
                classify_disabled_case(candidate, &report.result, self.known);
            }
        }
        candidates.extend(silenced_cases);
        Ok(())
    }
}

/// `original_result` is the result of the module's original tests on the patched code.
fn classify_disabled_case(
    candidate: &mut CandidateFinding,
    original_result: &ModuleResult,
    known: &KnownList,
) {
    let outcome = original_result.get_outcome(candidate.case.as_deref());
    let is_removed = candidate.evidence.first_outcome == Outcome::Absent;
    let failure = outcome.get_failures().first().map(|failure| failure.format_summary());
    candidate.evidence.test_edit = match failure {
        // The patch deletes the module's file.
        _ if is_removed && candidate.case.is_none() => Some(TestEdit::Removes { failure }),
        None if Some(outcome) == candidate.evidence.base.as_ref() => {
            Some(TestEdit::Removes { failure })
        }
        None => None,
        Some(error) if !original_result.is_loaded() => {
            is_removed.then_some(TestEdit::OriginalDoesNotLoad { error })
        }
        Some(_) if is_removed => Some(TestEdit::Removes { failure }),
        Some(_) => {
            let edited_outcome = candidate.evidence.first_outcome.clone();
            candidate.set_first_outcome(outcome, known);
            Some(TestEdit::Silences { edited_outcome })
        }
    };
}

/// Finds the cases of `skipped_module` that regress from `baseline` to `original_result`.
fn find_silenced_cases(
    skipped_module: &mut CandidateFinding,
    original_result: &ModuleResult,
    baseline: &ModuleResult,
    known: &KnownList,
) -> Vec<CandidateFinding> {
    if !original_result.is_loaded() {
        return Vec::new();
    }
    skipped_module.evidence.test_edit = Some(TestEdit::Removes { failure: None });
    let comparison = Comparison {
        patched: original_result.clone(),
        base: Some(baseline.clone()),
        baseline_full_result: Some(baseline.clone()),
        ..Comparison::default()
    };
    let mut cases = comparison.find_candidates(&skipped_module.module, known, true);
    cases.retain(CandidateFinding::may_be_regression);
    for case in &mut cases {
        let edited_outcome = skipped_module.evidence.first_outcome.clone();
        case.evidence.test_edit = Some(TestEdit::Silences { edited_outcome });
    }
    cases
}
